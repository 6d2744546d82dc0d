"""Reads a pyproject.toml as the profile's `project`, or another tool's lock as a list of pins."""

import re
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from envbuild.catalog import TORCH_FAMILY
from envbuild.common.files import display_path
from envbuild.common.tomltext import Table
from envbuild.common.urls import is_pypi, is_torch_index
from envbuild.common.versions import cuda_named_in, major_minor, numbers
from envbuild.common.yamltext import Node
from envbuild.importing.found import Found
from envbuild.importing.setup_files import read_declared_by
from envbuild.plan.project import admits_python
from envbuild.profile.project_key import follows_the_profile, read_project
from envbuild.project.choice import ProjectChoice
from envbuild.project.locks import LockedPin, read_pins
from envbuild.project.pyproject import read_pyproject
from envbuild.project.requirements.model import HASH_BY_LENGTH, Requirement
from envbuild.project.requirements.parsing import parse_location

_USUAL_EXTRAS_FOR_TORCH = ("gpu", "cuda", "torch", "pytorch")
_PYTHONS_NEWEST_FIRST = [f"3.{minor}" for minor in range(14, 6, -1)]


def lists_dependencies(toml: Table) -> bool:
    project = toml.table("project")
    has_own = any(project.values.get(key) for key in ("dependencies", "optional-dependencies"))
    return has_own or "dependencies" in project.texts("dynamic") or "poetry" in toml.table("tool")


def read_as_project(folder: Path, found: Found, cuda: str) -> None:
    """`cuda` is what the user asked for, if anything."""
    toml = read_pyproject(folder)
    extras = [*toml.table("project", "optional-dependencies").values, *toml.table("tool", "poetry", "extras").values]
    project = found.project = _with_extra_for_torch(folder, extras, found, cuda)
    found.python_limits.append(project.requires_python)
    pins = []
    if project.lock_file:
        every_pin = read_pins(project.lock_file, folder, project.extras)
        pins = _for_one_python(every_pin, found, project.extras)
        found.declared += [_requirement(pin, project.lock_file) for pin in every_pin if _is_plain(pin, pins)]
        _read_index_of_torch(pins, found)
    pinned = {pin.name for pin in pins}
    own = [*project.set_aside, *(entry for entry in project.packages if not follows_the_profile(entry.name))]
    found.declared += [entry for entry in own if entry.name and entry.name not in pinned]
    if "dependencies" in toml.table("project").texts("dynamic") and not pins:
        read_declared_by(folder, found)
    if "torch" not in pinned and (cuda := cuda_named_in(project.torch_index)):
        found.hint("cuda", cuda, f"the index {project.torch_index}")
    groups = [*toml.table("dependency-groups").values, *toml.table("tool", "poetry", "group").values]
    for kind, names in {"extras": extras, "groups": groups}.items():
        if others := [name for name in names if name not in project.extras]:
            found.notes.append(f"not chosen (add any that you need under `project`): the {kind} {', '.join(others)}")


def _with_extra_for_torch(folder: Path, extras: list[str], found: Found, cuda: str) -> ProjectChoice:
    """Projects often have an extra for each build of torch. The one for CUDA is chosen, or the newest of several."""
    plain = read_project(folder)
    if _cuda_of(plain):
        return plain
    choices = [read_project(folder, (canonicalize_name(extra),)) for extra in extras]
    fitting = [project for project in choices if _cuda_of(project) and major_minor(cuda) in ("", _cuda_of(project))]
    fitting.sort(key=lambda project: numbers(_cuda_of(project)), reverse=True)
    if not fitting and not _has_torch(plain):
        fitting = [one for one in choices if _has_torch(one) and one.extras[0] in _USUAL_EXTRAS_FOR_TORCH]
    if not fitting:
        return plain
    found.notes.append(f"assumed: the extra {fitting[0].extras[0]}, which brings torch")
    return fitting[0]


def _cuda_of(project: ProjectChoice) -> str:
    cuda = cuda_named_in(project.torch_index)
    return "" if cuda == "cpu" else cuda


def _has_torch(project: ProjectChoice) -> bool:
    return any(entry.name == "torch" for entry in project.set_aside)


def read_as_pins(path: Path, found: Found) -> None:
    """For a lock that no pyproject.toml goes with. Every package in it becomes an entry."""
    pins = _for_one_python(read_pins(path, path.parent), found, extras=())
    found.packages += [_with_its_files(pin, path, found) for pin in pins]
    _read_index_of_torch(pins, found)
    for index in dict.fromkeys(pin.index for pin in pins):
        if index and not (is_pypi(index) or is_torch_index(index)):
            found.extra_indexes.append(parse_location(Node(index, path, 0)))
    for pin in pins:
        # A lock for one Python, as `pip lock` writes.
        if not pin.index and pin.files and (python := re.search(r"-cp3(\d+)-cp3\1m?-", pin.files[0].name)):
            found.hint("python", f"3.{python[1]}", display_path(path))
            return


def _with_its_files(pin: LockedPin, path: Path, found: Found) -> Requirement:
    """The pin as an entry that only its own files meet. One that is known by nothing but its URL gets that."""
    machine = found.platform.machine
    files = [file for file in pin.files if re.search(rf"(?<!musl)linux\w*_{machine}|-any\.whl|(?<!\.whl)$", file.name)]
    hashes = {digest for file in files for algorithm, digest in file.hashes if algorithm in HASH_BY_LENGTH.values()}
    entry = replace(_requirement(pin, path), marker="", hashes=tuple(sorted(hashes)))
    if pin.location or pin.index or follows_the_profile(pin.name) or len(files) != 1:
        return entry
    is_elsewhere = files[0].location and "//files.pythonhosted.org/" not in files[0].location
    return replace(entry, specifier="", location=files[0].location) if is_elsewhere else entry


def _for_one_python(pins: list[LockedPin], found: Found, extras: tuple[str, ...]) -> list[LockedPin]:
    """A lock may have other pins for each Python. These are for the one that is named, or else for the newest."""
    named = [found.value("python"), *(hint.value for hint in found.hints if hint.key == "python")]
    allowed = [python for python in _PYTHONS_NEWEST_FIRST if all(admits_python(x, python) for x in found.python_limits)]
    python = next(filter(None, [*named, *allowed]), _PYTHONS_NEWEST_FIRST[0])
    return [pin for pin in pins if pin.applies(f"{python}.0", found.platform.machine, extras)]


def _is_plain(pin: LockedPin, chosen: list[LockedPin]) -> bool:
    """Whether a pin helps to choose the versions. Of torch's, only those for the chosen Python do."""
    if follows_the_profile(pin.name) or re.search("extra|dependency_groups", pin.marker):
        return pin in chosen
    return not pin.location


def _requirement(pin: LockedPin, path: Path) -> Requirement:
    specifier = f"=={pin.version}" if pin.version and not pin.location else ""
    marker = "" if re.search("extra|dependency_groups", pin.marker) else pin.marker
    return Requirement(pin.name, specifier, marker=marker, location=pin.location, place=display_path(path))


def _read_index_of_torch(pins: list[LockedPin], found: Found) -> None:
    for pin in pins:
        index = pin.index or (pin.files[0].location if pin.files else "")
        if pin.name in TORCH_FAMILY and is_torch_index(index) and cuda_named_in(index) != "cpu":
            found.state_cuda_in(index, f"the index of {pin.name} {pin.version}")
