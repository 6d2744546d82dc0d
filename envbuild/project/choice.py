"""The value of the key `project`."""

from dataclasses import dataclass
from pathlib import Path

from envbuild.project.requirements.model import Requirement


@dataclass(frozen=True)
class IndexRule:
    """PDM's patterns of the packages that come from only this index, and of those that never do.

    The `location` is empty for the default index.
    """

    location: str
    only_here: tuple[str, ...]
    never_here: tuple[str, ...]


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
    index_rules: tuple[IndexRule, ...] = ()
