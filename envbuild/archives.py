"""Source trees as tar files whose bytes depend on the files' names and contents alone."""

import os
import shutil
import tarfile
import zipfile
from collections.abc import Iterator
from fnmatch import fnmatch
from pathlib import Path

from envbuild.errors import InputError

_1980 = 315532800 + 86400  # a wheel cannot hold an older time
_NEVER = (".git", "__pycache__")
_BY_PRODUCTS = ("*.egg-info", ".eggs", ".venv", ".tox", ".*_cache", "*.sif", ".DS_Store")


def walk(folder: Path, ignored: tuple[str, ...] = _NEVER, leave_out: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Everything below the folder, sorted, without following links."""
    for path in sorted(folder.iterdir()):
        if path in leave_out or any(fnmatch(path.name, pattern) for pattern in ignored):
            continue
        if path.is_symlink() or path.is_file():
            yield path
        elif path.is_dir():
            yield path
            yield from walk(path, ignored, leave_out)


def project_files(folder: Path, leave_out: frozenset[Path] = frozenset()) -> list[Path]:
    """A working copy without what building it leaves behind."""
    return list(walk(folder, _NEVER + _BY_PRODUCTS, leave_out | {folder / "build", folder / "dist"}))


def mode_of(path: Path) -> int:
    """The same for everyone, whatever their umask."""
    return 0o755 if path.is_dir() or path.stat().st_mode & 0o100 else 0o644


def pack(folder: Path, paths: list[Path], archive: Path) -> None:
    with tarfile.open(archive, "w", format=tarfile.GNU_FORMAT) as tar:
        for path in paths:
            entry = tarfile.TarInfo(f"source/{path.relative_to(folder).as_posix()}")
            entry.mtime = _1980
            if path.is_symlink():
                entry.type, entry.linkname = tarfile.SYMTYPE, os.readlink(path)
                tar.addfile(entry)
            elif path.is_dir():
                entry.type, entry.mode = tarfile.DIRTYPE, 0o755
                tar.addfile(entry)
            else:
                entry.size, entry.mode = path.stat().st_size, mode_of(path)
                with path.open("rb") as stream:
                    tar.addfile(entry, stream)


def unpack(archive: Path, folder: Path, name: str) -> Path:
    """Return the project's root: the archive's one top folder, if it has just one."""
    try:
        if tarfile.is_tarfile(archive):
            with tarfile.open(archive) as tar:
                for member in tar:
                    target = folder / member.name
                    content = tar.extractfile(member) if member.isfile() else None
                    if content and target.resolve().is_relative_to(folder.resolve()):
                        target.parent.mkdir(parents=True, exist_ok=True)
                        with target.open("wb") as copy:
                            shutil.copyfileobj(content, copy)
                        target.chmod(0o755 if member.mode & 0o100 else 0o644)
        else:
            with zipfile.ZipFile(archive) as zipped:
                zipped.extractall(folder)
    except (tarfile.TarError, zipfile.BadZipFile, EOFError) as error:
        raise InputError(f"{name} is not a tar or zip archive, or is cut short", "check where it came from") from error
    entries = list(folder.iterdir())
    return entries[0] if len(entries) == 1 and entries[0].is_dir() else folder
