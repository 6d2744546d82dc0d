"""What a Poetry project asks for. Poetry's own library reads its `^1.2` and its tables."""

from typing import TYPE_CHECKING

from packaging.utils import canonicalize_name

from envbuild.common.errors import InputError
from envbuild.common.files import display_path
from envbuild.common.tomltext import Table
from envbuild.common.urls import is_pypi, is_torch_index
from envbuild.common.yamltext import Node
from envbuild.profile.model import Requirement
from envbuild.profile.projects.declared import Declared, require_known
from envbuild.profile.requirements import parse_location, parse_requirement

if TYPE_CHECKING:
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
    python = str(package.python_constraint)
    declared = Declared(requires_python="" if "||" in python or python == "*" else _as_specifier(python))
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


def _as_specifier(constraint: str) -> str:
    return f"=={constraint}" if constraint[0].isdigit() else constraint


def _requirement(dependency: "Dependency", toml: Table) -> Requirement:
    # PEP 508 has no "or", so the lock's pin must do.
    has_alternatives = "||" in dependency.pretty_constraint
    line = dependency.complete_pretty_name if has_alternatives else dependency.base_pep_508_name_resolved
    if marker := str(dependency.marker.without_extras()):
        line += f" ; {marker}"
    return parse_requirement(Node(line, toml.path, toml.lines.get(dependency.pretty_constraint, 1)))


def _add_sources(toml: Table, declared: Declared) -> dict[str, str]:
    """Return each source's URL by its name. A primary source turns PyPI off, unless PyPI is a source too."""
    sources = toml.table("tool", "poetry").tables("source")
    has_pypi = any(canonicalize_name(one.text("name")) == "pypi" or is_pypi(one.text("url")) for one in sources)
    for source in sources:
        priority = source.text("priority") or ("secondary" if source.values.get("secondary") else "primary")
        if not source.text("url") or priority == "explicit":
            continue
        location = parse_location(source.node(source.text("url")))
        if priority in ("primary", "default") and not has_pypi and not is_torch_index(location):
            if declared.main_index:
                declared.indexes.append(declared.main_index)
            declared.main_index = location
        else:
            declared.indexes.append(location)
    return {source.text("name"): source.text("url") for source in sources}
