"""Reads a pyproject.toml as the profile's `project`, or another tool's lock as a list of pins."""

import re
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from envbuild.catalog import TORCH_FAMILY
from envbuild.common.files import display_path
from envbuild.common.urls import is_pypi, is_torch_index
from envbuild.common.versions import cuda_named_in, major_minor, numbers
from envbuild.common.yamltext import Node
from envbuild.importing.found import Found
from envbuild.profile.project_key import choose, follows_the_profile
from envbuild.project.choice import ProjectChoice
from envbuild.project.locks import LockedPin, read_pins
from envbuild.project.project import Project
from envbuild.project.requirements.model import HASH_BY_LENGTH, Requirement, admits_python
from envbuild.project.requirements.parsing import parse_location

_USUAL_EXTRAS_FOR_TORCH = ("gpu", "cuda", "torch", "pytorch")
_PYTHONS_NEWEST_FIRST = [f"3.{minor}" for minor in range(14, 6, -1)]


def read_as_project(project: Project, found: Found, cuda: str) -> None:
    """`cuda` is what the user asked for, if anything."""
    chosen = _with_extra_for_torch(project, found, cuda)
    known = [canonicalize_name(extra) for extra in project.extras]
    plain = choose(project)
    wanted = [
        extra
        for extra in found.own_extras
        if extra in known and choose(project, (extra,)).torch_index == plain.torch_index
    ]
    if wanted:
        found.notes.append(f"assumed: the extras {', '.join(wanted)}, as in the install instructions")
        chosen = choose(project, tuple(dict.fromkeys((*chosen.extras, *wanted))))
    found.project = chosen
    found.python_limits.append(chosen.requires_python)
    pins = []
    if project.lock_file:
        every_pin = read_pins(project.lock_file, project.folder, chosen.extras)
        pins = _for_one_python(every_pin, found, chosen.extras)
        found.declared += [_requirement(pin, project.lock_file) for pin in every_pin if _is_plain(pin, pins)]
        _read_index_of_torch(pins, found)
    pinned = {pin.name for pin in pins}
    own = [*chosen.set_aside, *(entry for entry in chosen.packages if not follows_the_profile(entry.name))]
    found.declared += [entry for entry in own if entry.name and entry.name not in pinned]
    if "dependencies" in project.standard.dynamic and not pins:
        found.add_package_needs(project)
    if "torch" not in pinned and (cuda := cuda_named_in(chosen.torch_index)):
        found.hint("cuda", cuda, f"the index {chosen.torch_index}")
    other_extras = [name for name in project.extras if canonicalize_name(name) not in chosen.extras]
    for kind, names in {"extras": other_extras, "groups": project.groups}.items():
        if names:
            found.notes.append(f"not chosen (add any that you need under `project`): the {kind} {', '.join(names)}")


def _with_extra_for_torch(project: Project, found: Found, cuda: str) -> ProjectChoice:
    """Projects often have an extra for each build of torch. The one for CUDA is chosen, or the newest of several."""
    plain = choose(project)
    if _cuda_of(plain):
        return plain
    choices = [choose(project, (canonicalize_name(extra),)) for extra in project.extras]
    fitting = [one for one in choices if _cuda_of(one) and major_minor(cuda) in ("", _cuda_of(one))]
    fitting.sort(key=lambda one: numbers(_cuda_of(one)), reverse=True)
    if not fitting and not _has_torch(plain):
        fitting = [one for one in choices if _has_torch(one) and one.extras[0] in _USUAL_EXTRAS_FOR_TORCH]
    if not fitting:
        return plain
    found.notes.append(f"assumed: the extra {fitting[0].extras[0]}, which brings torch")
    return fitting[0]


def _cuda_of(choice: ProjectChoice) -> str:
    cuda = cuda_named_in(choice.torch_index)
    return "" if cuda == "cpu" else cuda


def _has_torch(choice: ProjectChoice) -> bool:
    return any(entry.name == "torch" for entry in choice.set_aside)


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
