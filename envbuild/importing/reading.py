"""Reads a file by its format, or finds the files of a folder and reads those."""

from pathlib import Path

from envbuild.common.errors import InputError
from envbuild.common.files import display_path, read_text
from envbuild.common.platform import Platform
from envbuild.common.tomltext import read_toml
from envbuild.common.yamltext import Node
from envbuild.importing.cog import read_cog
from envbuild.importing.conda import read_conda_list, read_environment
from envbuild.importing.dockerfile import read_dockerfile
from envbuild.importing.formats import READABLE, Format, format_of
from envbuild.importing.found import Found
from envbuild.importing.pixi import read_pixi
from envbuild.importing.projects import read_as_pins, read_as_project
from envbuild.project.locks import UV_LOCK
from envbuild.project.project import Project
from envbuild.project.pyproject import PYPROJECT
from envbuild.project.requirements.model import Requirement
from envbuild.project.requirements.requirements_file import read_requirements

# What a folder is searched for. The files that say the most come first.
_USUAL_FILES = (
    *(PYPROJECT, "pixi.toml", "cog.yaml", "environment.y*ml", "env.y*ml", "conda.y*ml", "requirements.txt"),
    *("pylock.toml", "poetry.lock", "pdm.lock", "environment*.y*ml", "conda*env*.y*ml", "requirements.in"),
    *("setup.py", "setup.cfg", "requirements*.txt", "requirements/*.txt", "Dockerfile", "docker/Dockerfile"),
)


def read_source(path: Path, cuda: str, platform: Platform) -> Found:
    """`cuda` is what the user asked for, if anything. It may choose among a project's extras."""
    found = Found(platform=platform)
    if not path.exists():
        raise InputError(f"cannot read {display_path(path)}: there is no such file or folder", "check the path")
    project = Project(path if path.is_dir() else path.parent)
    if project.python_version:
        found.hint("python", project.python_version, display_path(project.folder / ".python-version"))
    if path.is_dir():
        _read_folder(project, found, cuda)
    else:
        _read_file(path, project, found, cuda)
    return found


def _read_folder(project: Project, found: Found, cuda: str) -> None:
    folder = project.folder
    candidates = [sorted(folder.glob(pattern)) for pattern in _USUAL_FILES]
    by_pattern = [[path for path in paths if _says_something(path, project)] for paths in candidates]
    best = next((paths for paths in by_pattern if paths), [])
    if not best:
        raise InputError(f"{display_path(folder)} has no file that says what it needs", READABLE)
    if len(best) > 1:
        names = ", ".join(display_path(path) for path in best)
        raise InputError(f"{display_path(folder)} has several files that may be meant: {names}", "name one of them")
    found.notes.append(f"reading {display_path(best[0])}")
    _read_file(best[0], project, found, cuda)
    if project.is_package and not found.project and all(entry.local_path != folder for entry in found.packages):
        _add_own_package(folder, found)
    text = _text_of(best[0], project)
    used = ("setup.py", "setup.cfg", PYPROJECT, *(path.name for path in (found.project.files if found.project else ())))
    others = [path for paths in by_pattern for path in paths if path.name not in (*used, best[0].name)]
    if unread := [display_path(path) for path in dict.fromkeys(others) if path.name not in text]:
        found.notes.append(f"not read (name one after --from to start from it): {', '.join(unread)}")


def _text_of(path: Path, project: Project) -> str:
    """A file that is named in this text counts as read. A lock names no such file."""
    if path.name == PYPROJECT:
        return project.pyproject_text
    return "" if path.suffix == ".lock" else read_text(path)


def _says_something(path: Path, project: Project) -> bool:
    if path.name == PYPROJECT:
        return project.lists_dependencies or bool(project.pixi.values)
    if path.name in ("setup.py", "setup.cfg"):
        return project.has_setup_files
    if path.is_file() and path.suffix in (".yml", ".yaml") and path.name != "cog.yaml":
        return "dependencies" in read_text(path).lower()  # a profile may have such a name too
    return path.is_file() and path.stat().st_size > 0


def _add_own_package(folder: Path, found: Found) -> None:
    found.packages.append(Requirement("", location=str(folder), editable=True, place=display_path(folder)))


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
