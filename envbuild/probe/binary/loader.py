"""Where the dynamic loader would find a library, worked out without loading anything."""

from __future__ import annotations

import os
import re
import shutil
import sys
from collections import defaultdict
from typing import Iterable, Mapping

from ..processes import listing_of
from .elf import read_library

_SHARED_LIBRARY = re.compile(r"\.so(\.\d[\d.]*)?$")
_DEFAULT_FOLDERS = ["/lib64", "/usr/lib64", "/lib", "/usr/lib"]


def is_library(file: str) -> bool:
    return ".so" in file and bool(_SHARED_LIBRARY.search(file))


def search_path() -> list[str]:
    return [folder for folder in os.environ.get("LD_LIBRARY_PATH", "").split(":") if folder]


def own_folders(path: str) -> list[str]:
    """The folders that a binary itself names for its libraries."""
    origin = os.path.dirname(path)
    return [folder.replace("${ORIGIN}", origin).replace("$ORIGIN", origin) for folder in read_library(path).own_path]


class Loader:
    """`by_package` has the paths of each installed package's libraries."""

    def __init__(self, by_package: Mapping[str, list[str]]) -> None:
        self.folders = [*own_folders(os.path.realpath(sys.executable)), *search_path(), *_DEFAULT_FOLDERS]
        self.cached = _cached_libraries()
        self.in_packages: dict[str, list[str]] = defaultdict(list)
        # Old torch renames its files, but a library that is loaded also answers to the name inside it.
        self.renamed_by_torch: set[str] = set()
        for package, paths in by_package.items():
            for path in paths:
                name = os.path.basename(path)
                self.in_packages[name].append(path)
                soname = read_library(path).soname if package == "torch" else ""
                if soname and soname != name:
                    self.in_packages[soname].append(path)
                    self.renamed_by_torch.add(soname)

    def by_name(self, name: str, first: Iterable[str] = ()) -> list[str]:
        """The files that the loader has for this name, if it looks in the folders `first` too."""
        paths = [os.path.join(folder, name) for folder in (*first, *self.folders)] + self.cached.get(name, [])
        return [os.path.normpath(path) for path in paths if os.path.isfile(path)]

    def anywhere(self, name: str, first: Iterable[str] = ()) -> list[str]:
        """The same, and also the files in any package, since packages load those by their paths beforehand."""
        return self.by_name(name, first) + self.in_packages.get(name, [])

    def names(self) -> set[str]:
        """The names of the libraries in the loader's cache, on LD_LIBRARY_PATH and in packages."""
        on_path = [name for folder in search_path() if os.access(folder, os.R_OK) for name in _names_in(folder)]
        return {*self.cached, *self.in_packages, *on_path}


def _names_in(folder: str) -> list[str]:
    return os.listdir(folder) if os.path.isdir(folder) else []


def _cached_libraries() -> dict[str, list[str]]:
    """The paths in /etc/ld.so.cache, by name."""
    ldconfig = shutil.which("ldconfig", path="/sbin:/usr/sbin:/usr/bin")
    cached: dict[str, list[str]] = defaultdict(list)
    if ldconfig:
        listing = listing_of([ldconfig, "-p"])
        for name, path in re.findall(r"^\s+(\S+) \(.*\) => (.+)$", listing, re.MULTILINE):
            cached[name].append(path)
    return cached
