"""Which installed package a file, a module or a definition belongs to."""

from __future__ import annotations

import ast
import contextlib
import os
import re
import sysconfig

from .installed import Distribution, with_dependencies

# Modules that a distribution once had and has dropped, so that no installed file leads to it.
_FORMER_OWNERS = {"distutils": "setuptools"}
_IMPORT = re.compile(r"^\s*(?:from|import)\s+([\w.]+)", re.MULTILINE)


class Owners:
    def __init__(self, installed: dict[str, Distribution]) -> None:
        self.installed = installed

    def of_file(self, path: str) -> Distribution | None:
        for package in self.installed.values():
            if path.startswith(package.site + os.sep) and path[len(package.site) + 1 :] in package.hashes():
                return package
        return None

    def is_the_users(self, path: str) -> bool:
        """Whether a traceback's file is of neither a package, nor Python, nor this probe."""
        probe = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
        elsewhere = ("<frozen", sysconfig.get_path("stdlib") + os.sep, probe + os.sep)
        return not path.startswith(elsewhere) and self.of_file(path) is None

    def of_module(self, module: str) -> Distribution | None:
        """The package that has this module, or else the nearest one above it."""
        parts = module.split(".")
        while parts:
            stem = "/".join(parts)
            for package in self.installed.values():
                if f"{stem}/__init__.py" in package.hashes() or f"{stem}.py" in package.hashes():
                    return package
            parts.pop()
        return self.installed.get(_FORMER_OWNERS.get(module.partition(".")[0], ""))

    def of_definition(self, name: str, user: str) -> Distribution | None:
        """The package that defines a class or function which the file `user` uses. None if that is not clear.

        An error such as a wrong keyword is raised in the caller, so the traceback has no file of that package.
        """
        definition = re.compile(rf"^\s*(class|def) {re.escape(name)}\b", re.MULTILINE)
        source = _source(user)
        if definition.search(source):
            return self.of_file(user)
        imported = {owner.name for owner in map(self.of_module, _IMPORT.findall(source)) if owner}
        for names in (imported, with_dependencies(imported, self.installed) - imported):
            packages = [self.installed[name] for name in sorted(names)]
            defining = [package for package in packages if _holds(package, definition)]
            if len(defining) > 1:  # many have a `load`
                defining = [package for package in defining if package in self._called_through(name, source)]
                return defining[0] if len(defining) == 1 else None
            if defining:
                return defining[0]
        return None

    def _called_through(self, name: str, source: str) -> list[Distribution | None]:
        """The packages from which this source takes the name: as in `from pkg import name`, or `pkg.name()`."""
        aliases = {alias: module for module, alias in re.findall(r"import ([\w.]+) as (\w+)", source)}
        modules = re.findall(rf"from ([\w.]+) import [^\n]*\b{name}\b", source)
        modules += [aliases.get(head, head) for head in re.findall(rf"\b(\w+)(?:\.\w+)*\.{name}\(", source)]
        return [self.of_module(module) for module in modules]


def imported_below(module: str, path: str) -> str:
    """The longer name that the file imports, as google.protobuf for google. Else the module itself."""
    name = re.escape(module)
    found = re.search(rf"^\s*(?:(?:from|import) ({name}\.[\w.]+)|from {name} import (\w+))", _source(path), re.M)
    return (found.group(1) or f"{module}.{found.group(2)}") if found else module


def called_with(keyword: str, path: str) -> str:
    """The name of the first thing that the file calls with this keyword, or ""."""
    with contextlib.suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(_source(path))):
            if isinstance(node, ast.Call) and any(given.arg == keyword for given in node.keywords):
                return str(getattr(node.func, "attr", None) or getattr(node.func, "id", ""))
    return ""


def _holds(package: Distribution, definition: re.Pattern[str]) -> bool:
    sources = (file for file in package.files() if file.endswith((".py", ".pyi")) and "/tests/" not in file)
    return any(definition.search(_source(package.path(file))) for file in sources)


def _source(path: str) -> str:
    if not os.path.isfile(path):
        return ""
    with open(path, encoding="utf-8", errors="replace") as stream:
        return stream.read()
