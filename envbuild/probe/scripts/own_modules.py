"""Tells the user's own modules from installed ones, and keeps Python from executing them."""

from __future__ import annotations

import os
import sys
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec, SourceFileLoader
from types import ModuleType
from typing import Any, Callable


class _ReadingLoader(SourceFileLoader):
    def __init__(self, name: str, path: str, read: Callable[[ModuleType, str], None]) -> None:
        super().__init__(name, path)
        self.read = read

    def exec_module(self, module: ModuleType) -> None:
        self.read(module, self.path)


class OwnModules:
    """A finder for sys.meta_path. Python finds each module as ever, but one of the user's is given to `read`.

    `copies` are the user's folders here. The `originals` may also hold whole data sets, so those are never searched.
    """

    def __init__(self, copies: list[str], originals: list[str], read: Callable[[ModuleType, str], None]) -> None:
        self.copies = [os.path.realpath(folder) for folder in copies]
        self.roots = [*self.copies, *map(os.path.realpath, originals)]
        self.read = read
        self._folders: list[str] | None = None

    def holds(self, path: str) -> bool:
        real = os.path.realpath(path)
        return any(f"{real}/".startswith(f"{root}/") for root in self.roots)

    def is_own(self, module: ModuleType | None) -> bool:
        names = vars(module) if isinstance(module, ModuleType) else {}
        places = [names["__file__"]] if names.get("__file__") else names.get("__path__", ())
        return any(map(self.holds, places))

    def shown(self, path: str) -> str:
        """A file as the user knows it: by its path below their folder."""
        real = os.path.realpath(path)
        return next((os.path.relpath(real, root) for root in self.roots if real.startswith(f"{root}/")), path)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        for finder in sys.meta_path:
            spec = finder.find_spec(name, path, target) if finder is not self and hasattr(finder, "find_spec") else None
            if spec is None:
                continue
            if isinstance(spec.loader, SourceFileLoader) and spec.origin and self.holds(spec.origin):
                spec.loader = _ReadingLoader(name, spec.origin, self.read)
            elif path is None and self._is_only_data(spec):
                raise ModuleNotFoundError(f"No module named {name!r}", name=name)
            return spec
        return None

    def _is_only_data(self, spec: ModuleSpec) -> bool:
        """Python takes a folder of logs called wandb for that package, if it is missing, and fails only later."""
        folders = [] if spec.has_location else list(spec.submodule_search_locations or ())
        return bool(folders) and all(self.holds(folder) and not _holds_modules(folder) for folder in folders)

    def folder_with(self, module: str, *, anywhere: bool) -> str:
        """The user's folder that would have to be on sys.path for this module to be found, or "".

        Unless it may be `anywhere`, it must be a place that code is imported from: the top, src, lib, or a package's.
        """
        usual = [os.path.normpath(os.path.join(top, name)) for top in self.copies for name in (".", "src", "lib")]
        for folder in self._all_folders():
            if _has_module(folder, module) and (anywhere or folder in usual or _is_top_of_a_package(folder)):
                return folder
        return ""

    def has_file(self, name: str) -> bool:
        return any(os.path.exists(os.path.join(folder, name)) for folder in self._all_folders())

    def _all_folders(self) -> list[str]:
        """The highest come first."""
        if self._folders is None:
            found = [folder for top in self.copies for folder, _, _ in os.walk(top)]
            self._folders = sorted(found, key=lambda folder: (folder.count("/"), folder))
        return self._folders


def _is_top_of_a_package(folder: str) -> bool:
    return is_installable(folder) and not os.path.exists(os.path.join(folder, "__init__.py"))


def is_installable(folder: str) -> bool:
    return any(os.path.lexists(os.path.join(folder, name)) for name in ("setup.py", "pyproject.toml"))


def _has_module(folder: str, module: str) -> bool:
    stem = os.path.join(folder, *module.split("."))
    if os.path.isfile(f"{stem}.py") or os.path.isfile(f"{stem}/__init__.py"):
        return True
    return os.path.isdir(stem) and any(name.endswith(".py") for name in os.listdir(stem))


def _holds_modules(folder: str) -> bool:
    for _, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name.isidentifier()]
        if any(name.endswith((".py", *EXTENSION_SUFFIXES)) for name in files):
            return True
    return False
