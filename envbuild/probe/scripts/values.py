"""What the names of the user's code stand for, while that code is read and not run."""

from __future__ import annotations

import ast
import builtins
from typing import Any, NamedTuple, NoReturn


class CannotTell(Exception):
    """Real code has used something that only running the user's code would give."""


class _Unknown:
    def _refuse(self, *arguments: object, **options: object) -> NoReturn:
        raise CannotTell("a package uses the project's own code while it is imported")

    __call__ = __iter__ = __bool__ = __getitem__ = __mro_entries__ = __str__ = _refuse

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__"):  # Python and `inspect` ask every object for these
            raise AttributeError(name)
        self._refuse()


UNKNOWN: Any = _Unknown()
# In a module's namespace: it may have names that reading it does not show.
HAS_HIDDEN_NAMES = "__envbuild_has_hidden_names__"


class Scope:
    """The names of a module, a class or one call of a function. `outer` is where other names are looked up."""

    def __init__(self, names: dict[str, Any], path: str, outer: Scope | None = None) -> None:
        self.names = names
        self.path = path
        self.outer = outer
        self.module: dict[str, Any] = outer.module if outer else names
        self.result: Any = UNKNOWN  # what a function returns

    def inner(self) -> Scope:
        return Scope({}, self.path, self)

    def get(self, name: str) -> Any:
        if name in self.names:
            return self.names[name]
        return self.outer.get(name) if self.outer else getattr(builtins, name, UNKNOWN)

    def set(self, name: str, value: Any) -> None:
        # Python itself reads a module's __path__, __getattr__ and so on, and would trip over a stand-in.
        is_read_by_python = self.outer is None and name.startswith("__") and name.endswith("__")
        if is_read_by_python and (value is UNKNOWN or isinstance(value, OwnFunction)):
            self.names[HAS_HIDDEN_NAMES] = True
        else:
            self.names[name] = value


class OwnFunction(NamedTuple):
    """A function of the user's. `defaults` has the values of its parameters' defaults, by name."""

    node: ast.FunctionDef
    scope: Scope
    defaults: dict[str, Any]

    def __call__(self, *arguments: object, **options: object) -> Any:
        return UNKNOWN()


def is_known(value: Any) -> bool:
    if isinstance(value, dict):
        return all(item is not UNKNOWN for item in value.values())
    if isinstance(value, (list, tuple)):
        return all(item is not UNKNOWN for item in value)
    return value is not UNKNOWN
