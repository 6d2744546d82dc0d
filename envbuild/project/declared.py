"""What a pyproject.toml asks for with some of its extras and groups, in the standard's tables and in uv's."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.dependency_groups import resolve_dependency_groups
from packaging.utils import canonicalize_name

from envbuild.common.errors import InputError, did_you_mean
from envbuild.common.files import display_path
from envbuild.common.markers import may_hold
from envbuild.common.platform import LINUX_AMD64
from envbuild.common.tomltext import Table, read_toml
from envbuild.common.urls import is_pypi
from envbuild.common.yamltext import Node
from envbuild.project.choice import IndexRule
from envbuild.project.locks import find_lock, read_pins
from envbuild.project.pyproject import project_name, read_pyproject, workspace_of
from envbuild.project.requirements.model import Requirement
from envbuild.project.requirements.parsing import parse_location, parse_requirement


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


def read_declared(toml: Table, extras: tuple[str, ...], groups: tuple[str, ...]) -> Declared:
    project = toml.table("project")
    if "optional-dependencies" not in project.texts("dynamic"):
        require_known("extra", extras, project.table("optional-dependencies").values, toml)
    declared = Declared(requires_python=project.text("requires-python"))
    own = [*project.nodes("dependencies"), *_lines_of_groups(toml, groups)]
    declared.packages = _with_extras(toml, [_requirement(line) for line in own], extras)
    workspace = workspace_of(toml.path.parent)
    root = read_pyproject(workspace) if workspace else toml
    uv = root.table("tool", "uv")
    declared.constraints = [_requirement(line) for line in uv.nodes("constraint-dependencies")]
    declared.overrides = [_requirement(line) for line in uv.nodes("override-dependencies")]
    tables = [toml.table("tool", "uv")] if root.path == toml.path else [toml.table("tool", "uv"), uv]
    if settings := _uv_toml(root.path.parent):
        declared.settings_file = settings.path
        tables.insert(0, settings)
    for table in tables:
        _add_indexes(table, declared)
    if any(table.text("index-strategy") == "unsafe-best-match" for table in tables):
        declared.extra_indexes, declared.late_indexes = [*declared.indexes, declared.main_index], []
    excluded = _excluded(uv, toml, extras, groups)
    names = {entry.name for entry in excluded}
    declared.overrides = [*(entry for entry in declared.overrides if entry.name not in names), *excluded]
    declared.torch_index = _index_for_torch(tables, extras, groups)
    return declared


def _uv_toml(folder: Path) -> Table | None:
    """uv's own file of settings, if it says where packages come from."""
    path = folder / "uv.toml"
    settings = read_toml(path) if path.is_file() else None
    return settings if settings and any("index" in key or key == "find-links" for key in settings.values) else None


def _excluded(uv: Table, toml: Table, extras: tuple[str, ...], groups: tuple[str, ...]) -> list[Requirement]:
    """An entry that is a table holds for what one package needs. Only the lock tells if another needs it too."""
    entries = uv.values.get("exclude-dependencies", [])
    if not isinstance(entries, list) or not all(isinstance(entry, str | dict) for entry in entries):
        uv.refuse("exclude-dependencies", "a list of names in quotes")
    excluded = [left_out(uv.node(entry)) for entry in entries if isinstance(entry, str)]
    scoped = [replace(uv, values=entry) for entry in entries if isinstance(entry, dict)]
    if not scoped:
        return excluded
    lock_file = find_lock(toml)
    if lock_file is None:
        raise InputError("`exclude-dependencies` has an entry for one package, which takes a lock", "run `uv lock`")
    needed = {pin.name for pin in read_pins(lock_file, toml.path.parent, extras, groups)}
    for_one = [left_out(name) for entry in scoped for name in entry.nodes("dependencies")]
    return [*excluded, *(entry for entry in for_one if entry.name not in needed)]


def _requirement(line: Node) -> Requirement:
    """Hatch and PDM each have a word for the project's own folder."""
    here = line.file.parent.as_uri()
    text = line.raw().replace("{root:uri}", here).replace("file:///${PROJECT_ROOT}", here)
    return parse_requirement(line.with_value(text))


def _lines_of_groups(toml: Table, groups: tuple[str, ...]) -> list[Node]:
    table = toml.table("dependency-groups").values
    older_dev = toml.table("tool", "uv").nodes("dev-dependencies")
    require_known("group", groups, [*table, *(["dev"] if older_dev else [])], toml)
    listed = [name for name in table if canonicalize_name(name) in groups]
    try:
        lines = [toml.node(line) for line in resolve_dependency_groups(table, *listed)] if listed else []
    except Exception as error:  # packaging raises a group of errors, of a class that depends on Python's version
        cause = getattr(error, "exceptions", [error])[0]
        raise InputError(
            f"`dependency-groups` cannot be read: {cause}", "repair it", display_path(toml.path)
        ) from error
    return [*lines, *older_dev] if "dev" in groups else lines


def _with_extras(toml: Table, requirements: list[Requirement], extras: tuple[str, ...]) -> list[Requirement]:
    """These requirements and those of the extras. One on the project itself stands for more of its extras."""
    table = toml.table("project", "optional-dependencies")
    keys: dict[str, str] = {canonicalize_name(key): key for key in table.values}
    name = project_name(toml)
    waiting = [*requirements, Requirement(name, extras=extras)]
    found, seen = [], set()
    for requirement in waiting:  # the list grows as it is read
        if requirement.name != name or requirement.location:
            found.append(requirement)
            continue
        for extra in requirement.extras:
            if extra in keys and extra not in seen:
                seen.add(extra)
                waiting += [_only_if(_requirement(line), requirement.marker) for line in table.nodes(keys[extra])]
    return found


def _only_if(requirement: Requirement, marker: str) -> Requirement:
    if marker and requirement.marker:
        return replace(requirement, marker=f"({requirement.marker}) and ({marker})")
    return replace(requirement, marker=requirement.marker or marker)


def _add_indexes(uv: Table, declared: Declared) -> None:
    """An `explicit` index is only for the packages whose sources name it, which the resolver sees to."""
    for index in uv.tables("index"):
        if index.values.get("explicit"):
            continue
        location = parse_location(index.node(index.text("url")))
        if index.values.get("default"):
            declared.main_index = declared.main_index or location
        elif index.text("format") == "flat":
            declared.find_links.append(location)
            declared.flat_indexes.append(location)
        else:
            _add_index(location, declared)
    for url in uv.nodes("extra-index-url"):
        _add_index(parse_location(url), declared)
    declared.no_index = declared.no_index or bool(uv.values.get("no-index"))
    declared.find_links += map(parse_location, uv.nodes("find-links"))
    if uv.text("index-url") and not declared.main_index:
        declared.main_index = parse_location(uv.node(uv.text("index-url")))


def _add_index(location: str, declared: Declared) -> None:
    if any(map(is_pypi, declared.indexes)):
        declared.late_indexes.append(location)
    declared.indexes.append(location)


def applies(source: Table, extras: Iterable[str], groups: Iterable[str]) -> bool:
    """Whether an entry of [tool.uv.sources] counts. It may be for only one extra or group."""
    extra, group = canonicalize_name(source.text("extra")), canonicalize_name(source.text("group"))
    return extra in ("", *extras) and group in ("", *groups)


def _index_for_torch(tables: list[Table], extras: tuple[str, ...], groups: tuple[str, ...]) -> str:
    urls = {index.text("name"): index.text("url") for uv in reversed(tables) for index in uv.tables("index")}
    for uv in tables:
        for source in uv.table("sources").tables("torch"):
            if applies(source, extras, groups) and may_hold(source.text("marker"), LINUX_AMD64.machine):
                return source.text("url") or urls.get(source.text("index"), "")
    return ""
