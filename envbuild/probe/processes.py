"""How the probe starts other programs, and ends them."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
from typing import IO, Any

from .outcomes import last_lines

_SECONDS_TO_DIE = 10


def run(command: list[str], **options: Any) -> tuple[int, str]:
    """Run a command, and return its exit status and all that it printed."""
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options)
    return done.returncode, done.stdout.decode(errors="replace")


def listing_of(command: list[str]) -> str:
    """What a command prints, without its warnings."""
    return subprocess.run(command, capture_output=True).stdout.decode(errors="replace")


def environment_for(visible: str | None) -> dict[str, str]:
    """The variables for a Python that loads the image's code. `visible` is its CUDA_VISIBLE_DEVICES, unless None."""
    env = dict(os.environ, PYTHONDONTWRITEBYTECODE="1")
    if visible is not None:
        env["CUDA_VISIBLE_DEVICES"] = visible
    return env


def start(command: list[str], log: IO[bytes], **options: Any) -> subprocess.Popen[bytes]:
    """Start a command that may crash or hang. It gets a session of its own, so that `kill` reaches its children."""
    return subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True, **options
    )


def kill(process: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(OSError):
        os.killpg(process.pid, signal.SIGKILL)
    with contextlib.suppress(subprocess.TimeoutExpired):  # a process stuck in the driver cannot be killed
        process.wait(_SECONDS_TO_DIE)


def describe_death(status: int, log: str) -> str:
    """How a process ended, its last output, and the line that faulthandler blames."""
    how = f"crashed with {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"
    before, _, trace = log.partition("Fatal Python error")
    frames = [line.strip() for line in trace.splitlines() if line.strip().startswith("File")]
    return " ".join(filter(None, [f"{how}.", last_lines(before), *frames[:1]]))
