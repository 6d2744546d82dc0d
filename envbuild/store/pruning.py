"""`cache`: how much the store holds, and letting go of it. Reports are evidence, and are never pruned."""

import os
import re
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from envbuild.common.files import sha256_of
from envbuild.store import records
from envbuild.store.workspace import is_marked, lock_path, remove_abandoned_scratch

_NAMED_BY_HASH = re.compile(r"[0-9a-f]{64}")
# What a process leaves behind if it is killed while it writes such a file.
_UNFINISHED_WRITE = re.compile(r"\.[0-9a-f]{64}(\.sha256)?\.[0-9a-f]{8}\.tmp")
_TOOL_CACHES = ("uv", "conda")
_DAY = 86400


@dataclass(frozen=True)
class Pruned:
    """The bytes that were freed, and the paths that were left because they cannot be shown to be envbuild's."""

    freed: int
    left: tuple[Path, ...]


def size_of(folder: Path) -> int:
    """The bytes of all the files below a folder."""
    paths = (Path(parent, name) for parent, _, names in os.walk(folder) for name in names)
    total = 0
    for path in paths:
        with suppress(OSError):  # another process may have removed it
            total += path.lstat().st_size
    return total


def store_size(cache_dir: Path) -> int:
    """The bytes in the store's folders. Whatever else the cache folder holds does not count."""
    return sum(size_of(cache_dir / name) for name in (*_PROOFS, *_TOOL_CACHES, "scratch", "reports"))


def _is_download(path: Path) -> bool:
    return sha256_of(path) == path.name


def _has_lock(path: Path) -> bool:
    """Whether a download had this name. Every download takes a lock of its own name first, and lock files stay."""
    return lock_path(path.parent.parent, path.name).is_file()


def _is_tool(path: Path) -> bool:
    checksum = path.with_suffix(".sha256")
    return checksum.is_file() and checksum.read_bytes() == sha256_of(path).encode()


# How a file that is named by a hash shows that envbuild made it.
_PROOFS: dict[str, Callable[[Path], bool]] = {
    "files": _is_download,
    "partial": _has_lock,
    "hashes": _has_lock,
    "tools": _is_tool,
    "layers": _is_download,
    records.FOLDER: lambda path: records.read_body(path) is not None,
}


def prune_files(cache_dir: Path, days: float) -> Pruned:
    """Remove what envbuild made and has not used for so many days. With 0 days, the tools' caches go too."""
    size_before = store_size(cache_dir)
    left = []
    for name in _PROOFS:
        left += _prune_folder(cache_dir / name, days)
    if days == 0:
        for name in _TOOL_CACHES:
            left += _remove_tool_caches(cache_dir / name)
    remove_abandoned_scratch(cache_dir)
    return Pruned(freed=size_before - store_size(cache_dir), left=tuple(left))


def _prune_folder(folder: Path, days: float) -> list[Path]:
    """Remove envbuild's old files from one of the store's folders, and return the old entries that are not its own."""
    made_by_envbuild = _PROOFS[folder.name]
    foreign = []
    for path in sorted(folder.glob("*")):
        if not os.path.lexists(path):  # a checksum, which went with its tool
            continue
        age = time.time() - path.lstat().st_mtime
        if days and age < days * _DAY:
            continue
        if path.is_symlink() or not path.is_file():
            foreign.append(path)
        elif _NAMED_BY_HASH.fullmatch(path.name) and made_by_envbuild(path):
            path.unlink(missing_ok=True)
            if folder.name == "tools":
                path.with_suffix(".sha256").unlink(missing_ok=True)
        elif _UNFINISHED_WRITE.fullmatch(path.name):
            if age > _DAY:  # a younger one may still be being written
                path.unlink(missing_ok=True)
        else:
            foreign.append(path)
    return foreign


def _remove_tool_caches(folder: Path) -> list[Path]:
    """Remove the caches that envbuild made for a tool, and return the folder's other entries."""
    foreign = []
    for path in sorted(folder.glob("*")):
        if not is_marked(path):
            foreign.append(path)
        elif os.access(path, os.W_OK):  # in a shared store, it may be another user's
            shutil.rmtree(path, ignore_errors=True)
    return foreign
