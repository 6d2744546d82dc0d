"""What running commands use, so that `cache prune` takes nothing from under them.

A command lists those names in a file below `locks/`, which it keeps locked. So its claims end even if it is killed.
"""

import fcntl
import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from envbuild.common.errors import HostError
from envbuild.store.privacy import own_entry
from envbuild.store.workspace import lock_path, locked_file

_PREFIX = "claims-"
_TURN = "pruning"  # commands share this lock while they claim, and `prune` has it alone while it removes


class Claims:
    """The names of files, folders and images that must stay for as long as this object lives."""

    def __init__(self, cache_dir: Path) -> None:
        self._cache_dir = cache_dir
        self._names: set[str] = set()
        self._file: IO[bytes] | None = None
        self._adding = threading.Lock()

    def add(self, name: str) -> None:
        """Call it before looking whether the thing is there."""
        if name in self._names or not self._cache_dir.is_dir():
            return
        # A store that is full, or may only be read, still serves. Whatever writes to it explains the trouble.
        with self._adding, suppress(HostError, OSError), locked_file(self._cache_dir, _TURN, fcntl.LOCK_SH):
            if self._file is None:
                key = _PREFIX + os.urandom(8).hex()
                self._file = locked_file(self._cache_dir, key, fcntl.LOCK_EX)
                weakref.finalize(self, _release, lock_path(self._cache_dir, key), self._file)
            self._file.write(f"{name}\n".encode())
            self._names.add(name)

    def entry(self, folder: str, name: str) -> Path:
        """Claim a file in one of the store's folders. Return where this user has it, or will have it."""
        self.add(name)
        return own_entry(self._cache_dir / folder / name)


def mark_used(path: Path) -> None:
    """`cache prune` goes by last use. Another user's file, or one in a store that is read-only, keeps its date."""
    with suppress(OSError):
        os.utime(path)


@contextmanager
def claimed(cache_dir: Path) -> Iterator[set[str]]:
    """The names that running commands have claimed. They can claim no more until the block ends."""
    if not cache_dir.is_dir():
        yield set()
        return
    with locked_file(cache_dir, _TURN, fcntl.LOCK_EX):
        names: set[str] = set()
        for path in (cache_dir / "locks").glob(f"{_PREFIX}{'[0-9a-f]' * 16}.lock"):
            with suppress(FileNotFoundError, PermissionError), path.open("rb") as stream:
                try:
                    fcntl.flock(stream, fcntl.LOCK_SH | fcntl.LOCK_NB)
                except BlockingIOError:
                    names.update(stream.read().decode().splitlines())
                else:  # its command was killed
                    path.unlink()
        yield names


def _release(path: Path, stream: IO[bytes]) -> None:
    with suppress(OSError):
        path.unlink()
    stream.close()
