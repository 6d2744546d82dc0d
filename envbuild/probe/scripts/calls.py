"""What a call, an attribute or an assignment in the user's code does while that code is read."""

from __future__ import annotations

import ast
import importlib
import importlib.util
import operator
import os
import sys
from types import ModuleType
from typing import Any

from . import harmless
from .expressions import Expressions, attempt
from .importer import Importer, Site
from .values import HAS_HIDDEN_NAMES, UNKNOWN, OwnFunction, Scope, is_known

# Calls that start the function which they are given, as fire.Fire(train) and mp.spawn(main) do.
_STARTERS = ("Fire", "run", "spawn", "launch")
# What the command line, or a real run, would fill in.
_SET_AT_RUN_TIME = ("sys.argv", "sys.stdin", "sys.stdout", "sys.stderr")


class Calls(Expressions):
    """`is_sure` is false while code is read that only some runs reach. A subclass reads the user's functions."""

    def __init__(self, importer: Importer) -> None:
        self.importer = importer
        self.is_sure = True

    def follow(self, function: OwnFunction, arguments: list[Any] | None, options: dict[str, Any]) -> Any:
        """Read a call of the user's function, and return its result. `arguments` is None if they are not known."""
        raise NotImplementedError

    def call(self, node: ast.Call, scope: Scope) -> Any:
        function = self.value(node.func, scope)
        arguments = [self.value(argument, scope) for argument in node.args]
        options = {keyword.arg or "": self.value(keyword.value, scope) for keyword in node.keywords}
        if isinstance(function, OwnFunction):
            is_unpacked = "" in options or any(isinstance(argument, ast.Starred) for argument in node.args)
            return self.follow(function, None if is_unpacked else arguments, options)
        called = getattr(node.func, "attr", None) or getattr(node.func, "id", "")
        if called in _STARTERS and arguments and isinstance(arguments[0], OwnFunction):
            self.follow(arguments[0], None, {})
        elif function is importlib.import_module or function is __import__:
            return self._import_by_name(function, arguments, options, Site(scope.path, node.lineno, ""))
        elif function is setattr and len(arguments) == 3:
            self._set_attribute(*arguments)
        elif function is not UNKNOWN:
            return self._call_installed(function, arguments, options)
        return UNKNOWN

    def _call_installed(self, function: Any, arguments: list[Any], options: dict[str, Any]) -> Any:
        if "key" in options:  # sorting would call that function, whatever it does
            return UNKNOWN
        if harmless.changes_the_search_path(function):
            # Even if only some runs make the change: those are the runs that need it.
            if attempt(function, *arguments, **options) is UNKNOWN:
                self.importer.path_is_unsure = True
        elif harmless.only_looks(function):
            result = attempt(function, *arguments, **options)
            # Data is not copied for this, so a file that is not here may be there in a real run.
            return UNKNOWN if result is False and harmless.is_file_test(function) else result
        elif harmless.prepares_imports(function) and self.is_sure:
            attempt(function, *arguments, **options)
        elif options.get("pythonpath") is True or harmless.full_name(function).endswith(".setup_root"):
            self.importer.path_is_unsure = True  # rootutils and its like put the project's top on sys.path
        return UNKNOWN

    def _import_by_name(self, function: Any, arguments: list[Any], options: dict[str, Any], site: Site) -> Any:
        name = arguments[0] if arguments else UNKNOWN
        if function is importlib.import_module:
            package = arguments[1] if len(arguments) > 1 else options.get("package")
            is_relative = isinstance(name, str) and name.startswith(".")
            name = attempt(importlib.util.resolve_name, name, package) if is_relative else name
        if not isinstance(name, str) or not self.is_sure:
            return UNKNOWN
        module = self.importer.module(name, site._replace(statement=f"import {name}"))
        return module if function is importlib.import_module else UNKNOWN

    def module_attribute(self, module: ModuleType, node: ast.Attribute, scope: Scope) -> Any:
        names = vars(module)
        name = f"{names.get('__name__')}.{node.attr}"
        if name in _SET_AT_RUN_TIME:
            return UNKNOWN
        if node.attr in names:
            return names[node.attr]
        is_installed = names.get("__file__") and sys.modules.get(names["__name__"]) is module
        if not (self.is_sure and is_installed) or self.importer.own.is_own(module):
            return UNKNOWN
        return self.importer.attribute(module, node.attr, Site(scope.path, node.lineno, name))

    def assign(self, target: ast.expr, value: Any, scope: Scope) -> None:
        if isinstance(target, ast.Name):
            scope.set(target.id, value)
        elif isinstance(target, (ast.Tuple, ast.List)):
            fits = isinstance(value, (tuple, list)) and len(value) == len(target.elts)
            for index, part in enumerate(target.elts):
                self.assign(part, value[index] if fits else UNKNOWN, scope)
        elif isinstance(target, ast.Starred):
            self.assign(target.value, UNKNOWN, scope)
        elif isinstance(target, ast.Attribute):
            self._set_attribute(self.value(target.value, scope), target.attr, value)
        elif isinstance(target, ast.Subscript):
            self._set_item(self.value(target.value, scope), self.value(target.slice, scope), value)

    def _set_attribute(self, owner: Any, name: Any, value: Any) -> None:
        if not isinstance(owner, ModuleType):
            return
        if not isinstance(name, str):
            vars(owner)[HAS_HIDDEN_NAMES] = True
        elif owner is sys and name == "path":
            self._set_item(sys.path, slice(None), value)
        elif self.importer.own.is_own(owner):
            Scope(vars(owner), "").set(name, value if self.is_sure else UNKNOWN)
        elif attempt(hasattr, owner, name) is False:
            # Old code puts back what a package has dropped, as in np.float = float. Any other is a setting.
            vars(owner)[name] = value

    def _set_item(self, owner: Any, key: Any, value: Any) -> None:
        if owner is sys.path:
            if attempt(operator.setitem, owner, key, value) is UNKNOWN:
                self.importer.path_is_unsure = True
        elif owner is os.environ and self.is_sure:
            attempt(operator.setitem, owner, key, value)
        elif owner is sys.modules and isinstance(key, str) and key not in sys.modules:
            sys.modules[key] = value if is_known(value) else _module_with_any_name(key)


def _module_with_any_name(name: str) -> ModuleType:
    module = ModuleType(name)
    vars(module).update({HAS_HIDDEN_NAMES: True, "__path__": []})
    return module
