"""What a Poetry project asks for. Poetry's own library reads its `^1.2` and its tables."""

from dataclasses import replace
from typing import TYPE_CHECKING

from packaging.utils import canonicalize_name

from envbuild.common.errors import InputError
from envbuild.common.files import display_path
from envbuild.common.tomltext import Table
from envbuild.common.urls import is_pypi, is_torch_index
from envbuild.common.yamltext import Node
from envbuild.project.declared import Declared, require_known
from envbuild.project.requirements.model import Requirement, admits
from envbuild.project.requirements.parsing import parse_location, parse_requirement

if TYPE_CHECKING:
    from poetry.core.constraints.version import VersionConstraint
    from poetry.core.packages.dependency import Dependency


def read_poetry(toml: Table, extras: tuple[str, ...], groups: tuple[str, ...]) -> Declared:
    from poetry.core.factory import Factory  # slow to import

    try:
        package = Factory().create_poetry(toml.path.parent).package
    except Exception as error:  # it raises many kinds, and each means a fault in the file
        cause = " ".join(str(error).split())[:500]
        raise InputError(f"Poetry cannot read it: {cause}", "see `poetry check`", display_path(toml.path)) from error
    require_known("extra", extras, package.extras, toml)
    require_known("group", groups, package.dependency_group_names(include_optional=True), toml)
    declared = Declared(requires_python=_pythons(package.python_constraint))
    urls = _add_sources(toml, declared)
    for group in ("main", *groups):
        if not package.has_dependency_group(group):
            continue
        for dependency in package.dependency_group(group).dependencies_for_locking:
            if dependency.is_optional() and not set(dependency.in_extras) & set(extras):
                continue
            if not dependency.marker.only("extra").validate({"extra": set(extras)}):
                continue
            declared.packages.append(_requirement(dependency, toml))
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
    gaps = []
    for minor in range(7, 20):
        spanned = [f"3.{minor}.{patch}" for patch in range(30) if admits(span, f"3.{minor}.{patch}")]
        if spanned and not any(admits(one, release) for one in alternatives for release in spanned):
            gaps.append(f"!=3.{minor}.*")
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


def _add_sources(toml: Table, declared: Declared) -> dict[str, str]:
    """Return each source's URL by its name.

    Poetry searches the primary sources together, and the others after them. A primary source turns PyPI off, unless
    PyPI is a source too.
    """
    sources = toml.table("tool", "poetry").tables("source")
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
    return {source.text("name"): source.text("url") for source in sources}


def _is_primary(source: Table) -> bool:
    return source.text("priority") in ("", "primary", "default") and not source.values.get("secondary")
