"""What the declaration of a setting consists of. The settings are in model.py and cluster.py."""

from collections.abc import Callable
from dataclasses import MISSING, dataclass, field, fields
from typing import Any, TypeVar

from envbuild.common.yamltext import Node

T = TypeVar("T")


@dataclass(frozen=True)
class Setting:
    """One setting. The function `setting` describes the fields. `default` is None if it has to be worked out."""

    name: str
    variable: str
    default: Any
    read: Callable[[Node], Any]
    meaning: str
    if_unset: str
    metavar: str
    only_in_files: bool
    see: str

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")

    @property
    def summary(self) -> str:
        """The first sentence of its meaning, as plain text for `--help`."""
        return self.meaning.partition(". ")[0].replace("`", "").removesuffix(".") + "."


def setting(
    read: Callable[[Node], T],
    meaning: str,
    *,
    default: T | Callable[[], T],
    if_unset: str = "",
    metavar: str = "",
    only_in_files: bool = False,
    may_hold_login: bool = False,
    see: str = "",
) -> T:
    """Declare a field of a dataclass as a setting. mypy holds the field's type against the reader's.

    - `meaning` is its line in the manual, and `see` a page under docs/ that says more.
    - `default` is a value, or a function that makes one. `if_unset` describes it, where its value does not.
    - A setting with a `metavar`, such as URL, is also a flag. One that is `only_in_files` fits in no variable.
    - A value that `may_hold_login` is left out of the dataclass's repr.
    """
    declared = {
        "read": read,
        "meaning": meaning,
        "if_unset": if_unset,
        "metavar": metavar,
        "only_in_files": only_in_files,
        "see": see,
    }
    if callable(default):
        return field(default_factory=default, repr=not may_hold_login, metadata=declared)
    return field(default=default, repr=not may_hold_login, metadata=declared)


def declared_in(holder: type[Any], prefix: str) -> dict[str, Setting]:
    """The settings of a dataclass, by name. Their variables start with the prefix."""
    return {
        one.name: Setting(
            one.name, prefix + one.name.upper(), None if one.default is MISSING else one.default, **one.metadata
        )
        for one in fields(holder)
        if one.metadata
    }
