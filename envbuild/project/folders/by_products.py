"""What building or testing a package leaves in its folder. It must not change the image."""

import os
from fnmatch import fnmatch
from pathlib import Path

_ANYWHERE = ("*.egg-info", ".eggs", ".tox", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".DS_Store")
# People keep files of their own in these two folders as well, so only what the tools write there stays out.
_IN_BUILD_FOLDERS = {
    "build": ("lib", "lib.*-*", "temp.*-*", "bdist.*-*", "scripts-3.*", "__editable__.*"),
    "dist": ("*.whl", "*.tar.gz", "*.egg", ".gitignore"),
}
# CMake, Meson and Ninja write one of these into the folder that they build in.
_BUILD_TREE_MARKS = ("CMakeCache.txt", "meson-private", ".ninja_log")


def is_in_build_folder(name: str) -> bool:
    return name.partition("/")[0] in _IN_BUILD_FOLDERS


def is_by_product(path: Path, name: str) -> bool:
    """Whether a tool made this. `name` is its path below the package's folder."""
    if any(fnmatch(path.name, pattern) for pattern in _ANYWHERE):
        return True
    top, _, rest = name.partition("/")
    if top not in _IN_BUILD_FOLDERS or "/" in rest:
        return False
    if any(os.path.exists(path / mark) for mark in _BUILD_TREE_MARKS):
        return True
    if not rest:
        return path.is_dir() and not os.listdir(path)
    is_python_package = path.with_name("__init__.py").exists()
    return not is_python_package and any(fnmatch(rest, pattern) for pattern in _IN_BUILD_FOLDERS[top])
