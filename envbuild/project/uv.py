"""What uv's tables add to a project: its workspace, its indexes, its sources and its limits on other packages."""

from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from packaging.utils import canonicalize_name

from envbuild.catalog import TORCH_FAMILY
from envbuild.common.errors import InputError
from envbuild.common.files import absolute, display_path
from envbuild.common.markers import may_hold
from envbuild.common.platform import LINUX_AMD64
from envbuild.common.tomltext import Table, read_toml
from envbuild.common.urls import is_pypi
from envbuild.common.yamltext import Node
from envbuild.project.declared import Declared, Redirect, left_out
from envbuild.project.pyproject import read_requirement
from envbuild.project.requirements.model import Requirement
from envbuild.project.requirements.parsing import git_location, in_subdirectory, parse_location


def member_folders(workspace: Table) -> list[Path]:
    """The folders that a [tool.uv.workspace] names."""

    def matching(key: str) -> set[Path]:
        patterns = [pattern for pattern in workspace.texts(key) if pattern.strip("./")]
        return {absolute(path) for pattern in patterns for path in workspace.path.parent.glob(pattern)}

    return sorted(matching("members") - matching("exclude"))


def url_of_source(source: Table) -> str:
    """A source's `git` or `url` as pip would write it. Empty if it has neither. pixi's entries have this form too."""
    if source.text("git"):
        reference = source.text("rev") or source.text("tag") or source.text("branch")
        return git_location(source.text("git"), reference, source.text("subdirectory"))
    return in_subdirectory(source.text("url"), source.text("subdirectory"))


@dataclass(frozen=True)
class UvTables:
    """The project's `own` [tool.uv], and that of its workspace's `root`. With no workspace, the two are the same."""

    own: Table
    root: Table

    @property
    def _nearest_first(self) -> list[Table]:
        return [self.own] if self.own.path == self.root.path else [self.own, self.root]

    @cached_property
    def _settings(self) -> list[Table]:
        """uv's own file of settings, if it says where packages come from."""
        path = self.root.path.with_name("uv.toml")
        tables = [read_toml(path)] if path.is_file() else []
        return [table for table in tables if any("index" in key or key == "find-links" for key in table.values)]

    def _sources(self) -> dict[str, list[Table]]:
        """The sources of each package. As in uv, a member's replace its root's, whatever they say."""
        tables: dict[str, list[Table]] = {}
        for uv in reversed(self._nearest_first):
            sources = uv.table("sources")
            tables |= {canonicalize_name(name): sources.tables(name) for name in sources.values}
        return tables

    def _index_of(self, source: Table) -> Node | None:
        """The address of the index that a source names, if the project or its workspace has that index."""
        for uv in (*self._nearest_first, *self._settings):
            for index in uv.tables("index"):
                if "name" in index and index.text("name") == source.text("index"):
                    return index.node(index.text("url"))
        return None

    def redirects(self, counts: Callable[[Table], bool], member: Callable[[Requirement], Path]) -> Iterator[Redirect]:
        """Each package's first source that `counts`. `member` finds a package's folder in the workspace."""
        for name, sources in self._sources().items():
            source = next(filter(counts, sources), None)
            if source is None or name in TORCH_FAMILY:
                continue
            requirement = Requirement(name, place=display_path(source.path))
            if "index" in source:
                yield Redirect(requirement, self._required_index(source, requirement))
            elif source.values.get("workspace"):
                yield Redirect(replace(requirement, location=str(member(requirement))))
            else:
                yield Redirect(replace(requirement, location=_location_of(source)))

    def _required_index(self, source: Table, requirement: Requirement) -> str:
        index = self._index_of(source)
        if index is None:
            message = f"{requirement.name} is said to come from the index `{source.text('index')}`, which is not listed"
            raise InputError(message, "add a [[tool.uv.index]] with that `name`", requirement.place)
        return parse_location(index)

    def add_to(
        self, declared: Declared, extras: tuple[str, ...], groups: tuple[str, ...], pinned: Callable[[], Container[str]]
    ) -> None:
        """`pinned` gives the names in the project's lock, and is called only if they are needed."""
        declared.settings_file = self._settings[0].path if self._settings else None
        tables = [*self._settings, *self._nearest_first]
        for table in tables:
            _add_indexes(table, declared)
        if any(table.text("index-strategy") == "unsafe-best-match" for table in tables):
            declared.extra_indexes, declared.late_indexes = [*declared.indexes, declared.main_index], []
        declared.torch_index = self._index_for_torch(extras, groups)
        declared.constraints = [read_requirement(line) for line in self.root.nodes("constraint-dependencies")]
        overrides = [read_requirement(line) for line in self.root.nodes("override-dependencies")]
        excluded = [left_out(name) for name in self._excluded(pinned)]
        names = {entry.name for entry in excluded}
        declared.overrides = [*(entry for entry in overrides if entry.name not in names), *excluded]

    def _index_for_torch(self, extras: tuple[str, ...], groups: tuple[str, ...]) -> str:
        for source in self._sources().get("torch", []):
            if is_chosen(source, extras, groups) and may_hold(source.text("marker"), LINUX_AMD64.machine):
                index = self._index_of(source)
                return source.text("url") or (index.raw() if index else "")
        return ""

    def _excluded(self, pinned: Callable[[], Container[str]]) -> list[Node]:
        """An entry that is a table holds for what one package needs. Only the lock tells if another needs it too."""
        entries = self.root.values.get("exclude-dependencies", [])
        if not isinstance(entries, list) or not all(isinstance(entry, str | dict) for entry in entries):
            self.root.refuse("exclude-dependencies", "a list of names in quotes")
        excluded = [self.root.node(entry) for entry in entries if isinstance(entry, str)]
        scoped = [replace(self.root, values=entry) for entry in entries if isinstance(entry, dict)]
        if not scoped:
            return excluded
        needed = pinned()
        for_one = [name for entry in scoped for name in entry.nodes("dependencies")]
        return [*excluded, *(name for name in for_one if left_out(name).name not in needed)]


def is_chosen(source: Table, extras: tuple[str, ...], groups: tuple[str, ...]) -> bool:
    """Whether an entry of [tool.uv.sources] counts. It may be for only one extra or group."""
    extra, group = canonicalize_name(source.text("extra")), canonicalize_name(source.text("group"))
    return extra in ("", *extras) and group in ("", *groups)


def _location_of(source: Table) -> str:
    """Where a source with a `path`, a `url` or a `git` lies."""
    if "path" in source:
        return str(absolute(source.text("path"), source.path.parent))
    if url := url_of_source(source):
        return parse_location(Node(url, source.path, 0))
    message = f"`{source.name.lstrip('.')}` has no path, url, git or index"
    raise InputError(message, "write it as uv's manual does", display_path(source.path))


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
