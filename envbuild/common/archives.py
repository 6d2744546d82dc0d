"""Source trees as tar files whose bytes depend on the files' names and contents alone."""

import os
import tarfile
import zipfile
from collections.abc import Mapping
from pathlib import Path

from envbuild.common.errors import InputError
from envbuild.common.local_files import Local

# Every entry gets this time, 2 January 1980. A wheel cannot hold a time before 1980, in any time zone.
FIXED_TIME = 315_619_200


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
    """Write the files into a new tar archive, below one top folder named `source`."""
    with tarfile.open(archive, "w", format=tarfile.GNU_FORMAT) as tar:
        for name, local in files.items():
            add_to_tar(tar, f"source/{name}", local)


def add_to_tar(tar: tarfile.TarFile, name: str, local: Local) -> None:
    """Add one file, folder or link, with no owner and with a fixed time."""
    entry = tarfile.TarInfo(name)
    entry.mtime = FIXED_TIME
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
    """Extract a tar or zip archive into the folder, and return the project's root.

    The root is the archive's top folder, if it has just one. `name` is what an error calls the archive.
    """
    try:
        if tarfile.is_tarfile(archive):
            with tarfile.open(archive) as tar:
                _extract_tar(tar, folder)
        else:
            with zipfile.ZipFile(archive) as zipped:
                zipped.extractall(folder)
    except (tarfile.TarError, zipfile.BadZipFile, EOFError, KeyError) as error:  # KeyError: a hard link to nothing
        message = f"{name} is not a tar or zip archive, or is cut short"
        raise InputError(message, "check where the archive came from") from error
    entries = list(folder.iterdir())
    if len(entries) == 1 and entries[0].is_dir():
        return entries[0]
    return folder


def _extract_tar(tar: tarfile.TarFile, folder: Path) -> None:
    if hasattr(tarfile, "data_filter"):
        tar.extractall(folder, filter=_skip_unsafe_member)
        return
    # Debian 12's Python has no filters. Without links, only a member's name can lead outside the folder.
    for member in tar:
        if member.isfile() and not os.path.isabs(member.name) and ".." not in Path(member.name).parts:
            tar.extract(member, folder, set_attrs=False)
            (folder / member.name).chmod(member.mode & 0o755 | 0o600)


def _skip_unsafe_member(member: tarfile.TarInfo, folder: str) -> tarfile.TarInfo | None:
    """Apply tarfile's data filter, but skip what it refuses: real sdists hold stray links to their author's disk."""
    try:
        safe = tarfile.data_filter(member, folder)
    except tarfile.FilterError:
        return None
    return safe.replace(mtime=FIXED_TIME)
