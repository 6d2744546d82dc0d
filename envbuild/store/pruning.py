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
from envbuild.store.workspace import is_marked, lock_path, remove_abandoned_scratch

_HASH = "[0-9a-f]{64}"
_TOOL_CACHES = ("uv", "conda")
_DAY = 86400


@dataclass(frozen=True)
class Pruned:
    """`left` is what lies in the store's folders, but cannot be shown to be envbuild's."""

    freed: int
    left: tuple[Path, ...]


def size_of(folder: Path) -> int:
    paths = (Path(parent, name) for parent, _, names in os.walk(folder) for name in names)
    total = 0
    for path in paths:
        with suppress(OSError):  # another process may have removed it
            total += path.lstat().st_size
    return total


def store_size(cache_dir: Path) -> int:
    return sum(size_of(cache_dir / name) for name in (*_PROOFS, *_TOOL_CACHES, "scratch", "reports"))


def _is_download(path: Path) -> bool:
    return sha256_of(path) == path.name


def _has_lock(path: Path) -> bool:
    """Every download takes a lock of its own name first, and lock files stay."""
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
}


def prune_files(cache_dir: Path, days: float) -> Pruned:
    """Remove what envbuild made and has not used for so many days. With 0 days, the tools' caches go too."""
    before, now = store_size(cache_dir), time.time()
    left = []
    for name, is_ours in _PROOFS.items():
        for path in sorted((cache_dir / name).glob("*")):
            if not os.path.lexists(path):  # a checksum, which went with its tool
                continue
            age = now - path.lstat().st_mtime
            is_file = path.is_file() and not path.is_symlink()
            if days and age < days * _DAY:
                continue
            if is_file and re.fullmatch(_HASH, path.name) and is_ours(path):
                path.unlink(missing_ok=True)
                if name == "tools":
                    path.with_suffix(".sha256").unlink(missing_ok=True)
            elif is_file and re.fullmatch(rf"\.{_HASH}(\.sha256)?\.[0-9a-f]{{8}}\.tmp", path.name):
                if age > _DAY:  # a younger one may still be being written
                    path.unlink(missing_ok=True)
            else:
                left.append(path)
    if days == 0:
        for name in _TOOL_CACHES:
            for path in sorted((cache_dir / name).glob("*")):
                if not is_marked(path):
                    left.append(path)
                elif os.access(path, os.W_OK):
                    shutil.rmtree(path, ignore_errors=True)
    remove_abandoned_scratch(cache_dir)
    return Pruned(before - store_size(cache_dir), tuple(left))
