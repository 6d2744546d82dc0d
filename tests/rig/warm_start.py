"""Runs the envbuild command in a fork of a process that has imported it already.

Importing takes about a second, and the tests run a thousand commands. Each fork is a process of its own, with its own
folder, variables and streams, and it ends as the command does.
"""

import atexit
import gc
import importlib
import json
import os
import pkgutil
import signal
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

import envbuild

TIMEOUT = 2400
# These run on an image's Python, or run when they are imported.
_NOT_IMPORTED = ("envbuild.__main__", "envbuild.payload", "envbuild.probe")


def run_envbuild(arguments, folder, env, stdin=""):
    """Like subprocess.run. One command runs at a time."""
    server = _server()
    with tempfile.TemporaryDirectory() as scratch:
        streams = [Path(scratch, name) for name in ("in", "out", "err")]
        streams[0].write_text(stdin)
        request = {"arguments": arguments, "folder": str(folder), "env": env, "streams": list(map(str, streams))}
        print(json.dumps(request), file=server.stdin, flush=True)
        status = int(server.stdout.readline())
        return subprocess.CompletedProcess(arguments, status, streams[1].read_text(), streams[2].read_text())


@cache
def _server():
    # It is started inside one test, whose variables must not reach the others.
    env = {"PYTHONPATH": str(Path(__file__).parents[2]), "LC_ALL": "C.UTF-8"}
    command = [sys.executable, "-m", __name__]
    server = subprocess.Popen(command, cwd="/", env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    atexit.register(server.communicate)
    return server


def _serve():
    for module in pkgutil.walk_packages(envbuild.__path__, "envbuild."):
        if not module.name.startswith(_NOT_IMPORTED):
            importlib.import_module(module.name)
    gc.freeze()  # else each fork's collector would copy all this memory
    for line in sys.stdin:
        child = os.fork()
        if child == 0:
            _become_the_command(**json.loads(line))
        _, status = os.waitpid(child, 0)
        print(os.waitstatus_to_exitcode(status), flush=True)


def _become_the_command(arguments, folder, env, streams):
    for number, path in enumerate(streams):
        with open(path, "a" if number else "r") as stream:
            os.dup2(stream.fileno(), number)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    signal.alarm(TIMEOUT)
    sys.argv = ["envbuild", *arguments]
    importlib.import_module("envbuild.__main__")  # which exits


if __name__ == "__main__":
    _serve()
