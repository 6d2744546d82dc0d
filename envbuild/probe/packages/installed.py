"""The installed distributions. Python 3.7 has no importlib.metadata."""

from __future__ import annotations

import csv
import glob
import os
import re
import sys
from typing import Iterable


def canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


class Distribution:
    """One installed package. `folder` holds its metadata, and `requires` has its Requires-Dist lines."""

    def __init__(self, name: str, version: str, folder: str, requires: list[str]) -> None:
        self.name = name
        self.version = version
        self.folder = folder
        self.requires = requires
        self._hashes: dict[str, str] | None = None

    def __str__(self) -> str:
        return f"{self.name} {self.version}"

    @property
    def site(self) -> str:
        """The folder that it is installed in."""
        return os.path.dirname(self.folder)

    def hashes(self) -> dict[str, str]:
        """Each file that it installed, by its path relative to `site`, with the hash that it had then, or ""."""
        if self._hashes is None:
            rows = csv.reader(self.lines_of("RECORD"))
            self._hashes = {row[0]: row[1] for row in rows if len(row) > 1}
        return self._hashes

    def files(self) -> list[str]:
        return list(self.hashes())

    def path(self, file: str) -> str:
        return os.path.normpath(os.path.join(self.site, file))

    def lines_of(self, metadata_file: str) -> list[str]:
        return _text(os.path.join(self.folder, metadata_file)).splitlines()

    def dependencies(self) -> set[str]:
        """The names of what it requires without any extra, on some platform."""
        return {required_name(line) for line in self.requires if not re.search(r"\bextra *==", line)}


def required_name(requirement: str) -> str:
    return canonical(re.split(r"[^\w.-]", requirement)[0])


def distributions() -> dict[str, Distribution]:
    """Each distribution by its canonical name. Of two with one name, the first on sys.path counts."""
    found: dict[str, Distribution] = {}
    for entry in sys.path:
        if entry.endswith("_vendor"):  # importing setuptools puts its private copies of other packages on sys.path
            continue
        for folder in sorted(glob.glob(os.path.join(glob.escape(entry), "*.*-info"))):
            distribution = read_distribution(folder) if os.path.isdir(folder) else None
            if distribution:
                found.setdefault(distribution.name, distribution)
    return found


def read_distribution(path: str) -> Distribution | None:
    """`path` is a .dist-info or an .egg-info, which may also be one file."""
    metadata = _text(os.path.join(path, "METADATA")) or _text(os.path.join(path, "PKG-INFO")) or _text(path)
    names, versions = _values(metadata, "Name"), _values(metadata, "Version")
    if not (names and versions):
        return None
    # The first of each counts, since its description may hold others.
    return Distribution(canonical(names[0]), versions[0], path, _values(metadata, "Requires-Dist"))


def with_dependencies(names: Iterable[str], installed: dict[str, Distribution]) -> set[str]:
    """Those of these packages that are installed, and all that they need."""
    found: set[str] = set()
    waiting = list(names)
    while waiting:
        name = waiting.pop()
        if name in installed and name not in found:
            found.add(name)
            waiting += installed[name].dependencies()
    return found


def _values(metadata: str, field: str) -> list[str]:
    return re.findall(rf"^{field}: *(\S.*?)\s*$", metadata, re.MULTILINE)


def _text(path: str) -> str:
    """A file's text, or "" if there is no such file. System packages leave out some of the metadata."""
    if not os.path.isfile(path):
        return ""
    with open(path, encoding="utf-8", errors="replace") as stream:
        return stream.read()
