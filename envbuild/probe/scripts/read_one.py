"""The process that reads one script. It writes each event as a line of JSON, since an import may crash it."""

from __future__ import annotations

import ast
import contextlib
import importlib.util
import json
import os
import sys
from types import ModuleType

from ..outcomes import Json
from .importer import Importer, Site
from .own_modules import OwnModules
from .reader import Reader
from .values import UNKNOWN

_MODULE_FLAG = "-m "
_DEEPEST_STACK = 10_000  # reading a module takes several times the frames that running it does


def serve(order_path: str, events_path: str) -> None:
    """Read the script that the order names, from the current folder. It never returns."""
    with open(order_path) as stream:
        order = json.load(stream)
    sys.setrecursionlimit(_DEEPEST_STACK)
    with open(events_path, "w") as events:

        def tell(event: Json) -> None:
            print(json.dumps(event), file=events, flush=True)

        own = OwnModules(order["folders"], order["originals"], lambda module, path: reader.read(module, path))
        reader = Reader(Importer(own, tell, order["fatal"]))
        sys.meta_path.insert(0, own)
        _read_script(order["script"], reader)
        tell({"kind": "done"})
    os._exit(0)  # threads that a package started would keep the process alive


def _read_script(script: str, reader: Reader) -> None:
    """As `python SCRIPT` would start it."""
    if script.startswith(_MODULE_FLAG):
        folder, module = os.getcwd(), script[len(_MODULE_FLAG) :]
    else:
        folder, module = _as_module(os.path.realpath(script))
    sys.path.insert(0, folder)
    sys.argv[:] = [script]
    main = ModuleType("__main__")
    path = _file_of(module, main, reader.importer) if module else os.path.abspath(script)
    if path:
        main.__file__ = path
        sys.modules[main.__name__] = main
        reader.read(main, path)


def _as_module(path: str) -> tuple[str, str]:
    """The first folder of sys.path, and the name for `python -m` if the file can only be started so."""
    folder, name = os.path.split(path)
    nodes: list[ast.AST] = []
    with contextlib.suppress(SyntaxError, ValueError), open(path, "rb") as stream:  # the reader names those errors
        nodes = list(ast.parse(stream.read()).body)
    levels = [node.level for node in nodes if isinstance(node, ast.ImportFrom) and node.level]
    if not levels and (name != "__main__.py" or folder == os.getcwd()):
        return folder, ""
    parts = [os.path.splitext(name)[0]]
    # A package needs no __init__.py, so the dots of its imports also say how far up it goes.
    while len(parts) <= max(levels, default=1) or (os.path.isfile(f"{folder}/__init__.py") and folder != os.getcwd()):
        folder, parent = os.path.split(folder)
        parts.insert(0, parent)
    return folder, ".".join(parts)


def _file_of(name: str, main: ModuleType, importer: Importer) -> str:
    """Import the packages above the module, and return its file. It is "" if there is none to read."""
    site = Site(f"python -m {name}", 0, f"import {name}")
    package = name.rpartition(".")[0]
    if package and importer.module(package, site) is UNKNOWN:
        return ""
    spec = None
    with contextlib.suppress(ImportError):
        spec = importlib.util.find_spec(name)
    if spec is None:
        importer.module(name, site)  # which fails, and says why
        return ""
    if spec.submodule_search_locations is not None:
        return _file_of(f"{name}.__main__", main, importer)
    main.__package__, main.__spec__ = package, spec
    return spec.origin if spec.origin and spec.origin.endswith(".py") else ""
