"""The user's folder, as validation gets it: a copy to work in, and never the folder itself to write to."""

import io
import json
import os
import tarfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from envbuild.common.files import real_path
from envbuild.engine.invocation import place_for
from envbuild.probe.scripts.project import DESCRIPTION, NOWHERE
from envbuild.profile.model import Profile
from envbuild.profile.own_code import script_name
from envbuild.project.folders.patterns import IgnoreKey
from envbuild.project.folders.working_copy import WorkingCopy, choose_files
from envbuild.recipe.checkouts import checkout_variable

_MOUNTS = Path("/proc/self/mounts")
_SAY_HOW_TO_BUILD = (".cu", "pyproject.toml")


@dataclass(frozen=True)
class ProjectFiles:
    """`archive` is a tar file that probe/scripts/project.py reads.

    `originals` has the host's folder for each place where one should be mounted, read-only. The copy links to those
    for what is too large or too secret to be copied. A route that cannot mount them goes without.
    """

    archive: bytes
    originals: Mapping[str, Path]


def project_files(profile: Profile, checkouts: Mapping[str, Path]) -> ProjectFiles | None:
    """None if the profile has nothing to run in its folder. `checkouts` are its editable packages' folders."""
    if not profile.scripts and not profile.check_commands:
        return None
    top = real_path(profile.code_folder)
    editable = {name: real_path(folder) for name, folder in checkouts.items()}
    folders = [top, *dict.fromkeys(folder for folder in editable.values() if not folder.is_relative_to(top))]
    ignore = IgnoreKey(profile.ignore, real_path(profile.folder), profile.place("ignore"))
    has_commands = bool(profile.check_commands)
    copies = [choose_files(folder, ignore, profile.script_files, for_commands=has_commands) for folder in folders]
    # Each keeps its name, by which some code imports it.
    names = {folder: f"{index}/{folder.name or 'top'}" for index, folder in enumerate(folders)}
    places = {folder: place_for(folder, f"/envbuild-original/{names[folder]}") for folder in folders}

    def in_the_copy(path: Path) -> str:
        holder = next(folder for folder in folders if path.is_relative_to(folder))
        return str(PurePosixPath(names[holder], path.relative_to(holder)))

    links = [*copies[0].outside, *_linked(copies[0], for_commands=has_commands)]
    description = {
        "folders": list(names.values()),
        "originals": list(places.values()),
        "variables": {checkout_variable(name): in_the_copy(folder) for name, folder in editable.items()},
        "scripts": {
            script_name(script, profile.folder): os.path.relpath(script, profile.code_folder)
            for script in profile.script_files
        },
        "from_profile": os.path.relpath(top, real_path(profile.folder)),
        "links": links,
        "code_links": [name for name in links if _is_code(top / name)],
    }
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        _add_file(tar, DESCRIPTION, json.dumps(description).encode())
        for copy in copies:
            _add_copy(tar, copy, names[copy.folder], places[copy.folder], for_commands=has_commands)
    originals = {places[folder]: folder for folder in folders if has_commands and not _has_mounts_inside(folder)}
    return ProjectFiles(archive.getvalue(), originals)


def _linked(copy: WorkingCopy, *, for_commands: bool) -> list[str]:
    """What was not copied and gets a link. Imports need no data, but the probe must know of code that it lacks."""
    if for_commands:
        return copy.left
    return [name for name in copy.left if name.endswith(_SAY_HOW_TO_BUILD) or _is_code(copy.folder / name)]


def _is_code(path: Path) -> bool:
    if path.suffix:
        return path.suffix in (".py", ".so")
    return path.name.isidentifier() and any(path.glob("*.py"))


def _add_copy(tar: tarfile.TarFile, copy: WorkingCopy, top: str, original: str, *, for_commands: bool) -> None:
    for name in ("", *(copy.folders if for_commands else ())):  # the folders of files come with those
        _add_entry(tar, f"{top}/{name}", tarfile.DIRTYPE)
    for name in copy.files:
        path = copy.folder / name
        _add_file(tar, f"{top}/{name}", path.read_bytes(), is_program=os.access(path, os.X_OK))
    links = {name: f"{original}/{name}" for name in _linked(copy, for_commands=for_commands)}
    for name, target in {**copy.links, **links, **dict.fromkeys(copy.outside, NOWHERE)}.items():
        _add_entry(tar, f"{top}/{name}", tarfile.SYMTYPE, target)


def _add_entry(tar: tarfile.TarFile, name: str, kind: bytes, target: str = "") -> None:
    entry = tarfile.TarInfo(name)
    entry.type, entry.mode, entry.linkname = kind, 0o755, target
    tar.addfile(entry)


def _add_file(tar: tarfile.TarFile, name: str, content: bytes, *, is_program: bool = False) -> None:
    entry = tarfile.TarInfo(name)
    entry.size, entry.mode = len(content), 0o755 if is_program else 0o644
    tar.addfile(entry, io.BytesIO(content))


def _has_mounts_inside(folder: Path) -> bool:
    """Under a read-only mount, the file systems that are mounted further down would stay writable."""
    lines = _MOUNTS.read_text(errors="replace").splitlines() if _MOUNTS.exists() else []
    return any(line.split()[1].replace("\\040", " ").startswith(f"{folder}/") for line in lines)
