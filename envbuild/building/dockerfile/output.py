"""Writes a build context into a user's folder, in place of what an earlier `render -o` wrote there."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from envbuild.building.build_files import BuildFiles, write_build_files
from envbuild.common.errors import InputError
from envbuild.common.files import display_path, write_text
from envbuild.project.folders.outputs import CONTEXT_MARK
from envbuild.store.downloads import Store

_DOWNLOADS = (".whl", ".conda", ".tar.bz2")


def require_context_folder(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or (any(folder.iterdir()) and _stamps_in(folder) is None)):
        raise InputError(f"{folder} is not empty, and envbuild did not write it", "name a new or empty folder")


def write_context(files: BuildFiles, folder: Path, store: Store) -> None:
    """Write the context. The mark lists each file with its size and time, so that the user's own are never lost."""
    folder.mkdir(parents=True, exist_ok=True)
    ours = _written_earlier(folder)
    tops = {name.partition("/")[0] for name in files}
    # Any other file below these would be overwritten, or would go into the image without being hashed.
    for name in _files_in(folder, tops):
        if name not in ours:
            raise InputError(
                f"{display_path(folder / name)} was added or edited since envbuild wrote this context",
                "move it out of the way, or name another folder",
            )
    for name in ours:
        (folder / name).unlink()
    for top in tops | {name.partition("/")[0] for name in ours}:
        _remove_empty_folders(folder / top)
    write_text(folder / CONTEXT_MARK, "{}")
    try:
        write_build_files(files, folder, store)
    finally:
        stamps = {name: _stamp(folder / name) for name in _files_in(folder, tops)}
        write_text(folder / CONTEXT_MARK, json.dumps(stamps, indent=1) + "\n")


def _stamp(path: Path) -> str:
    """A file's size and time. One that is linked from the store has the time of its last use, so only a size."""
    status = path.lstat()
    return str(status.st_size) if _is_download(path) else f"{status.st_size} {status.st_mtime_ns}"


def _is_download(path: Path) -> bool:
    return path.name.endswith(_DOWNLOADS) or path.parts[-3:-2] == ("sources",) or path.parent.name == "layers"


def _files_in(folder: Path, tops: set[str]) -> Iterator[str]:
    """Files and links, by their paths below the folder."""
    for top in sorted(tops):
        path = folder / top
        if path.is_dir() and not path.is_symlink():
            yield from (f"{top}/{name}" for name in _files_in(path, set(os.listdir(path))))
        elif os.path.lexists(path):
            yield top


def _written_earlier(folder: Path) -> set[str]:
    """The files that are as the mark lists them."""
    stamps = _stamps_in(folder) or {}
    tops = set(os.listdir(folder)) & {name.partition("/")[0] for name in stamps}
    return {name for name in _files_in(folder, tops) if stamps.get(name) == _stamp(folder / name)}


def _stamps_in(folder: Path) -> dict[str, str] | None:
    """What the folder's mark lists. None if it has no mark of ours."""
    try:
        stamps = json.loads((folder / CONTEXT_MARK).read_bytes())
    except (OSError, ValueError):
        return None
    return stamps if isinstance(stamps, dict) else None


def _remove_empty_folders(top: Path) -> None:
    if top.is_symlink():
        return
    for parent, _, _ in os.walk(top, topdown=False):
        with suppress(OSError):
            os.rmdir(parent)
