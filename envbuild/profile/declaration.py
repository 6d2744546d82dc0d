"""What the declaration of a profile's key consists of. The keys are in model.py, and their kinds in kinds.py."""

from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from typing import Any, Generic, TypeVar

from envbuild.common.yamltext import Node

T = TypeVar("T")


class Merge(Enum):
    """What a child's value does to its parent's, under `extends`. The texts are the manual's."""

    REPLACE = "replaces"
    ADD = "adds"
    ADD_BY_NAME = "adds, or replaces the package of that name"
    MERGE = "merges"
    NOT_INHERITED = "is not inherited"


class InLock(Enum):
    """Whether a change to the key makes a lock stale. The texts are the manual's."""

    NO = "no"
    RECORDED = "yes"  # the lock's inputs hold its value
    UNDER_OTHER_KEYS = "yes, if it adds or removes an entry"  # its entries are recorded among those of other keys
    CHECKED = "if it rules out a locked file"  # the lock's files are held against it


def _as_it_is(value: Any, folder: Path) -> Any:
    return value


def _as_one_text(value: Any, folder: Path) -> tuple[str, ...]:
    return (str(value),) if value else ()


@dataclass(frozen=True, eq=False)
class ValueKind(Generic[T]):
    """A type of value, and how it is read, merged and written.

    `write` gives what a profile's YAML holds, and `record` what a lock's inputs hold. Both get the profile's folder.
    If a value `may_be_empty`, then `[]` is not the same as leaving the key out.
    """

    read: Callable[[Node], T]
    schema: Mapping[str, Any]
    default: T
    merge: Merge
    write: Callable[[T, Path], Any] = _as_it_is
    record: Callable[[T, Path], tuple[str, ...]] = _as_one_text
    may_be_empty: bool = False


@dataclass(frozen=True)
class Key:
    """One key of a profile. The function `key` describes the fields. `attribute` is the Profile's field for it."""

    kind: ValueKind[Any]
    meaning: str
    name: str = ""
    attribute: str = ""
    under: str = ""
    if_unset: str = ""
    without_repeats: bool = False
    in_lock: InLock = InLock.NO
    see: str = ""

    @property
    def default_in_words(self) -> str:
        """The default as the manual gives it. That of a key that is simply empty needs no words."""
        if self.if_unset:
            return self.if_unset
        if isinstance(self.kind.default, bool):
            return str(self.kind.default).lower()
        return f"`{self.kind.default}`" if self.kind.default else ""

    @property
    def description(self) -> str:
        """What an editor shows."""
        return f"{self.meaning} Default: {self.default_in_words}." if self.default_in_words else self.meaning

    @property
    def is_inherited(self) -> bool:
        return self.kind.merge is not Merge.NOT_INHERITED

    def read(self, node: Node) -> Any:
        return self.kind.read(node)

    def merge(self, inherited: Any, own: Any) -> Any:
        """The value of a child that sets this key. `inherited` is None if no parent does."""
        if inherited is None:
            return own
        match self.kind.merge:
            case Merge.ADD:
                return (*inherited, *own)
            case Merge.ADD_BY_NAME:
                own_names = {entry.name for entry in own if entry.name}
                return (*(entry for entry in inherited if entry.name not in own_names), *own)
            case Merge.MERGE:
                return inherited | own
            case _:
                return own


def key(
    kind: ValueKind[T],
    meaning: str,
    *,
    name: str = "",
    under: str = "",
    if_unset: str = "",
    without_repeats: bool = False,
    in_lock: InLock = InLock.NO,
    see: str = "",
) -> T:
    """Declare a field of Profile as a key. mypy holds the field's type against the kind's.

    - `meaning` is its line in the manual and in the JSON Schema, and `see` a page under docs/ that says more.
    - `name` is what the file calls it, if that is not the field's name. `under` is the key that it stands under.
    - `if_unset` describes the default, where that is decided later than the profile is read.
    - A list `without_repeats` keeps the first of equal entries.
    """
    declared = Key(
        kind,
        meaning,
        name=name,
        under=under,
        if_unset=if_unset,
        without_repeats=without_repeats,
        in_lock=in_lock,
        see=see,
    )
    if isinstance(kind.default, dict):  # profiles must not share one
        return field(default_factory=lambda: copy(kind.default), metadata={"key": declared})
    return field(default=kind.default, metadata={"key": declared})
