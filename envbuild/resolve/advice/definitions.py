"""Finds the release in which a package lost, or gained, what some code looks for. It reads wheels, and runs nothing."""

import ast
import re
import warnings
import zipfile
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from packaging.version import Version

from envbuild.resolve.wheels.releases import Release
from envbuild.resolve.wheels.selection import pin
from envbuild.sources.indexes import Sources

_LARGEST_WHEEL = 100_000_000  # ten or twenty are downloaded
_MOST_SERIES = 12
_LARGEST_MODULE = 5_000_000


@dataclass(frozen=True)
class Lacks:
    """What was looked for: a `module`, a `name` in that or in the class `owner`, or a way to call `owner`.

    That is with a `keyword`, or with this number of `positional` arguments.
    """

    module: str = ""
    name: str = ""
    owner: str = ""
    keyword: str = ""
    positional: str = ""

    @classmethod
    def of(cls, cause: Mapping[str, str]) -> "Lacks":
        return cls(*(cause.get(field) or "" for field in ("module", "name", "owner", "keyword", "positional")))

    def __str__(self) -> str:
        if self.keyword:
            return f"the argument {self.keyword}"
        if self.positional:
            return f"{self.positional} positional arguments for {self.owner}"
        return ".".join(part for part in (self.module, self.owner, self.name) if part)


@dataclass(frozen=True)
class Boundary:
    """Two releases in a row: one has the thing, and one lacks it."""

    having: Version
    lacking: Version


class NeverHad(Exception):
    """No release that was read has the thing, so the code is likely wrong."""


def find_boundary(
    name: str, installed: Version, releases: Sequence[Release], lacks: Lacks, sources: Sources
) -> Boundary | None:
    """The boundary nearest to the installed release, and rather before it. None if the wheels do not show it."""
    wheels = {release.version: release.wheel for release in releases if release.wheel}
    if not str(lacks) or installed not in wheels or (wheels[installed].size or 0) > _LARGEST_WHEEL:
        return None

    @cache
    def has(version: Version, in_its_place: bool) -> bool:
        wheel = sources.file_of(pin(name, str(version), wheels[version], sources))
        return _holds(wheel, lacks, in_its_place=in_its_place)

    # Code may move within a package and stay in reach. So its place counts only if it is still somewhere.
    is_still_somewhere = has(installed, False)
    if is_still_somewhere and has(installed, True):
        return None
    older = sorted((version for version in wheels if version <= installed), reverse=True)
    newer = sorted(version for version in wheels if version >= installed)
    for versions in (older, newer):
        if found := _first_having(versions, lambda version: has(version, is_still_somewhere)):
            return found
    if not (is_still_somewhere or lacks.positional) and wheels[installed].filename.endswith(
        "-any.whl"
    ):  # no binary can hide it
        raise NeverHad
    return None


def _first_having(versions: list[Version], has: Callable[[Version], bool]) -> Boundary | None:
    """The first version lacks it. The steps double until one has it, and a binary search does the rest.

    Those steps may leap over all the releases that had it, so some of each series are tried next.
    """
    doubling = [min(2**power - 1, len(versions) - 1) for power in range(1, len(versions).bit_length() + 1)]
    series = list({version.release[:2]: index for index, version in enumerate(versions)}.values())
    for tried in (*doubling, *series[:: len(series) // _MOST_SERIES + 1]):
        if tried and has(versions[tried]):
            lacking = max(index for index in (0, *doubling) if index < tried)
            first = bisect_left(versions, True, lacking + 1, tried, key=has)
            return Boundary(versions[first], versions[first - 1])
    return None


def _holds(wheel: Path, lacks: Lacks, *, in_its_place: bool) -> bool:
    with zipfile.ZipFile(wheel) as archive:
        module = lacks.module.replace(".", "/")
        as_a_file = f"{module}/{lacks.name}" if lacks.name else module
        if module and any(file.startswith((f"{as_a_file}/", f"{as_a_file}.")) for file in archive.namelist()):
            return True
        word = lacks.keyword or lacks.name or lacks.owner
        for file, source in _sources_with(word, archive) if word else ():
            is_its_module = file in (f"{module}.py", f"{module}/__init__.py")
            has_its_owner = lacks.owner and re.search(rf"(class|def) {lacks.owner}\b".encode(), source)
            tree = _parsed(source) if not in_its_place or is_its_module or has_its_owner else None
            scopes: list[ast.AST] = [tree] if tree else []
            if tree and in_its_place and lacks.owner:
                scopes = [node for node in ast.walk(tree) if _defined_by(node) == lacks.owner]
            if any(_provides(node, lacks, is_its_module=is_its_module) for scope in scopes for node in ast.walk(scope)):
                return True
    return False


def _sources_with(word: str, archive: zipfile.ZipFile) -> Iterator[tuple[str, bytes]]:
    for member in archive.infolist():
        if member.filename.endswith(".py") and member.file_size < _LARGEST_MODULE and "/tests/" not in member.filename:
            source = archive.read(member)
            if word.encode() in source:
                yield member.filename, source


def _parsed(source: bytes) -> ast.Module | None:
    """None for a file that is for another Python."""
    with suppress(SyntaxError, ValueError, RecursionError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ast.parse(source)
    return None


def _defined_by(node: ast.AST) -> str:
    return node.name if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef) else ""


def _provides(node: ast.AST, lacks: Lacks, *, is_its_module: bool) -> bool:
    match node:
        case ast.FunctionDef(name=name, args=args) if lacks.positional:
            takes_enough = args.vararg or len(args.posonlyargs + args.args) >= int(lacks.positional)
            return name == lacks.owner and bool(takes_enough)
        case ast.arg(arg=name) | ast.AnnAssign(target=ast.Name(id=name)) if lacks.keyword:  # or a dataclass's field
            return name == lacks.keyword
        case ast.Name(id=name, ctx=ast.Store()) | ast.Attribute(attr=name, ctx=ast.Store()):
            return name == lacks.name
        case ast.alias():
            return (node.asname or node.name) == lacks.name
        case ast.Constant(value=str(text)):  # a module that imports lazily lists its names as text
            return is_its_module and text == lacks.name
    return bool(lacks.name) and _defined_by(node) == lacks.name
