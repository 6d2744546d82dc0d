"""`run`: a command in an image, as the caller, in the caller's folder."""

import os
import socket
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from typing import Any

from docker.types import Mount
from docker.utils.socket import STDERR, frames_iter

from envbuild.common.errors import HostError, InputError
from envbuild.common.progress import SILENT
from envbuild.engine.client import Engine
from envbuild.engine.containers import Container, StartFailed, container
from envbuild.engine.gpu_refusals import explain_refusal
from envbuild.engine.gpus import GpuSelection, security_options


@dataclass(frozen=True)
class Invocation:
    """What to run. `volumes` are as for `docker run --volume`."""

    command: Sequence[str]
    gpus: GpuSelection | None
    env: Mapping[str, str]
    volumes: Sequence[str]


def run_interactive(engine: Engine, image: str, invocation: Invocation) -> int:
    """Run the command with this process's input and output. Return its exit status."""
    gpus, command = invocation.gpus, list(invocation.command)
    is_terminal = sys.stdin.isatty() and sys.stdout.isatty()
    folder = os.getcwd()
    inside = "/workspace" if folder.count("/") < 2 else folder  # the caller's /opt must not hide the image's
    gpu_variables = gpus.environment if gpus else {"NVIDIA_VISIBLE_DEVICES": "void"}
    options = {
        "user": "0:0" if engine.is_rootless else f"{os.getuid()}:{os.getgid()}",  # rootless, root is the caller
        "working_dir": inside,
        "environment": {**gpu_variables, **invocation.env},
        "stdin_open": True,
        "tty": is_terminal,
    }
    host = _host_configuration(engine, Mount(inside, folder, type="bind"), invocation.volumes)
    refusals = []
    for request in gpus.requests(engine) if gpus else [None]:
        host["device_requests"] = [request] if request else None
        with container(engine, image, command, host, **options) as running:
            try:
                return _attached(running, is_terminal=is_terminal)
            except StartFailed as error:
                refusal = explain_refusal(error.message) if request else None
                if not refusal:
                    raise InputError(f"{command[0]} cannot start: {error.message}", "check the command") from error
                refusals.append(refusal)
    raise HostError(refusals[0].cause, f"{refusals[0].fix}; or pass --no-gpu")


def _host_configuration(engine: Engine, workdir: Mount, volumes: Sequence[str]) -> dict[str, Any]:
    has_init = bool((engine.info.get("InitCommit") or {}).get("ID"))
    return {
        "mounts": [workdir],
        "binds": list(volumes),
        "security_opt": security_options(engine),
        "shm_size": max(engine.info.get("MemTotal", 0) // 2, 1 << 30),
        "init": has_init and not engine.is_podman,
        "group_add": [] if engine.is_rootless else [str(group) for group in os.getgroups()],
    }


def _attached(running: Container, *, is_terminal: bool) -> int:
    stream = running.api.attach_socket(running.id, params={"stdin": 1, "stdout": 1, "stderr": 1, "stream": 1})
    running.start()
    connection = getattr(stream, "_sock", stream)
    connection.settimeout(None)
    threading.Thread(target=_forward_input, args=(connection,), daemon=True).start()
    with _raw_terminal(running) if is_terminal else nullcontext():
        try:
            _forward_output(stream, is_terminal=is_terminal)
        except KeyboardInterrupt:  # let the command save its work; a second Ctrl-C removes it
            running.api.kill(running.id, "SIGINT")
            _forward_output(stream, is_terminal=is_terminal)
    return running.wait(SILENT) or 0


def _forward_input(connection: socket.socket) -> None:
    with suppress(OSError):
        while data := os.read(0, 1 << 16):
            connection.sendall(data)
        connection.shutdown(socket.SHUT_WR)


def _forward_output(stream: Any, *, is_terminal: bool) -> None:
    for channel, data in frames_iter(stream, is_terminal):  # type: ignore[no-untyped-call]
        target = sys.stderr.buffer if channel == STDERR else sys.stdout.buffer
        target.write(data)
        target.flush()


@contextmanager
def _raw_terminal(running: Container) -> Iterator[None]:
    import termios
    import tty

    size, saved = os.get_terminal_size(), termios.tcgetattr(0)
    with suppress(OSError):  # the command may have ended already
        running.api.resize(running.id, size.lines, size.columns)
    tty.setraw(0)
    try:
        yield
    finally:
        termios.tcsetattr(0, termios.TCSADRAIN, saved)
