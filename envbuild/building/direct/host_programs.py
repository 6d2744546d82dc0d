"""The programs that a source build on the host may start, besides those of the image's own environment."""

import os
import shlex
import shutil
from pathlib import Path

# What every Debian and Ubuntu base has too. Any other program of this host would shape the wheel unseen.
_IN_EVERY_BASE = (
    *("sh", "bash", "env", "test", "[", "true", "false", "echo", "printf", "expr", "seq", "sleep", "date", "which"),
    *("cat", "cp", "mv", "rm", "ln", "ls", "mkdir", "rmdir", "mktemp", "touch", "chmod", "install", "stat", "tee"),
    *("basename", "dirname", "pwd", "readlink", "realpath", "uname", "nproc", "id", "getconf", "ldd"),
    *("head", "tail", "cut", "tr", "sort", "uniq", "wc", "base64", "md5sum", "sha1sum", "sha256sum", "cmp", "diff"),
    *("sed", "awk", "grep", "egrep", "find", "xargs", "tar", "gzip", "gunzip"),
)
_COMPILERS = ("gcc", "g++", "cc", "c++")
_MARK = ".compiler-was-wanted"


def write_programs(folder: Path) -> None:
    """Fill a new folder for PATH. Its compilers only fail, and leave a mark if they were given something to compile."""
    folder.mkdir()
    for name in _IN_EVERY_BASE:
        if path := shutil.which(name, path=os.defpath):
            (folder / name).symlink_to(path)
    mark = shlex.quote(str(folder / _MARK))
    for name in _COMPILERS:
        (folder / name).write_text(f'#!/bin/sh\ncase " $* " in *" -c "* | *" -o "*) : >{mark} ;; esac\nexit 1\n')
        (folder / name).chmod(0o755)


def has_tried_to_compile(folder: Path) -> bool:
    return (folder / _MARK).exists()
