"""The `project` key: a pyproject.toml as a source of packages."""

import re
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

from packaging.utils import canonicalize_name

from envbuild.catalog import COMPANIONS, TORCH_FAMILY, comes_with_torch
from envbuild.common import limits
from envbuild.common.errors import InputError
from envbuild.common.files import display_path
from envbuild.common.urls import is_pypi, is_torch_index
from envbuild.common.yamltext import Node
from envbuild.profile.values import names_of
from envbuild.project.choice import ProjectChoice
from envbuild.project.declared import Declared, read_declared
from envbuild.project.locks import find_lock
from envbuild.project.pdm import add_pdm_tables
from envbuild.project.poetry import read_poetry
from envbuild.project.pyproject import PYPROJECT, builds_with_torch, is_package, read_pyproject, workspace_of
from envbuild.project.requirements.model import Requirement


def read_project_key(node: Node) -> ProjectChoice:
    if not isinstance(node.value, dict):
        node = Node({"path": node}, node.file, node.line)
    fields = node.fields(("path", "extras", "groups"), {"extra": "extras", "group": "groups"})
    path = fields.get("path", node.with_value(".")).path()
    try:
        return read_project(path, _names(fields.get("extras")), _names(fields.get("groups")))
    except InputError as error:
        raise InputError(error.message, error.fix, node.place) from error


def _names(node: Node | None) -> tuple[str, ...]:
    items = names_of(node) if node else []
    names = [item.matching(r"\w[\w.-]*", "a name", "write it as pyproject.toml does") for item in items]
    return tuple(sorted({canonicalize_name(name) for name in names}))


def read_project(path: Path, extras: tuple[str, ...] = (), groups: tuple[str, ...] = ()) -> ProjectChoice:
    """`path` is the project's folder, or its pyproject.toml."""
    folder = path.parent if path.name == PYPROJECT else path
    toml = read_pyproject(folder)
    if "poetry" in toml.table("tool"):
        declared = read_poetry(toml, extras, groups)
    elif "project" in toml or "dependency-groups" in toml:
        declared = read_declared(toml, extras, groups)
    else:
        problem = "has no [project] table" if toml.path.is_file() else "does not exist"
        fix = "name a folder whose pyproject.toml lists dependencies; one with a setup.py goes under `packages`"
        raise InputError(f"{display_path(toml.path)} {problem}", fix)
    if len(declared.packages) > limits.REQUIREMENTS:
        raise InputError(f"{display_path(toml.path)} has over {limits.REQUIREMENTS:,} requirements", "list fewer")
    installs_itself = is_package(toml)
    if installs_itself:
        own = Requirement("", extras=extras, location=str(folder), place=display_path(toml.path), editable=True)
        declared.packages.append(own)
    lock_file, workspace = find_lock(toml), workspace_of(folder)
    add_pdm_tables(toml, declared, has_lock=lock_file is not None)
    files = [toml.path, workspace / PYPROJECT if workspace else None, declared.settings_file, lock_file]
    project = ProjectChoice(
        folder,
        extras,
        groups,
        is_package=installs_itself,
        requires_python=declared.requires_python,
        files=tuple(dict.fromkeys(file for file in files if file)),
        lock_file=lock_file,
    )
    return _with_requirements(_with_sources(project, declared), declared)


def _with_sources(project: ProjectChoice, declared: Declared) -> ProjectChoice:
    """The torch index only says which CUDA the project is for. Nothing but torch may come from it."""
    indexes = [location for location in dict.fromkeys((*declared.indexes, declared.main_index)) if location]
    for_torch = [location for location in (*indexes, *declared.find_links) if is_torch_index(location)]
    indexes = [location for location in indexes if location not in for_torch and not is_pypi(location)]
    return replace(
        project,
        indexes=tuple(indexes),
        extra_indexes=tuple(location for location in indexes if location in declared.extra_indexes),
        late_indexes=tuple(location for location in indexes if location in declared.late_indexes),
        flat_indexes=tuple(declared.flat_indexes),
        index_rules=tuple(declared.index_rules),
        find_links=tuple(location for location in declared.find_links if location not in for_torch),
        torch_index=declared.torch_index or next(iter(for_torch), ""),
    )


def _with_requirements(project: ProjectChoice, declared: Declared) -> ProjectChoice:
    """The project's requirements, with what they say of torch and its libraries set aside."""
    replaces_pypi = declared.main_index in project.indexes and not any(map(is_pypi, declared.indexes))
    packages, extensions, set_aside = [], [], []
    for written in declared.packages:
        entry = replace(written, no_index=replaces_pypi or declared.no_index, from_project=True)
        if follows_the_profile(entry.name):
            set_aside.append(_as_version(entry))
            if entry.name in (*COMPANIONS, "triton"):  # torch may not bring these
                packages.append(Requirement(entry.name, marker=entry.marker, place=entry.place, from_project=True))
        elif entry.local_path and entry.local_path.is_dir() and builds_with_torch(entry.local_path):
            extensions.append(entry)
        else:
            packages.append(entry)

    def limits_on_others(entries: list[Requirement]) -> tuple[Requirement, ...]:
        return tuple(replace(entry, from_project=True) for entry in entries if not follows_the_profile(entry.name))

    set_aside += [entry for entry in (*declared.constraints, *declared.overrides) if follows_the_profile(entry.name)]
    return replace(
        project,
        packages=tuple(packages),
        extensions=tuple(extensions),
        constraints=limits_on_others(declared.constraints),
        overrides=limits_on_others(declared.overrides),
        set_aside=tuple(set_aside),
    )


def follows_the_profile(name: str) -> bool:
    """Whether the profile's `torch` and `cuda` choose this package, whatever a project says."""
    return name in TORCH_FAMILY or comes_with_torch(name)


def _as_version(entry: Requirement) -> Requirement:
    """A requirement on a wheel's URL as one on that wheel's version."""
    wheel = re.search(r"/[\w.]+-(\d[\w.+]*)-[^/]+\.whl", unquote(entry.location))
    return replace(entry, specifier=f"=={wheel[1]}", location="") if wheel else entry
