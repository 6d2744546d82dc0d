"""Adds what the instructions install to what the files declare. Files are kept up better, so they win."""

import re
from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from envbuild.catalog import COMPANIONS, TORCH_FAMILY
from envbuild.common.errors import InputError
from envbuild.common.files import display_path
from envbuild.common.urls import redact
from envbuild.common.versions import numbers
from envbuild.importing.found import Found, Offer
from envbuild.importing.packages import is_compiled_against_torch, known_name, read_versions
from envbuild.importing.readme.instructions import Install, Instructions
from envbuild.importing.shell import read_install
from envbuild.project.project import Project
from envbuild.project.requirements.model import Requirement

# What stands in a README for a name that the reader is to fill in. Anyone may own such a name on PyPI.
_PLACEHOLDER = re.compile(r"(.*-)?(your|my|some|xx+|missing|foo)(-.*)?|(the-)?(package|pkg|module|library)s?(-?name)?")
_MIRROR = re.compile(r"//[^/]*(mirror|tuna\.|douban|\.edu\.cn)")
_FOR_DEVELOPERS = re.compile(r"(^|[^a-z])(dev|develop|docs?|tests?|testing|lint|quality|ci)([^a-z]|$)")


def is_for_developers(name: str) -> bool:
    """Whether a file or an extra of this name is for working on the code, and not for running it."""
    return _FOR_DEVELOPERS.search(name.lower()) is not None


def own_extras(instructions: Instructions, top: Path) -> tuple[str, ...]:
    """Those of the first `pip install .[EXTRAS]`."""
    for install in instructions.installs:
        for word in install.words if install.position == top and _is_main(install) else ():
            if own := re.fullmatch(r"\./?(?:\[([\w, .-]*)\])?", word):
                names = map(canonicalize_name, re.findall(r"[\w.-]+", own[1] or ""))
                return tuple(name for name in names if name != "all" and not is_for_developers(name))
    return ()


def named_files(instructions: Instructions) -> list[Path]:
    """The requirements files and conda environments that the main installation uses."""
    files = list(instructions.environments)
    for install in filter(_is_main, instructions.installs):
        if isinstance(install.position, Path) and "-r" in install.words[:-1]:
            files.append(install.position / install.words[install.words.index("-r") + 1])
    return [file for file in files if file.is_file() and not is_for_developers(file.stem)]


def add_installs(instructions: Instructions, project: Project, found: Found, passed_over: list[Path]) -> None:
    """`passed_over` are the files that another one was preferred to."""
    merger = _Merger(project, found)
    foreign = [install.line for install in instructions.installs if install.for_another_system]
    if foreign:
        places = ", ".join(dict.fromkeys(line.place for line in foreign))
        found.notes.append(f"not carried over, since they are for other systems: the commands at {places}")
    for install in sorted(instructions.installs, key=lambda install: not _is_main(install)):
        if install.for_another_system:
            continue
        if any(word.endswith(path.name) for word in install.words for path in passed_over):
            found.leave_out(install.line, "another file is read in place of that one")
        else:
            merger.add(install)
    for line in instructions.others:
        found.leave_out(line, "if it is needed, add it under `run`")


def _is_main(install: Install) -> bool:
    return not (install.aside or install.for_another_system)


class _Merger:
    def __init__(self, project: Project, found: Found) -> None:
        self.found = found
        self.top = project.folder
        self.own_names = {project.name, canonicalize_name(self.top.name)} if project.is_package else set()
        own = found.project.packages if found.project else ()
        listed = (*project.package_needs().requirements, *own, *found.packages)
        self.held = {identity: entry for entry in listed for identity in _identities(entry)}
        self.has_versions = any(entry.name == "torch" and "==" in entry.specifier for entry in self.held.values())
        self.has_versions |= "torch" in found.stated or bool(found.project and found.project.lock_file)

    def add(self, install: Install) -> None:
        said = Found(platform=self.found.platform)
        words = install.words
        if isinstance(install.position, str):
            words = [re.sub(r"^\./?$", install.position, word) for word in words if word != "-e"]
        try:
            read_install(words, install.line, said, install.position if isinstance(install.position, Path) else None)
            for entry in said.packages:
                read_versions(entry, said)
        except InputError as error:
            self.found.leave_out(install.line, error.message)
            return
        aside = install.aside
        if "--no-deps" in words or any(is_for_developers(word) for word in words if word.endswith(".txt")):
            aside = aside or "it seems optional"
        self._add_versions(said, replace(install, aside=aside))
        self._drop_a_mirror(said)
        new = [entry for entry in said.packages if self._is_new(entry, install)]
        is_a_clone = isinstance(install.position, str)
        taken = [entry for entry in new if not (aside or is_a_clone or is_compiled_against_torch(entry))]
        self.found.offers += [Offer(entry, tuple(said.find_links), is_taken=entry in taken) for entry in new]
        self._take(taken, install)
        if aside and (new or said.conda or said.apt or said.notes):
            self.found.leave_out(install.line, f"{aside}; what the code imports of it is added")
            return
        self._tell_of_other_versions([entry for entry in said.packages if entry not in new], install)
        if new != taken:
            self.found.leave_out(install.line, "it must be compiled or cloned, so it is added only if it is imported")
        if not aside:
            self._add_the_rest(said, taken)

    def _is_new(self, entry: Requirement, install: Install) -> bool:
        if entry.local_path == self.top or entry.name in self.own_names:
            return False
        if _PLACEHOLDER.fullmatch(entry.name):
            self.found.leave_out(install.line, f"{entry.name} seems to stand for some name")
            return False
        return self._held_for(entry) is None

    def _held_for(self, entry: Requirement) -> Requirement | None:
        return next((self.held[identity] for identity in _identities(entry) if identity in self.held), None)

    def _tell_of_other_versions(self, entries: list[Requirement], install: Install) -> None:
        for entry in entries:
            held = self._held_for(entry)
            if held and entry.name not in TORCH_FAMILY and entry.specifier not in ("", held.specifier):
                self.found.leave_out(install.line.with_value(entry.pep508), f"{held.place} has {known_name(held)} too")

    def _take(self, entries: list[Requirement], install: Install) -> None:
        for entry in entries:
            self.held |= dict.fromkeys(_identities(entry), entry)
            if entry.name in COMPANIONS:  # its version follows from torch's
                self.found.packages.append(Requirement(entry.name, place=entry.place))
            elif entry.name != "torch":
                self.found.packages.append(entry)
        if entries and not any(note.startswith("reading the install") for note in self.found.notes):
            self.found.notes.append(f"reading the install commands in {display_path(install.line.file)}")

    def _add_versions(self, said: Found, install: Install) -> None:
        """They are only hints, since a README often shows several ways. The first way counts."""
        hints = {hint.key: hint for hint in (*said.hints, *said.stated.values())}
        if "cuda" in hints and hints["cuda"].value != "cpu" and numbers(hints["cuda"].value) < (11,):
            self.found.notes.append(
                f"not followed: {hints.pop('cuda').where} is for GPUs before the A100; --cuda takes it"
            )
        of_torch = [hints[key] for key in ("torch", "cuda") if key in hints]
        if of_torch and self.has_versions and "torch" in hints and hints["torch"].value != self._torch:
            if not install.aside:
                self.found.leave_out(install.line, "torch's version is taken from elsewhere")
        elif of_torch:
            self.has_versions = True
            self.found.hints += [hint for hint in of_torch if not self._is_hinted(hint.key)]
        if "python" in hints and not self._is_hinted("python"):
            self.found.hints.append(hints["python"])

    def _is_hinted(self, key: str) -> bool:
        return any(hint.key == key for hint in self.found.hints)

    @property
    def _torch(self) -> str:
        pins = [entry.specifier[2:] for entry in self.found.packages if entry.name == "torch" and entry.specifier]
        hints = [hint.value for hint in self.found.hints if hint.key == "torch"]
        return next(filter(None, [self.found.value("torch"), *pins, *hints]), "")

    def _add_the_rest(self, said: Found, taken: list[Requirement]) -> None:
        found = self.found
        found.apt += said.apt
        found.conda += said.conda
        found.needs_compiler |= said.needs_compiler
        found.needs_nvcc |= said.needs_nvcc
        found.notes += [note for note in said.notes if taken or not note.startswith("assumed: conda's")]
        if taken:
            names = {entry.name for entry in taken}
            found.conda_entries |= {name: entry for name, entry in said.conda_entries.items() if name in names}
            found.find_links += said.find_links
            found.constraints += said.constraints
            found.extra_indexes += said.extra_indexes

    def _drop_a_mirror(self, said: Found) -> None:
        """The site says where PyPI is, and not the README's author."""
        mirrors = [index for index in said.extra_indexes if _MIRROR.search(index)]
        if mirrors:
            said.extra_indexes = [index for index in said.extra_indexes if index not in mirrors]
            said.packages = [replace(entry, no_index=False) for entry in said.packages]
            said.notes.append(f"not carried over: the index {redact(mirrors[0])}, which seems to be a mirror of PyPI")


def _identities(entry: Requirement) -> list[str]:
    """A folder of a repository is the same package, whether or not its URL gives the name."""
    repository = re.sub(r"(\.git)?(@[^#/]*)?(#.*)?$", "", entry.location)
    if below := re.search(r"subdirectory=([^&]*)", entry.location):
        return list(filter(None, [entry.name, f"{repository}/{below[1]}"]))
    return list(filter(None, [known_name(entry), repository]))
