"""Follows a script's imports through the folder's own modules, to the modules that must come from elsewhere."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from envbuild.common.files import absolute, display_path, real_path
from envbuild.project.code.files import CodeFiles
from envbuild.project.code.source_file import Import, Need, PathChange
from envbuild.project.code.standard_library import is_standard
from envbuild.project.folders.recognition import is_unfetched_submodule


@dataclass(frozen=True)
class Use:
    """An import of a module from outside the folder. `module` is as long as it may be: `google.cloud.storage`."""

    module: str
    place: str
    instead_of: str = ""

    @property
    def top(self) -> str:
        return self.module.partition(".")[0]


@dataclass
class Reach:
    """What a script needs. `obstacles` keep it from starting, whatever is installed from an index.

    `python_path` has the folders that it imports from, and that Python does not search by itself.
    """

    files: list[Path] = field(default_factory=list)
    needed: list[Use] = field(default_factory=list)
    standard: list[Use] = field(default_factory=list)
    optional: list[Use] = field(default_factory=list)
    python_path: list[Path] = field(default_factory=list)
    obstacles: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Surroundings:
    """`installed` are the folders whose packages are installed, and `spare` those that could go on PYTHONPATH.

    `is_well_known` tells whether a module is some published package's.
    """

    code: CodeFiles
    is_well_known: Callable[[str], bool]
    installed: Sequence[Path] = ()
    spare: Sequence[Path] = ()


def reach_of(script: Path, surroundings: Surroundings, *, module: str = "") -> Reach:
    """What `python SCRIPT` imports; or `python -m MODULE` at the top, if the script is that module's file."""
    first_folder = surroundings.code.folder if module else script.parent
    added: list[Path] = []
    while True:
        walk = _Walk(surroundings, [first_folder, *added])
        walk.follow(script, module)
        if not walk.added:
            return walk.reach
        added += walk.added  # sys.path has grown, so earlier imports may be own ones


def module_file(folder: Path, module: str) -> Path | None:
    """The file that holds this module, if the folder has it."""
    path = folder.joinpath(*module.split("."))
    return next((file for file in (path / "__init__.py", Path(f"{path}.py")) if os.path.isfile(file)), None)


class _Walk:
    def __init__(self, surroundings: Surroundings, searched: list[Path]) -> None:
        self.surroundings = surroundings
        self.code = surroundings.code
        self.searched = [*searched, *surroundings.installed]
        self.added: list[Path] = []
        self.reach = Reach()
        self.seen: set[Path] = set()

    def follow(self, script: Path, module: str) -> None:
        self._add(script)
        if module:  # the packages above it are imported first
            self._import(Import(module, (), level=0, line=1, need=Need.SURE), script)
        for path in self.reach.files:  # it grows meanwhile
            source = self.code.source(path)
            if source.defect:
                self.reach.obstacles.append(f"{display_path(path)} {source.defect}")
            for change in source.path_changes:
                new = [
                    folder for folder in dict.fromkeys(self._folders_of(change, path)) if folder not in self.searched
                ]
                self.added += new
                self.searched += new
            if source.loads_by_name and path.name == "__init__.py":
                self._add_modules_in(path.parent)
            for statement in source.imports:
                self._import(statement, path)

    def _add(self, path: Path) -> None:
        if (identity := real_path(path)) not in self.seen:
            self.seen.add(identity)
            self.reach.files.append(path)

    def _add_modules_in(self, package: Path) -> None:
        for path in sorted(package.glob("*.py")):
            self._add(path)

    def _folders_of(self, change: PathChange, file: Path) -> Iterator[Path]:
        """The folders that an addition to sys.path may mean. Scripts are run from the top."""
        top = self.code.folder
        starts = [folder for folder in file.parents if folder.is_relative_to(top)] if change.from_file else [top]
        names = [os.path.basename(text.rstrip("/")) for text in change.texts]
        names = [name for name in names if name.strip(".")]
        if not names and (change.from_file or not any(".." in text for text in change.texts)):
            yield from starts
        for name in names:
            written = [absolute(text, top) for text in change.texts if text.endswith(name)]
            linked = [folder for folder in written if folder.is_relative_to(top)]
            yield from filter(os.path.isdir, [*linked, *self.code.named(name)])

    def _import(self, statement: Import, file: Path) -> None:
        place = f"{display_path(file)}:{statement.line}"
        if statement.level:
            folder: Path | None = file.parents[min(statement.level, len(file.parents)) - 1]
        elif is_standard(statement.module) and not module_file(self.searched[0], statement.module):
            if statement.need is Need.SURE and not statement.instead_of:
                self.reach.standard.append(Use(statement.module, place))
            return
        else:
            folder = self._folder_with(statement)
        if folder is None:
            self._outside(statement, place)
        elif statement.need is Need.SURE:
            self._enter(folder, statement, place)

    def _folder_with(self, statement: Import) -> Path | None:
        """The folder from which Python would take this module, if it is one of ours."""
        top = statement.module.partition(".")[0]
        for folder in self.searched:
            if module_file(folder, top):
                return folder
        # A folder with no __init__.py gives way to an installed package: wandb/ and datasets/ often hold only results.
        is_contested = self.surroundings.is_well_known(statement.module)
        inner = [f"{statement.module}.{name}" for name in statement.names]
        inner += [statement.module] if top != statement.module else []
        folders = [*self.searched, *self.surroundings.spare]
        fitting = [folder for folder in folders if any(module_file(folder, module) for module in inner)]
        if not is_contested:
            fitting += [folder for folder in folders if module_file(folder, top) or _has_files(folder / top)]
        if fitting and fitting[0] not in (*self.searched, *self.reach.python_path) and statement.need is Need.SURE:
            self.reach.python_path.append(fitting[0])
        return fitting[0] if fitting else None

    def _enter(self, folder: Path, statement: Import, place: str) -> None:
        """Add the files that an import of one of the folder's modules runs."""
        path = folder
        for part in filter(None, statement.module.split(".")):
            if file := module_file(path, part):
                self._add(file)
                if file.name != "__init__.py":
                    return
            elif not os.path.isdir(path / part):
                if not self._is_built(path, part):
                    module = "." * statement.level + statement.module
                    self.reach.obstacles.append(f"{place} imports {module}, which is missing or must be built first")
                return
            path /= part
        names = statement.names
        if names == ("*",):
            names = self._exported(path)
        for name in names:
            if file := module_file(path, name):
                self._add(file)

    def _exported(self, package: Path) -> tuple[str, ...]:
        source = self.code.source(package / "__init__.py")
        if source.computes_exports:
            self._add_modules_in(package)
        return source.exports

    def _is_built(self, package: Path, name: str) -> bool:
        """Whether a module that has no source file is compiled already, or may be made when its package is built."""
        return any(package.glob(f"{name}.*so")) or any(map(package.is_relative_to, self.surroundings.installed))

    def _outside(self, statement: Import, place: str) -> None:
        top = statement.module.partition(".")[0]
        modules = [f"{statement.module}.{name}" for name in statement.names if name != "*"] or [statement.module]
        uses = [Use(module, place, statement.instead_of) for module in modules]
        if statement.need is not Need.SURE:
            self.reach.optional += uses
        elif any(is_unfetched_submodule(folder / top) for folder in self._with_submodules()):
            self.reach.obstacles.append(f"{place} imports {top}, which needs `git submodule update --init --recursive`")
        else:
            self.reach.needed += uses

    def _with_submodules(self) -> list[Path]:
        return [*self.searched, self.code.folder] if (self.code.folder / ".gitmodules").is_file() else []


def _has_files(folder: Path) -> bool:
    try:
        with os.scandir(folder) as entries:
            return any(entries)
    except OSError:
        return False
