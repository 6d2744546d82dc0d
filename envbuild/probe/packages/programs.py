"""Programs that code starts and an image may lack: how errors name them, and where each comes from."""

from __future__ import annotations

import re
import shutil
from typing import Callable

from ..fixes import Fix, add, advice, set_key

# The system package of each program. Debian has a file of this name in that package.
_APT = {
    **{name: name for name in ("git", "git-lfs", "ffmpeg", "sox", "curl", "wget", "unzip", "zip", "make", "cmake")},
    **{name: name for name in ("rsync", "pandoc", "swig", "flac", "mecab", "festival", "pkg-config", "espeak-ng")},
    **dict.fromkeys(("ffprobe", "ffplay"), "ffmpeg"),
    **dict.fromkeys(("pdftoppm", "pdfinfo", "pdftotext"), "poppler-utils"),
    **dict.fromkeys(("Xvfb", "xvfb-run"), "xvfb"),
    "espeak": "espeak-ng",
    "tesseract": "tesseract-ocr",
    "dot": "graphviz",
    "java": "default-jre-headless",
    "ssh": "openssh-client",
    "aria2c": "aria2",
    "mpirun": "openmpi-bin",
    "mpicc": "libopenmpi-dev",
    "protoc": "protobuf-compiler",
    "gfortran": "gfortran",
}
_OTHERS = {
    "ninja": add("packages", "ninja"),
    "nvcc": set_key("flavor", "devel"),
    **dict.fromkeys(("gcc", "g++", "cc", "c++"), set_key("compiler", "true")),
}
_NAME = r"['\"`]?([\w+-]+)['\"`]?"
# A shell's words leave no doubt that a program is meant.
_BY_A_SHELL = re.compile(rf"^\S*sh: (?:line )?(?:\d+: )?{_NAME}: (?:command )?not found", re.MULTILINE)
_NO_SUCH_FILE = re.compile(r"No such file or directory: '([\w+-]+)'")
# These count only for a program that is listed above.
_IN_WORDS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"(?:bad|no|missing|invalid) {_NAME} (?:executable|binary|exe|command|program)",
        rf"{_NAME}(?: executable| binary| command| program)?:? (?:is |was )?not (?:installed|found|available|in)\b",
        rf"(?:cannot|can't|could not|couldn't|unable to|failed to) (?:find|locate|execute|run) (?:the |\w+\()?{_NAME}",
        rf"{_NAME} (?:is required|must be installed|could not be found)",
        rf"\bis {_NAME} installed",
    )
]


def fix_for_program(program: str) -> Fix:
    if program in _APT:
        return add("apt", _APT[program])
    return _OTHERS.get(program) or advice(f"add the system package that has the program {program} under `apt`")


def missing_program(
    message: str, *, was_starting_one: bool = False, is_installed: Callable[[str], object] = shutil.which
) -> str:
    """The program that a message says is missing, if it is indeed. Else ""."""
    named = _BY_A_SHELL.findall(message)
    if was_starting_one:
        named += _NO_SUCH_FILE.findall(message)
    known = {name.lower(): name for name in (*_APT, *_OTHERS)}
    for pattern in _IN_WORDS:
        named += [known[name.lower()] for name in pattern.findall(message) if name.lower() in known]
    return next((name for name in named if not is_installed(name)), "")
