"""Runs checks in worker processes, so that a crash or a hang is one check's failure."""

from __future__ import annotations

import contextlib
import json
import os
import select
import signal
import subprocess
import sys
import tempfile
from typing import Generator, Iterator, NamedTuple

from .outcomes import Json, last_lines


class Step(NamedTuple):
    name: str
    function: str
    arguments: tuple[str, ...] = ()
    takes_device: bool = False
    advisory: bool = False


class Supervisor:
    def __init__(self, expected: Json, timeout: float) -> None:
        self.expected = expected
        self.timeout = timeout
        self.facts: Json = {}
        self.checks: list[Json] = []

    def record(self, name: str, status: str, detail: str) -> None:
        self.checks.append({"name": name, "status": status, "detail": detail})

    def results(self, steps: list[Step], visible: str | None, card: Json | None = None) -> Iterator[Json]:
        """Record and yield each step's result. `visible` is CUDA_VISIBLE_DEVICES, or None to leave it alone."""
        waiting = list(steps)
        while waiting:
            with contextlib.closing(self._worker(list(waiting), visible, card)) as results:
                for result in results:
                    step = waiting.pop(0)
                    status = "warn" if step.advisory and result["status"] == "fail" else result["status"]
                    self.record(step.name, status, result["detail"])
                    yield dict(result, name=step.name, status=status)

    def _worker(self, steps: list[Step], visible: str | None, card: Json | None) -> Generator[Json, None, None]:
        env = dict(os.environ, PYTHONDONTWRITEBYTECODE="1")
        if visible is not None:
            env["CUDA_VISIBLE_DEVICES"] = visible
        order = {"expected": self.expected, "facts": self.facts, "card": card, "steps": [s._asdict() for s in steps]}
        reader, writer = os.pipe()
        with tempfile.NamedTemporaryFile("w") as orders, tempfile.TemporaryFile() as log, open(reader, "rb", 0) as pipe:
            json.dump(order, orders)
            orders.flush()
            command = [sys.executable, os.path.dirname(__file__), "--worker", orders.name, str(writer)]
            process = subprocess.Popen(
                command,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[writer],
                start_new_session=True,
            )
            os.close(writer)
            try:
                for _ in steps:
                    if not select.select([pipe], [], [], self.timeout)[0]:
                        yield _lost(f"no answer after {self.timeout:g} s")
                        return
                    line = pipe.readline()
                    if not line.endswith(b"\n"):
                        status = process.wait()
                        log.seek(0)
                        yield _lost(_describe_death(status, log.read().decode(errors="replace")))
                        return
                    result = json.loads(line)
                    self.facts.update(result["facts"])
                    if card:
                        card.update(result["card"])
                    yield result
                    if card and (result["status"] == "fail" or result["host_fault"]):
                        return
            finally:
                with contextlib.suppress(OSError):
                    os.killpg(process.pid, signal.SIGKILL)
                with contextlib.suppress(subprocess.TimeoutExpired):  # a process stuck in the driver cannot be killed
                    process.wait(10)


def _lost(detail: str) -> Json:
    return {"status": "fail", "detail": detail, "host_fault": False}


def _describe_death(status: int, log: str) -> str:
    how = f"crashed with {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"
    before, _, trace = log.partition("Fatal Python error")
    frames = [line.strip() for line in trace.splitlines() if line.strip().startswith("File")]
    return " ".join(filter(None, [f"the check {how}.", last_lines(before), *frames[:1]]))
