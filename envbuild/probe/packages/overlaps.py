"""Files that two packages both wrote, with different contents. The installer keeps one, and says nothing."""

from __future__ import annotations

import base64
import hashlib
import os
import re
from collections import defaultdict
from itertools import combinations
from typing import Iterable, NamedTuple

from ..binary.loader import is_library
from .installed import Distribution
from .modules import STRAY


class Overlap(NamedTuple):
    """`files` are relative to the folder that the two are installed in."""

    one: Distribution
    other: Distribution
    files: list[str]

    @property
    def code(self) -> list[str]:
        """Those of the files that Python may load. The rest are such as READMEs, tests and examples."""
        return [file for file in self.files if _is_code(file, self.one)]

    def lost_binaries(self, package: Distribution) -> list[str]:
        """The libraries that are now not this package's own."""
        binaries = filter(is_library, self.code)
        return [file for file in binaries if not _has_hash(package.path(file), package.hashes()[file])]


def find_overlaps(installed: Iterable[Distribution]) -> list[Overlap]:
    writers: dict[tuple[str, str], list[Distribution]] = defaultdict(list)
    for package in installed:
        for file, digest in package.hashes().items():
            if digest:  # bytecode has none
                writers[package.site, file].append(package)
    overlaps: dict[tuple[str, str], Overlap] = {}
    for (_, file), packages in writers.items():
        for one, other in combinations(packages, 2):
            if _differ(one.hashes()[file], other.hashes()[file]):
                overlaps.setdefault((one.name, other.name), Overlap(one, other, [])).files.append(file)
    return list(overlaps.values())


def _differ(one: str, other: str) -> bool:
    """Hashes are written as sha256=DIGEST. Those of two algorithms say nothing about each other."""
    return one != other and one.partition("=")[0] == other.partition("=")[0]


def _is_code(file: str, package: Distribution) -> bool:
    top = file.partition("/")[0]
    if not (file.endswith(".py") or is_library(file)) or STRAY.fullmatch(re.sub(r"\.py$", "", top)):
        return False
    if file == "__init__.py" or "/bin/" in file:
        return False
    return not (file.endswith("/__init__.py") and _only_declares_a_namespace(package.path(file)))


def _only_declares_a_namespace(path: str) -> bool:
    if not os.path.isfile(path):
        return False
    with open(path, encoding="utf-8", errors="replace") as stream:
        source = stream.read()
    is_empty = not re.search(r"^\s*[^#\s]", source, re.MULTILINE)
    return is_empty or "extend_path" in source or "declare_namespace" in source


def _has_hash(path: str, recorded: str) -> bool:
    algorithm, _, expected = recorded.partition("=")
    if not os.path.isfile(path):
        return False
    digest = hashlib.new(algorithm)
    with open(path, "rb") as stream:
        for block in iter(lambda: stream.read(1 << 20), b""):
            digest.update(block)
    return base64.urlsafe_b64encode(digest.digest()).decode().rstrip("=") == expected
