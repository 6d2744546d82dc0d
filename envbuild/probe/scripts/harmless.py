"""The calls that are really made while the user's code is read. None of them writes a file or does any of its work."""

from __future__ import annotations

import os
import re
import sys
from pathlib import PurePath
from types import ModuleType
from typing import Any

_BUILTINS = (str, int, float, bool, tuple, list, sorted, reversed, hasattr, getattr)
# Functions and classes, as MODULE.NAME.
_ONLY_LOOK = re.compile(
    r"(posixpath|genericpath|platform)\.\w+|posix\.(getcwd|listdir|fspath)|os\.getenv|glob\.glob"
    r"|pathlib(\._local)?\.(Pure)?(Posix)?Path|pkgutil\.(iter_modules|extend_path)|importlib\.util\.find_spec"
    r"|importlib[._]metadata\.version|[\w.]*\.version\.(parse|\w*Version)|pkg_resources\.parse_version"
    # The way in which many libraries tell whether a package is installed. What they say of a GPU holds only here.
    r"|[\w.]+\.is_(?!\w*(cuda|gpu|nccl|bf16|tf32|flash))\w+_available"
)
_PATH_METHODS = (
    *("resolve", "absolute", "expanduser", "joinpath", "with_name", "with_suffix", "relative_to", "as_posix", "cwd"),
    *("exists", "is_file", "is_dir", "glob", "rglob", "iterdir"),
)
_FILE_TESTS = ("exists", "isfile", "isdir", "is_file", "is_dir")


def full_name(function: Any) -> str:
    """Such as os.getenv. It is "" for a method, and for an object that only acts as a function."""
    owner = getattr(function, "__self__", None)
    module, name = getattr(function, "__module__", None), getattr(function, "__name__", None)
    is_plain = owner is None or isinstance(owner, ModuleType)
    return f"{module}.{name}" if is_plain and isinstance(module, str) and isinstance(name, str) else ""


def only_looks(function: Any) -> bool:
    if any(function is builtin for builtin in _BUILTINS) or _ONLY_LOOK.fullmatch(full_name(function)):
        return True
    owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
    if isinstance(owner, PurePath) or (isinstance(owner, type) and issubclass(owner, PurePath)):
        return name in _PATH_METHODS
    return isinstance(owner, str) or (owner is os.environ and name == "get")


def is_file_test(function: Any) -> bool:
    return getattr(function, "__name__", "") in _FILE_TESTS


def changes_the_search_path(function: Any) -> bool:
    return getattr(function, "__self__", None) is sys.path or full_name(function) in ("site.addsitedir", "posix.chdir")


def prepares_imports(function: Any) -> bool:
    """Whether it changes what later imports do: a variable, a list such as __all__, or matplotlib's back end."""
    owner = getattr(function, "__self__", None)
    return owner is os.environ or isinstance(owner, list) or full_name(function) == "matplotlib.use"
