"""Finds where a repository's code starts, and what each of those places reaches."""

import re
from dataclasses import dataclass
from pathlib import Path

from envbuild.catalog import Catalog
from envbuild.common.files import display_path
from envbuild.importing.found import Found
from envbuild.importing.packages import SortedEntries
from envbuild.importing.readme.launchers import main_file
from envbuild.profile.own_code import MainModule
from envbuild.project.code.files import CodeFiles
from envbuild.project.code.reach import Reach, Surroundings, module_file, reach_of
from envbuild.project.project import Project

_USUAL_NAMES = ("train.py", "main.py")
_NO_ENTRY_SCRIPT = re.compile(r"(setup|conftest|hubconf|noxfile|versioneer|conf|__init__|test_.*|.*_tests?)\.py")
_SIDE_FOLDERS = re.compile(r"(unit)?tests?|testing|docs?|third[_-]?party|extern(al)?|build")
_MOST_SCRIPTS = 20


@dataclass(frozen=True)
class Start:
    """A place where code starts. It has no `script` if it is a package that gets installed, or a notebook."""

    label: str
    script: Path | MainModule | None
    reach: Reach


def find_starts(code: CodeFiles, entries: SortedEntries, found: Found, catalog: Catalog) -> list[Start]:
    """The most important one comes first."""
    top = code.folder
    local = [entry.local_path for entry in (*entries.packages, *entries.extensions) if entry.local_path]
    local += [entry.local_path for entry in (found.project.packages if found.project else ()) if entry.local_path]
    local += [top] if found.project and found.project.is_package else []
    surroundings = Surroundings(
        code,
        is_well_known=lambda module: catalog.provider_of(module) is not None,
        installed=[folder / below for folder in local for below in ("", "src", "python")],
        spare=[top, *found.python_path, top / "src"],
    )
    roots = _package_roots(code) if top in local else {}
    starts = [Start(name, None, reach_of(file, surroundings, module=name)) for name, file in roots.items()]
    scripts = [script for script in found.scripts if not _is_on_the_side(script, top)]
    scripts += [top / name for name in _USUAL_NAMES if (top / name).is_file() and top / name not in scripts]
    if not any(script in scripts for script in found.scripts):
        scripts += [path for path in _likely_scripts(code, is_a_package=bool(roots)) if path not in scripts]
    if scripts[_MOST_SCRIPTS:]:
        found.notes.append(f"not listed under `scripts`: {len(scripts) - _MOST_SCRIPTS} more, which come later")
    starts += [_start_of(script, surroundings) for script in scripts[:_MOST_SCRIPTS]]
    if not starts:
        files = [path for path in code.paths if path.suffix != ".sh" and not _is_on_the_side(path, top)]
        starts = [Start(display_path(path), None, reach_of(path, surroundings)) for path in files]
    return starts


def _start_of(script: Path | MainModule, surroundings: Surroundings) -> Start:
    top = surroundings.code.folder
    if isinstance(script, Path):
        return Start(display_path(script), script, reach_of(script, surroundings))
    file = main_file(script.name, top)
    assert file
    reach = reach_of(file, surroundings, module=script.name)
    return Start(f"-m {script.name}", script, reach)


def _package_roots(code: CodeFiles) -> dict[str, Path]:
    """The top module of the repository's own package, and those of its commands, each with its file."""
    project, folders = Project(code.folder), (code.folder, code.folder / "src")

    def files_of(modules: list[str]) -> dict[str, Path]:
        return {module: file for module in modules for folder in folders if (file := module_file(folder, module))}

    packages = [path.parent for path in code.paths if path.name == "__init__.py" and path.parent.parent in folders]
    names = [package.name for package in packages if not _SIDE_FOLDERS.fullmatch(package.name)]
    own = files_of([(project.name or code.folder.name.lower()).replace("-", "_")]) or files_of(names[:1])
    commands = project.toml.table("project", "scripts").values.values()
    return own | files_of([str(target).partition(":")[0].strip() for target in commands])


def _is_on_the_side(script: Path | MainModule, top: Path) -> bool:
    if isinstance(script, MainModule):
        return False
    return script.name == "setup.py" or any(map(_SIDE_FOLDERS.fullmatch, script.relative_to(top).parts[:-1]))


def _likely_scripts(code: CodeFiles, *, is_a_package: bool) -> list[Path]:
    """Those at the top that have a main part; or else those of the nearest folders that have any."""
    top = code.folder
    modules = [path for path in code.paths if path.suffix == ".py" and not _NO_ENTRY_SCRIPT.fullmatch(path.name)]
    for depth in (1, 2):
        level = [path for path in modules if len(path.relative_to(top).parts) == depth]
        level = [path for path in level if not _is_on_the_side(path, top)]
        if is_a_package:  # whose folders hold its modules, and its authors' tools
            level = [path for path in level if path.parent in (top, top / "src")]
        imported = {one.module for path in level for one in code.source(path).imports}
        unused = [path for path in level if path.stem not in imported]
        scripts = [path for path in unused if code.source(path).is_script or path.name in _USUAL_NAMES]
        if scripts:
            return sorted(scripts, key=lambda path: not re.search("train|main|run", path.stem))
    return []
