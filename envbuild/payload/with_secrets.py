"""Runs a `run` step with secrets as variables, and keeps their values out of its log and its layer.

Its arguments are the folder with a file for each secret, and the command. It runs on the image's Python.
"""

from __future__ import annotations

import os
import stat
import subprocess
import sys
import tempfile
from typing import IO, Iterator

# A shorter value would be found by chance.
SHORTEST_SEARCHED = 8
BLOCK_BYTES = 1 << 20
NOT_IN_A_LAYER = ("/proc", "/sys", "/dev")


def read_secrets(folder: str) -> dict[str, bytes]:
    secrets = {}
    for name in os.listdir(folder):
        with open(os.path.join(folder, name), "rb") as stream:
            secrets[name] = stream.read().rstrip(b"\r\n")
    return secrets


def run_masked(command: list[str], secrets: dict[str, bytes]) -> int:
    """Run the command, and print its output with *** for each line of a secret."""
    env = dict(os.environ, **{name: os.fsdecode(value) for name, value in secrets.items()})
    parts = [line for value in secrets.values() for line in value.splitlines() if line.strip()]
    parts.sort(key=len, reverse=True)  # one may be part of another
    process = subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    for line in process.stdout or ():
        for part in parts:
            line = line.replace(part, b"***")
        sys.stdout.buffer.write(line)
        sys.stdout.flush()
    return process.wait()


def now_on_disk() -> int:
    """The time that a file would get now. The system's own clock may be a little ahead of that."""
    with tempfile.TemporaryFile() as file:
        return os.fstat(file.fileno()).st_ctime_ns


def changed_paths(root: str, since: int, skipped: tuple[str, ...]) -> Iterator[str]:
    for folder, folders, files in os.walk(root):
        folders[:] = [name for name in folders if os.path.join(folder, name) not in skipped]
        for name in (*folders, *files):
            path = os.path.join(folder, name)
            if os.lstat(path).st_ctime_ns >= since:
                yield path


def stream_holds(stream: IO[bytes], value: bytes) -> bool:
    tail = b""
    for block in iter(lambda: stream.read(BLOCK_BYTES), b""):
        if value in tail + block:
            return True
        tail = block[-len(value) :]
    return False


def holds(path: str, value: bytes) -> bool:
    """Whether the value is in the path's name, in the file, or in the link's target."""
    mode = os.lstat(path).st_mode
    if value in os.fsencode(path):
        return True
    if stat.S_ISLNK(mode):
        return value in os.fsencode(os.readlink(path))
    if not stat.S_ISREG(mode):
        return False
    with open(path, "rb") as stream:
        return stream_holds(stream, value)


def leaks(root: str, since: int, secrets: dict[str, bytes], skipped: tuple[str, ...]) -> Iterator[str]:
    """A sentence for each file that was written since then, and that holds a secret."""
    for path in changed_paths(root, since, skipped):
        for name, value in secrets.items():
            if len(value) >= SHORTEST_SEARCHED and holds(path, value):
                shown = os.fsencode(path).replace(value, b"***").decode(errors="replace")
                yield f"the step left the secret {name} in {shown}"


def main() -> int:
    folder, *command = sys.argv[1:]
    secrets = read_secrets(folder)
    started = now_on_disk()
    status = run_masked(command, secrets)
    if status:
        return status if status > 0 else 128 - status
    found = list(leaks("/", started, secrets, (*NOT_IN_A_LAYER, folder)))
    for sentence in found:
        print(sentence)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
