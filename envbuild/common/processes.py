"""The one way in which envbuild runs another program to its end."""

import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path


def run_program(
    command: Sequence[str | Path],
    *,
    folder: Path | None = None,
    env: Mapping[str, str] | None = None,
    stdin: str = "",
    timeout: float | None = None,
    umask: int = -1,
    one_stream: bool = False,
) -> subprocess.CompletedProcess[str]:
    """Run a program, and return its status and its output as text. It never reads the user's terminal.

    With `one_stream`, its errors go to `stdout` too, in the order in which they were written.
    """
    return subprocess.run(
        command,
        cwd=folder,
        env=env,
        input=stdin,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT if one_stream else subprocess.PIPE,
        encoding="utf-8",
        errors="replace",
        timeout=timeout,
        umask=umask,
    )
