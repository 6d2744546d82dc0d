"""The user's own folders for settings and for the store."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import platformdirs

from envbuild.common.errors import HostError


def user_config_dir() -> Path | None:
    """The folder of the user's settings file, if the user has a home."""
    return _user_folder(platformdirs.user_config_path)


def _user_folder(find: Callable[[str], Path]) -> Path | None:
    """envbuild's folder as platformdirs finds it. None for a user with no HOME and no passwd entry."""
    try:
        folder = find("envbuild")
    except RuntimeError:
        return None
    return folder if folder.is_absolute() else None


def default_cache_dir() -> Path:
    """The store's folder: in the user's cache, or in the temporary folder for a user with no home."""
    if folder := _user_folder(platformdirs.user_cache_path):
        return folder
    folder = Path(os.environ.get("TMPDIR") or "/tmp", f"envbuild-cache-{os.getuid()}")
    with suppress(OSError):  # commands that need no store go on, and the others say what is wrong
        folder.mkdir(mode=0o700)
    if os.path.lexists(folder) and folder.lstat().st_uid != os.getuid():
        raise HostError(f"you have no home folder, and {folder} is another user's", "set HOME or ENVBUILD_CACHE_DIR")
    return folder
