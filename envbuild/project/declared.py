"""What a project asks for, in the same terms whichever tool's tables say it."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.utils import canonicalize_name

from envbuild.common.errors import InputError, did_you_mean
from envbuild.common.files import display_path
from envbuild.common.tomltext import Table
from envbuild.common.yamltext import Node
from envbuild.project.requirements.model import Requirement
from envbuild.project.requirements.parsing import parse_requirement

# PDM's word for the project's own folder.
PROJECT_ROOT = "file:///${PROJECT_ROOT}"


@dataclass(frozen=True)
class Redirect:
    """A requirement with the location that the project gives it, or with the one index that it comes from."""

    requirement: Requirement
    index: str = field(default="", repr=False)


@dataclass(frozen=True)
class IndexRule:
    """PDM's patterns of the packages that come from only this index, and of those that never do.

    The `location` is empty for the default index.
    """

    location: str
    only_here: tuple[str, ...]
    never_here: tuple[str, ...]


@dataclass
class Declared:
    """`main_index` takes the place of PyPI. `torch_index` is the one that is named for torch alone.

    The indexes are searched one by one, but for those that are also `extra_indexes` or `late_indexes`, as in a profile.
    """

    packages: list[Requirement] = field(default_factory=list)
    constraints: list[Requirement] = field(default_factory=list)
    overrides: list[Requirement] = field(default_factory=list)
    indexes: list[str] = field(default_factory=list)
    find_links: list[str] = field(default_factory=list)
    main_index: str = ""
    torch_index: str = ""
    requires_python: str = ""
    extra_indexes: list[str] = field(default_factory=list)
    late_indexes: list[str] = field(default_factory=list)
    flat_indexes: list[str] = field(default_factory=list)
    index_rules: list[IndexRule] = field(default_factory=list)
    no_index: bool = False
    settings_file: Path | None = None


def left_out(name: Node) -> Requirement:
    """The override that keeps a package out of the image, whoever asks for it."""
    return replace(parse_requirement(name), marker='sys_platform == "never"')


def require_known(kind: str, wanted: Iterable[str], known: Iterable[str], toml: Table) -> None:
    names = sorted(canonicalize_name(name) for name in known)
    for name in wanted:
        if name not in names:
            otherwise = f"it has {', '.join(names)}" if names else f"remove `{kind}s`"
            raise InputError(f"{display_path(toml.path)} has no {kind} `{name}`", did_you_mean(name, names, otherwise))
