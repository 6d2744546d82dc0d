"""Reads a file by its format, or reads all that a folder says of what it needs."""

import os
import re
from pathlib import Path

from envbuild.common.errors import InputError
from envbuild.common.files import display_path
from envbuild.common.platform import Platform
from envbuild.common.tomltext import read_toml
from envbuild.common.yamltext import Node
from envbuild.importing.candidates import Candidates
from envbuild.importing.cog import read_cog
from envbuild.importing.conda import read_conda_list, read_environment
from envbuild.importing.dockerfile import read_dockerfile
from envbuild.importing.formats import READABLE, Format, format_of
from envbuild.importing.found import Found
from envbuild.importing.pixi import read_pixi
from envbuild.importing.projects import read_as_pins, read_as_project
from envbuild.importing.readme.installs import add_installs, named_files, own_extras
from envbuild.importing.readme.instructions import Instructions, read_instructions
from envbuild.project.code.files import CodeFiles
from envbuild.project.locks import UV_LOCK
from envbuild.project.project import Project
from envbuild.project.requirements.model import Requirement
from envbuild.project.requirements.requirements_file import read_requirements


def read_source(path: Path, cuda: str, platform: Platform) -> Found:
    """`cuda` is what the user asked for, if anything. It may choose among a project's extras."""
    found = Found(platform=platform)
    if not path.exists():
        raise InputError(f"cannot read {display_path(path)}: there is no such file or folder", "check the path")
    project = Project(path if path.is_dir() else path.parent)
    if project.python_version:
        found.hint("python", project.python_version, display_path(project.folder / ".python-version"))
    # A file that lies in no checkout may have any neighbours.
    checkouts = [folder for folder in path.parents[:2] if os.path.exists(folder / ".git")]
    if path.is_dir() or checkouts:
        found.code = CodeFiles(path if path.is_dir() else checkouts[0])
    instructions = read_instructions(found.code) if found.code else Instructions()
    found.scripts, found.python_path = instructions.scripts, instructions.python_path
    if path.is_dir():
        _read_folder(project, instructions, found, cuda)
    else:
        _read_file(path, project, found, cuda)
    return found


def _read_folder(project: Project, instructions: Instructions, found: Found, cuda: str) -> None:
    folder = project.folder
    found.own_extras = own_extras(instructions, folder)
    candidates = Candidates(project, named_files(instructions) or _beside_the_code(project, found))
    has_code = found.code is not None and any(path.suffix != ".sh" for path in found.code.paths)
    best, reason = candidates.best(may_do_without=has_code)
    if best:
        found.notes.append(f"reading {display_path(best)}{reason}")
        _read_file(best, project, found, cuda)
    elif not (has_code or instructions.installs):
        raise InputError(f"{display_path(folder)} has no code, and no file that says what it needs", READABLE)
    is_package = project.is_package and (project.has_setup_files or bool(project.toml.values))
    if is_package and not found.project and all(entry.local_path != folder for entry in found.packages):
        _add_own_package(folder, found)
    unread = candidates.unread(best, found)
    add_installs(instructions, project, found, candidates.rivals_of(best))
    for path in unread:
        _add_system_packages(path, project, found)
    if unread:
        names = ", ".join(map(display_path, unread))
        found.notes.append(f"not read for Python packages (name one after --from to start from it): {names}")


def _beside_the_code(project: Project, found: Found) -> list[Path]:
    """Where all the code lies in one subfolder, so may its requirements."""
    if not found.code:
        return []
    modules = [path for path in found.code.paths if path.suffix == ".py"]
    tops = {path.relative_to(project.folder).parts[0] for path in modules}
    files = [project.folder / top / "requirements.txt" for top in tops]
    return files if len(files) == 1 and files[0].is_file() and files[0].stat().st_size else []


def _add_system_packages(path: Path, project: Project, found: Found) -> None:
    """A requirements file cannot say which the code needs, so a Dockerfile or a cog.yaml beside it is asked."""
    if path.suffix == ".txt" or format_of(path) not in (Format.DOCKERFILE, Format.COG):
        return
    said = Found(platform=found.platform)
    try:
        _read_file(path, project, said, "")
    except InputError as error:
        found.notes.append(f"not carried over: the system packages of {display_path(path)}: {error.message}")
        return
    found.notes += [note for note in said.notes if re.search(r"\bapt\b", note)]
    found.needs_compiler |= said.needs_compiler
    if said.apt:
        found.notes.append(f"taking the system packages from {display_path(path)}")
        found.apt += said.apt


def _add_own_package(folder: Path, found: Found) -> None:
    entry = Requirement("", extras=found.own_extras, location=str(folder), editable=True, place=display_path(folder))
    found.packages.append(entry)


def _read_file(path: Path, project: Project, found: Found, cuda: str) -> None:
    """`project` is the folder that the file belongs to."""
    kind = format_of(path)
    if kind is Format.PYPROJECT:
        _add_pyproject(path, project, found, cuda)
    elif kind is Format.PIXI:
        read_pixi(read_toml(path), found)
    elif kind is Format.LOCK:
        _add_lock(path, project, found, cuda)
    elif kind is Format.SETUP:
        _add_setup_files(path, project, found)
    elif kind is Format.COG:
        read_cog(path, found)
    elif kind is Format.CONDA:
        read_environment(path, found)
    elif kind is Format.CONDA_LIST:
        read_conda_list(path, found)
    elif kind is Format.DOCKERFILE:
        read_dockerfile(path, found)
    else:
        _add_requirements(path, found)


def _add_pyproject(path: Path, project: Project, found: Found, cuda: str) -> None:
    pixi = project.pixi
    if project.lists_dependencies or (project.has_project_table and not pixi.values):
        read_as_project(project, found, cuda)
    elif not pixi.values:
        _add_setup_files(path, project, found)
    if pixi.values:
        read_pixi(pixi, found)
        # pixi's own entry for the project is what `project` does.
        found.packages = [entry for entry in found.packages if not (found.project and entry.local_path == path.parent)]


def _add_lock(path: Path, project: Project, found: Found, cuda: str) -> None:
    if (project.has_project_table or project.lists_dependencies) and project.lock_file == path:
        read_as_project(project, found, cuda)
    elif path.name == UV_LOCK and not project.toml.values:
        message = f"{display_path(path)} is read together with its pyproject.toml, which is not beside it"
        raise InputError(message, "put that there; or run `uv export -o pylock.toml` in the project, and name that")
    else:
        read_as_pins(path, found)


def _add_setup_files(path: Path, project: Project, found: Found) -> None:
    if not project.has_setup_files:
        raise InputError(f"{display_path(path)} describes no package, and lists no dependency", READABLE)
    if not project.can_be_built:
        fix = "add a setup.py that holds `import setuptools; setuptools.setup()`"
        raise InputError(f"{display_path(path)} has no setup.py or pyproject.toml beside it to be built with", fix)
    _add_own_package(project.folder, found)


def _add_requirements(path: Path, found: Found) -> None:
    file = read_requirements(Node(str(path), path, line=0), lenient=True)
    if not file.packages:
        raise InputError(f"{display_path(path)} lists no requirement", READABLE)
    if len(file.unreadable) > len(file.packages):
        first = file.unreadable[0]
        raise InputError("most lines, like this one, are not requirements", READABLE, first.place)
    found.add_file(file)
