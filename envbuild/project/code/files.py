"""Finds the code in a folder, without reading through its data."""

import os
from collections import defaultdict, deque
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from envbuild.project.code.source_file import SourceFile, read_source_file
from envbuild.project.folders.recognition import is_virtual_environment

_SUFFIXES = (".py", ".pyx", ".sh", ".ipynb")
_NEVER_CODE = ("__pycache__", "node_modules", "site-packages")
# A folder counts as data after this many entries with no code, or with this many levels above it that have none.
_ENTRIES_WITHOUT_CODE = 500
_LEVELS_WITHOUT_CODE = 3
_FOLDERS_WITHOUT_CODE = 5_000


class CodeFiles:
    """The code below a folder. It is listed, and each file is parsed, when a question first needs it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._sources: dict[Path, SourceFile] = {}

    def source(self, path: Path) -> SourceFile:
        if path not in self._sources:
            self._sources[path] = read_source_file(path)
        return self._sources[path]

    @cached_property
    def paths(self) -> list[Path]:
        """Modules, shell scripts and notebooks, those nearest the top first. No link to a folder is followed."""
        found: list[Path] = []
        waiting = deque([(self.folder, 0)])
        bare_folders = 0
        while waiting and bare_folders < _FOLDERS_WITHOUT_CODE:
            folder, bare_levels = waiting.popleft()
            files, folders = _entries(folder, is_top=folder == self.folder)
            found += files
            if files:
                waiting += [(child, 0) for child in folders]
                continue
            bare_folders += 1
            if bare_levels < _LEVELS_WITHOUT_CODE:
                waiting += [(child, bare_levels + 1) for child in folders]
        return found

    def named(self, name: str) -> list[Path]:
        """The files of this name, such as train.py, or the folders of this name that have code below them."""
        return list(self._by_name.get(name, ()))

    @cached_property
    def _by_name(self) -> dict[str, dict[Path, None]]:
        by_name: dict[str, dict[Path, None]] = defaultdict(dict)
        for path in self.paths:
            while path != self.folder and path not in by_name[path.name]:
                by_name[path.name][path] = None
                path = path.parent
        return by_name


def _entries(folder: Path, *, is_top: bool) -> tuple[list[Path], list[Path]]:
    """The files of code in a folder, and its subfolders. A folder of data has neither."""
    files: list[Path] = []
    folders: list[Path] = []
    is_code = is_top or os.path.exists(folder / "__init__.py")
    with suppress(OSError), os.scandir(folder) as entries:
        for count, entry in enumerate(entries):
            if count >= _ENTRIES_WITHOUT_CODE and not (files or is_code):
                return [], []
            if entry.name.startswith(".") or entry.name in _NEVER_CODE:
                continue
            if entry.is_dir(follow_symlinks=False):
                folders.append(Path(entry.path))
            elif entry.name.endswith(_SUFFIXES) and os.path.isfile(entry.path):
                files.append(Path(entry.path))
    return sorted(files), sorted(child for child in folders if not is_virtual_environment(child))
