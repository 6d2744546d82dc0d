"""Checks that the image can start as its profile says, without starting it: a server would never end."""

from __future__ import annotations

import grp
import os
import pwd
import shutil
import subprocess
import sys

from ..outcomes import CheckContext, Failure, last_lines, require

_FIND_MODULE = "import importlib.util as u, sys; sys.exit(0 if u.find_spec(sys.argv[1]) else 'there is no such module')"


def check_start(context: CheckContext) -> str:
    """The user exists, and so do the program and the script or module that it is given."""
    start = context.expected["start"]
    user, words = start["user"], [*start["entrypoint"], *start["command"]]
    folder = start["workdir"] or os.getcwd()
    _require_user(user)
    if words:
        _require_program(words[0], folder)
        _require_script(words, folder)
    return f"{words[0] if words else 'a command'} can start in {folder}, as {user or 'root'}"


def _require_user(user: str) -> None:
    name, _, group = user.partition(":")
    try:
        if name and not name.isdigit():
            pwd.getpwnam(name)
        if group and not group.isdigit():
            grp.getgrnam(group)
    except KeyError as error:
        raise Failure(
            f"the image has no user or group {user}. Add it in a `run` step (`useradd -m {name}`), or write numbers"
        ) from error


def _existing_file(name: str, folder: str) -> str:
    """The path of a file that the command names. It fails if there is none."""
    path = os.path.normpath(os.path.join(folder, name))
    require(os.path.isfile(path), f"{path} is not in the image; add it under `copy`, or correct `workdir`")
    return path


def _require_program(program: str, folder: str) -> None:
    if "/" not in program:
        fix = "write each argument as an entry of its own" if " " in program else "add the package that has it"
        require(bool(shutil.which(program)), f"there is no `{program}` on PATH; {fix}")
        return
    path = _existing_file(program, folder)
    require(os.access(path, os.X_OK), f"{path} is not executable; run `chmod +x` on it before the build")
    with open(path, "rb") as stream:
        first_line = stream.readline(200)
    has_windows_endings = first_line.startswith(b"#!") and first_line.endswith(b"\r\n")
    require(not has_windows_endings, f"{path} has Windows line endings, so it cannot start; save it with LF")


def _require_script(words: list[str], folder: str) -> None:
    """Only the plain forms are judged: `python FILE`, `bash FILE` and `python -m MODULE`."""
    program, arguments = os.path.basename(words[0]), [word for word in words[1:] if word != "-u"]
    if not arguments or not program.startswith(("python", "bash", "sh")):
        return
    if arguments[0].endswith((".py", ".sh")):
        _existing_file(arguments[0], folder)
    elif program.startswith("python") and arguments[0] == "-m" and len(arguments) > 1:
        top_level = arguments[1].partition(".")[0]  # finding a submodule would run the package's code
        done = subprocess.run([sys.executable, "-c", _FIND_MODULE, top_level], cwd=folder, stderr=subprocess.PIPE)
        cause = last_lines(done.stderr.decode(errors="replace"), 1)
        require(done.returncode == 0, f"`python -m {arguments[1]}` cannot start in {folder}: {cause}")
