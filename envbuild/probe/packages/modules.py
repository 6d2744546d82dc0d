"""Which modules a distribution offers to its users."""

from __future__ import annotations

import os
import re
import sys

from .installed import Distribution, canonical

# Projects install these by mistake, from the top of their repositories.
STRAY = re.compile(
    r"(unit_?)?tests?|testing|test_\w+|\w+_tests?|conftest|docs?|examples?|samples?|demos?|benchmarks?|scripts?"
    r"|tools|setup|build|dist|noxfile|versioneer|notebooks|tutorials?|third_?party|ci|dev|bin|include|share"
)
_MODULE_FILE = re.compile(r"\w+(\.py|(\.[\w-]+)?\.so)")
_DEEPEST_NAMESPACE = 3  # as in google.cloud.storage


def top_level_modules(distribution: Distribution) -> list[str]:
    """Its public modules. In a namespace that several distributions share, they are those like google.protobuf."""
    files = [parts for parts in _importable_files(distribution) if parts[0].isidentifier() or len(parts) == 1]
    modules = _modules_among(files) or {line.strip() for line in distribution.lines_of("top_level.txt")} - {""}
    public = [module for module in modules if is_main(module, distribution) or not _is_stray(module)]
    return sorted(public or [module for module in modules if re.match(r"_(?!_)", module)])


def is_main(module: str, distribution: Distribution) -> bool:
    """Whether the module has the distribution's own name."""
    return canonical(module) == distribution.name


def _is_stray(module: str) -> bool:
    return any(part.startswith("_") or STRAY.fullmatch(part) for part in module.split("."))


def _importable_files(distribution: Distribution) -> list[list[str]]:
    """Each file that could be a module, as the parts of its path below sys.path."""
    # A .pth file may put one of the distribution's own folders on sys.path.
    inside = distribution.site + os.sep
    roots = [entry[len(inside) :].rstrip("/") + "/" for entry in sys.path if entry.startswith(inside)]
    files = []
    for file in distribution.files():
        root = next((root for root in roots if file.startswith(root)), "")
        parts = file[len(root) :].split("/")
        is_plain_library = re.fullmatch(r"lib[\w-]+\.so", parts[-1])
        if _MODULE_FILE.fullmatch(parts[-1]) and not is_plain_library:
            files.append(parts)
    return files


def _modules_among(files: list[list[str]]) -> set[str]:
    packages = {tuple(parts[:-1]) for parts in files if parts[-1].startswith("__init__.")}
    modules, namespaces = set(), set()
    for parts in files:
        folders = [tuple(parts[:depth]) for depth in range(1, min(len(parts), _DEEPEST_NAMESPACE + 1))]
        package = next((folder for folder in folders if folder in packages), None)
        if not folders:
            modules.add(parts[0].partition(".")[0])
        elif package is None:
            namespaces.add(parts[0])
        elif all(part.isidentifier() for part in package):
            modules.add(".".join(package))
    return modules or namespaces
