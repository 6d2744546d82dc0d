"""The value of the key `project`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from envbuild.common.files import read_document
from envbuild.project.requirements.model import Requirement

if TYPE_CHECKING:
    from envbuild.project.declared import IndexRule
    from envbuild.project.locks import LockedPin


@dataclass(frozen=True)
class ProjectChoice:
    """What a project asks for with the chosen extras and groups. Its requirements are among the profile's own, too.

    `files` are those that say it, with `lock_file` among them. `set_aside` is what it asks of torch and of the
    libraries that come with torch, and `torch_index` where it takes torch from. The image follows neither.
    """

    path: Path
    extras: tuple[str, ...]
    groups: tuple[str, ...]
    is_package: bool
    requires_python: str
    files: tuple[Path, ...]
    lock_file: Path | None
    packages: tuple[Requirement, ...] = ()
    extensions: tuple[Requirement, ...] = ()
    constraints: tuple[Requirement, ...] = ()
    overrides: tuple[Requirement, ...] = ()
    indexes: tuple[str, ...] = ()
    find_links: tuple[str, ...] = ()
    set_aside: tuple[Requirement, ...] = ()
    torch_index: str = ""
    extra_indexes: tuple[str, ...] = ()
    late_indexes: tuple[str, ...] = ()
    flat_indexes: tuple[str, ...] = ()  # those of `find_links` that count as an index
    index_rules: tuple["IndexRule", ...] = ()
    _pins: dict[str, list["LockedPin"]] = field(default_factory=dict, init=False, compare=False, repr=False)

    def pins(self) -> list["LockedPin"]:
        """Those of its lock, if it has one. Reading them may start uv, so they are kept until that file changes."""
        if self.lock_file is None:
            return []
        from envbuild.project.locks import read_pins  # slow to import

        text = read_document(self.lock_file)
        if text not in self._pins:
            self._pins[text] = read_pins(self.lock_file, self.path, self.extras, self.groups)
        return self._pins[text]
