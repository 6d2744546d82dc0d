"""Source trees as tar files whose bytes depend on the files' names and contents alone."""

import os
import shutil
import tarfile
import zipfile
from collections.abc import Mapping
from pathlib import Path

from envbuild.common.errors import InputError
from envbuild.common.local_files import Local

_1980 = 315532800 + 86400  # a wheel cannot hold an older time


def checkout_files(folder: Path, prefix: str = "") -> dict[str, Local]:
    """Everything that a git checkout holds. Its author committed all of it, so nothing is left out."""
    files = {}
    for path in sorted(folder.iterdir()):
        if path.name != ".git":
            files[prefix + path.name] = Local(path)
            if path.is_dir() and not path.is_symlink():
                files |= checkout_files(path, f"{prefix}{path.name}/")
    return files


def pack(files: Mapping[str, Local], archive: Path) -> None:
    with tarfile.open(archive, "w", format=tarfile.GNU_FORMAT) as tar:
        for name, local in files.items():
            add_to_tar(tar, f"source/{name}", local)


def add_to_tar(tar: tarfile.TarFile, name: str, local: Local) -> None:
    entry = tarfile.TarInfo(name)
    entry.mtime = _1980
    if local.is_link:
        entry.type, entry.linkname = tarfile.SYMTYPE, os.readlink(local.path)
        tar.addfile(entry)
    elif local.path.is_dir():
        entry.type, entry.mode = tarfile.DIRTYPE, 0o755
        tar.addfile(entry)
    else:
        entry.size, entry.mode = local.path.stat().st_size, local.mode
        with local.path.open("rb") as stream:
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
