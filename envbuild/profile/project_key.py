"""The `project` key: a pyproject.toml as a source of packages."""

import re
from dataclasses import replace
from urllib.parse import unquote

from packaging.utils import canonicalize_name

from envbuild.catalog import COMPANIONS, TORCH_FAMILY, comes_with_torch
from envbuild.common.errors import InputError
from envbuild.common.files import display_path
from envbuild.common.urls import is_pypi, is_torch_index
from envbuild.common.yamltext import Node
from envbuild.profile.values import names_of
from envbuild.project.choice import ProjectChoice
from envbuild.project.declared import Declared
from envbuild.project.project import Project
from envbuild.project.pyproject import PYPROJECT
from envbuild.project.requirements.model import Requirement


def read_project_key(node: Node) -> ProjectChoice:
    if not isinstance(node.value, dict):
        node = Node({"path": node}, node.file, node.line)
    fields = node.fields(("path", "extras", "groups"), {"extra": "extras", "group": "groups"})
    path = fields.get("path", node.with_value(".")).path()
    project = Project(path.parent if path.name == PYPROJECT else path)
    try:
        return choose(project, _names(fields.get("extras")), _names(fields.get("groups")))
    except InputError as error:
        raise InputError(error.message, error.fix, node.place) from error


def _names(node: Node | None) -> tuple[str, ...]:
    items = names_of(node) if node else []
    names = [item.matching(r"\w[\w.-]*", "a name", "write it as pyproject.toml does") for item in items]
    return tuple(sorted({canonicalize_name(name) for name in names}))


def choose(project: Project, extras: tuple[str, ...] = (), groups: tuple[str, ...] = ()) -> ProjectChoice:
    """What a profile takes from the project, with these of its extras and groups."""
    declared = project.declared(extras, groups)
    if project.is_package:
        place = display_path(project.toml.path)
        declared.packages.append(
            Requirement("", extras=extras, location=str(project.folder), place=place, editable=True)
        )
    files = [project.toml.path, (project.workspace or project).toml.path, declared.settings_file, project.lock_file]
    choice = ProjectChoice(
        project.folder,
        extras,
        groups,
        is_package=project.is_package,
        requires_python=declared.requires_python,
        files=tuple(dict.fromkeys(file for file in files if file)),
        lock_file=project.lock_file,
    )
    return _with_requirements(_with_sources(choice, declared), declared)


def _with_sources(choice: ProjectChoice, declared: Declared) -> ProjectChoice:
    """The torch index only says which CUDA the project is for. Nothing but torch may come from it."""
    indexes = [location for location in dict.fromkeys((*declared.indexes, declared.main_index)) if location]
    for_torch = [location for location in (*indexes, *declared.find_links) if is_torch_index(location)]
    indexes = [location for location in indexes if location not in for_torch and not is_pypi(location)]
    return replace(
        choice,
        indexes=tuple(indexes),
        extra_indexes=tuple(location for location in indexes if location in declared.extra_indexes),
        late_indexes=tuple(location for location in indexes if location in declared.late_indexes),
        flat_indexes=tuple(declared.flat_indexes),
        index_rules=tuple(declared.index_rules),
        find_links=tuple(location for location in declared.find_links if location not in for_torch),
        torch_index=declared.torch_index or next(iter(for_torch), ""),
    )


def _with_requirements(choice: ProjectChoice, declared: Declared) -> ProjectChoice:
    """The project's requirements, with what they say of torch and its libraries set aside."""
    replaces_pypi = declared.main_index in choice.indexes and not any(map(is_pypi, declared.indexes))
    packages, extensions, set_aside = [], [], []
    for written in declared.packages:
        entry = replace(written, no_index=replaces_pypi or declared.no_index, from_project=True)
        if follows_the_profile(entry.name):
            set_aside.append(_as_version(entry))
            if entry.name in (*COMPANIONS, "triton"):  # torch may not bring these
                packages.append(Requirement(entry.name, marker=entry.marker, place=entry.place, from_project=True))
        elif entry.local_path and Project(entry.local_path).builds_with_torch:
            extensions.append(entry)
        else:
            packages.append(entry)

    def limits_on_others(entries: list[Requirement]) -> tuple[Requirement, ...]:
        return tuple(replace(entry, from_project=True) for entry in entries if not follows_the_profile(entry.name))

    set_aside += [entry for entry in (*declared.constraints, *declared.overrides) if follows_the_profile(entry.name)]
    return replace(
        choice,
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
