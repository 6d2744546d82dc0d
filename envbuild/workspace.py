"""Locks between envbuild processes, and scratch folders that a killed process cannot leak."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from envbuild.progress import Progress


@contextmanager
def exclusive(cache_dir: Path, key: str, progress: Progress) -> Iterator[None]:
    lock = FileLock(cache_dir / "locks" / f"{key}.lock")
    while True:
        with suppress(Timeout):
            lock.acquire(timeout=0.5)
            break
        progress.check_cancelled()
    try:
        yield
    finally:
        lock.release()


@contextmanager
def scratch_folder(cache_dir: Path) -> Iterator[Path]:
    """On the store's disk, so that its files can be linked instead of copied."""
    parent = cache_dir / "scratch"
    parent.mkdir(parents=True, exist_ok=True)
    with FileLock(cache_dir / "locks" / "scratch.lock"):
        abandoned = [other for other in parent.iterdir() if not _in_use(other)]
        folder = Path(tempfile.mkdtemp(dir=parent))
        held = FileLock(folder / "held")
        held.acquire()
    try:
        for other in abandoned:
            shutil.rmtree(other, ignore_errors=True)
        (folder / folder.name).mkdir()  # BuildKit tells contexts apart by their folders' names
        yield folder / folder.name
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        held.release()


def _in_use(folder: Path) -> bool:
    try:
        with FileLock(folder / "held", timeout=0):
            return False
    except OSError:  # Timeout is one
        return True
