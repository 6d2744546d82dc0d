"""Checks of what surrounds torch: PATH, the compiler and other users."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile

from ..architectures import release
from ..outcomes import CheckContext, Failure, NotApplicable, last_lines
from ..processes import run

_UNKNOWN_UID = 54321
_AS_UNKNOWN_USER = """
import getpass, os, tempfile, torch
getpass.getuser()
cache = os.path.expanduser("~/.cache")
os.makedirs(cache, exist_ok=True)
tempfile.TemporaryFile(dir=cache).close()
"""
_WHICH_TORCH = "import importlib.util as u, sys; s = u.find_spec('torch'); print(sys.version, s and s.origin)"


def check_path(context: CheckContext) -> str:
    """`python` and `python3` on PATH are the Python under test, since those are what users start."""
    if not context.built_by_envbuild:
        raise NotApplicable("only envbuild's own images are checked")
    ours = run([sys.executable, "-c", _WHICH_TORCH])
    for name in ("python", "python3"):
        found = shutil.which(name)
        if found is None:
            raise Failure(f"there is no `{name}` on PATH; put {os.path.dirname(sys.executable)} on it")
        if found != sys.executable and run([found, "-c", _WHICH_TORCH]) != ours:
            raise Failure(
                f"`{name}` is {found}, which does not have this Python and this torch. "
                f"Put {os.path.dirname(sys.executable)} before it on PATH"
            )
    return f"`python` is {shutil.which('python')}"


def check_compiler(context: CheckContext) -> str:
    has_torch_compile = release(context.facts.get("torch", "")) >= (2,)
    if not context.expected.get("compiler", has_torch_compile):
        raise NotApplicable("not asked for")
    for compiler, name in (("gcc", "probe.c"), ("g++", "probe.cpp")):
        if not shutil.which(compiler):
            raise context.failure_or_warning(f"there is no {compiler}, which torch.compile needs")
        with tempfile.TemporaryDirectory() as folder:
            with open(os.path.join(folder, name), "w") as source:
                source.write("#include <Python.h>\nlong version(void) { return PY_VERSION_HEX; }\n")
            include = "-I" + sysconfig.get_paths()["include"]
            status, output = run([compiler, "-shared", "-fPIC", include, name, "-o", "probe.so"], cwd=folder)
        if status:
            raise context.failure_or_warning(f"{compiler} cannot compile against Python.h: {last_lines(output, 4)}")
    return "gcc and g++ compile against Python.h"


def _become_unknown_user() -> None:
    os.setgroups([])
    os.setgid(_UNKNOWN_UID)
    os.setuid(_UNKNOWN_UID)


def check_any_user(context: CheckContext) -> str:
    """torch imports for a user with no passwd entry and no home, as on a cluster."""
    if os.getuid() != 0:
        raise NotApplicable("only root can try another uid")
    env = {name: value for name, value in os.environ.items() if name not in ("USER", "LOGNAME")}
    who = f"uid {_UNKNOWN_UID}, with no passwd entry and no home"
    try:
        command = [sys.executable, "-c", _AS_UNKNOWN_USER]
        status, output = run(command, env=dict(env, HOME="/"), cwd="/", preexec_fn=_become_unknown_user)
    except subprocess.SubprocessError as error:
        raise NotApplicable("this container may not change its uid") from error
    except PermissionError as error:
        status, output = 1, str(error)
    if status:
        raise context.failure_or_warning(f"torch does not work for {who}: {last_lines(output, 1)}")
    if os.statvfs("/").f_flag & os.ST_RDONLY:
        return f"works for {who}, on a read-only root"
    return f"works for {who}"
