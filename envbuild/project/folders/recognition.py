"""A quick look at what a file or a folder is."""

import os
from pathlib import Path

SOURCE_SUFFIXES = (".py", ".pyx", ".c", ".cc", ".cpp", ".cxx", ".cu", ".cuh", ".h", ".hpp")
_HEAD_BYTES = 4096
_FOLDERS_SEARCHED_FOR_CODE = 50


def head_of(path: Path, size: int = _HEAD_BYTES) -> bytes:
    """The first bytes of a file. Empty for anything but a file that can be read."""
    if not os.path.isfile(path):
        return b""
    try:
        with path.open("rb") as stream:
            return stream.read(min(size, os.fstat(stream.fileno()).st_size))  # a read first takes all that it may need
    except OSError:
        return b""


def is_virtual_environment(folder: Path) -> bool:
    return folder.name == ".venv" or any(os.path.exists(folder / mark) for mark in ("pyvenv.cfg", "conda-meta"))


def holds_code(folder: Path) -> bool:
    """Whether a folder is source code rather than data, judged by the first entries of its top levels."""
    for count, (_, _, names) in enumerate(os.walk(folder)):
        if any(name.endswith(SOURCE_SUFFIXES) for name in names):
            return True
        if count >= _FOLDERS_SEARCHED_FOR_CODE:
            break
    return False
