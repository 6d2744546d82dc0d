"""What a Poetry project asks for. Poetry's own library reads its `^1.2` and its tables."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from packaging.utils import canonicalize_name

from envbuild.common.errors import InputError
from envbuild.common.files import display_path
from envbuild.common.tomltext import Table
from envbuild.common.urls import is_pypi, is_torch_index
from envbuild.common.yamltext import Node
from envbuild.project.declared import Declared, Redirect, require_known
from envbuild.project.requirements.model import Requirement, admits_python
from envbuild.project.requirements.parsing import parse_location, parse_requirement

if TYPE_CHECKING:
    from poetry.core.constraints.version import VersionConstraint
    from poetry.core.packages.dependency import Dependency
    from poetry.core.packages.project_package import ProjectPackage


class PoetryTables:
    """[tool.poetry]. Poetry reads the standard's tables in its own way, so it gets the whole file."""

    def __init__(self, toml: Table) -> None:
        self.toml = toml
        self.table = toml.table("tool", "poetry")
        self.extras = list(self.table.table("extras").values)
        older_dev = ["dev"] if self.table.table("dev-dependencies").values else []
        self.groups = [*self.table.table("group").values, *older_dev]

    @cached_property
    def _package(self) -> "ProjectPackage":
        """As `Factory.create_poetry` makes it, which would open and parse the file again."""
        from poetry.core.factory import Factory  # slow to import
        from poetry.core.pyproject.toml import PyProjectTOML

        class Parsed(PyProjectTOML):
            data = deepcopy(self.toml.values)  # Poetry adds to it

        place = display_path(self.toml.path)
        try:
            if errors := Factory.validate(Parsed.data)["errors"]:
                raise ValueError("The Poetry configuration is invalid: - " + " - ".join(errors))
            said = {
                "name": "non-package-mode",
                "version": "0",
                **self.table.values,
                **self.toml.table("project").values,
            }
            package = Factory.get_package(said["name"], said["version"])
            Factory.configure_package(package, Parsed(self.toml.path), self.toml.path.parent)
        except Exception as error:  # it raises many kinds, and each means a fault in the file
            cause = " ".join(str(error).split())[:500]
            raise InputError(f"Poetry cannot read it: {cause}", "see `poetry check`", place) from error
        return package

    @property
    def _source_urls(self) -> dict[str, str]:
        return {source.text("name"): source.text("url") for source in self.table.tables("source")}

    def redirects(self, satisfies: Callable[[str], bool]) -> Iterator[Redirect]:
        """The dependencies that name a `source`. `satisfies` tells whether a marker holds for the image."""
        urls = self._source_urls
        groups = [self.table.table("group", name) for name in self.table.table("group").values]
        for group in (*groups, self.table):
            for name, wanted in group.table("dependencies").values.items():
                if isinstance(wanted, list):  # each is for some Pythons or systems
                    wanted = next((one for one in wanted if satisfies(self._marker_of(name, one))), None)
                if isinstance(wanted, dict) and (url := urls.get(str(wanted.get("source")))):
                    requirement = Requirement(canonicalize_name(name), place=display_path(self.toml.path))
                    yield Redirect(requirement, parse_location(self.table.node(url)))

    def _marker_of(self, name: str, constraint: Any) -> str:
        from poetry.core.factory import Factory  # slow to import

        return str(Factory.create_dependency(name, constraint, root_dir=self.toml.path.parent).marker.without_extras())

    def declared(self, extras: tuple[str, ...], groups: tuple[str, ...]) -> Declared:
        package, urls = self._package, self._source_urls
        require_known("extra", extras, package.extras, self.toml)
        require_known("group", groups, package.dependency_group_names(include_optional=True), self.toml)
        declared = Declared(requires_python=_pythons(package.python_constraint))
        _add_sources(self.table.tables("source"), declared)
        for group in ("main", *groups):
            if not package.has_dependency_group(group):
                continue
            for dependency in package.dependency_group(group).dependencies_for_locking:
                if dependency.is_optional() and not set(dependency.in_extras) & set(extras):
                    continue
                if not dependency.marker.only("extra").validate({"extra": set(extras)}):
                    continue
                declared.packages.append(_requirement(dependency, self.toml))
                if dependency.name == "torch" and is_torch_index(url := urls.get(dependency.source_name or "", "")):
                    declared.torch_index = url if "/cu" in url else declared.torch_index or url
        return declared


def _as_specifier(constraint: "VersionConstraint") -> str:
    """For a constraint with no "or"."""
    text = str(constraint)
    return "" if text == "*" else f"=={text}" if text[0].isdigit() else text


def _span(constraint: "VersionConstraint") -> str:
    """The specifier from the lowest of a constraint's alternatives to the highest."""
    from poetry.core.constraints.version import VersionRange

    lowest, highest = constraint.flatten()[0], constraint.flatten()[-1]
    return _as_specifier(VersionRange(lowest.min, highest.max, lowest.include_min, highest.include_max))


def _pythons(constraint: "VersionConstraint") -> str:
    if "||" not in str(constraint):
        return _as_specifier(constraint)
    span, alternatives = _span(constraint), [_as_specifier(one) for one in constraint.flatten()]
    spanned = [f"3.{minor}" for minor in range(7, 20) if admits_python(span, f"3.{minor}")]
    gaps = [f"!={python}.*" for python in spanned if not any(admits_python(one, python) for one in alternatives)]
    return ",".join(filter(None, [span, *gaps]))


def _requirement(dependency: "Dependency", toml: Table) -> Requirement:
    constraint = dependency.constraint
    has_alternatives = "||" in str(constraint) or "|" in dependency.pretty_constraint  # PEP 508 has no "or"
    line = dependency.base_pep_508_name_resolved
    if has_alternatives:
        line = dependency.complete_pretty_name + _span(constraint)
    if marker := str(dependency.marker.without_extras()):
        line += f" ; {marker}"
    requirement = parse_requirement(Node(line, toml.path, toml.lines.get(dependency.pretty_constraint, 1)))
    if not has_alternatives:
        return requirement
    return replace(requirement, alternatives=tuple(map(_as_specifier, constraint.flatten())))


def _add_sources(sources: list[Table], declared: Declared) -> None:
    """Poetry searches the primary sources together, and the others after them.

    A primary source turns PyPI off, unless PyPI is a source too.
    """
    pypi = [one for one in sources if canonicalize_name(one.text("name")) == "pypi" or is_pypi(one.text("url"))]
    for source in sources:
        if not source.text("url") or source.text("priority") == "explicit":
            continue
        location = parse_location(source.node(source.text("url")))
        if _is_primary(source) and not pypi and not is_torch_index(location):
            if declared.main_index:
                declared.indexes.append(declared.main_index)
            declared.main_index = location
        else:
            declared.indexes.append(location)
        if not _is_primary(source):
            declared.late_indexes.append(location)
        elif all(map(_is_primary, pypi)):
            declared.extra_indexes.append(location)


def _is_primary(source: Table) -> bool:
    return source.text("priority") in ("", "primary", "default") and not source.values.get("secondary")
