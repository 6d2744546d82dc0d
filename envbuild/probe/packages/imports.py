"""Imports modules, each in a process of its own, so that a crash or a hang is one finding."""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from typing import Iterable, NamedTuple

from .. import processes
from ..outcomes import Json

_SCRIPT = os.path.join(os.path.dirname(__file__), "import_one.py")
_MOST_AT_ONCE = 4  # each may take a gigabyte of memory
_OUTPUT_BYTES = 20_000
_TORCH_NOT_LOADED = re.compile(r"lib(c10|torch)\w*\.so: cannot open")


class Attempt(NamedTuple):
    """How one import went. `errors` has its exceptions, the last one first, as import_one.py describes them.

    `death` says how its process ended if that gave no result. `off` is what the module turned off, if it imported.
    """

    module: str
    output: str
    errors: list[Json]
    death: str = ""
    off: str = ""

    @property
    def failed(self) -> bool:
        return bool(self.errors or self.death)

    @property
    def messages(self) -> str:
        """All that is known of why it failed."""
        return "\n".join([self.death, *(f"{error['type']}: {error['message']}" for error in self.errors)])


class Importer:
    """`visible` is the imports' CUDA_VISIBLE_DEVICES, or None to leave it alone."""

    def __init__(self, visible: str | None, timeout: float) -> None:
        self.timeout = timeout
        self.env = dict(processes.environment_for(visible), PYTHONFAULTHANDLER="1")
        self.running: set[subprocess.Popen[bytes]] = set()
        self.is_stopping = False

    def attempts(self, modules: Iterable[str]) -> dict[str, Attempt]:
        with ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), _MOST_AT_ONCE)) as pool:
            try:
                return {attempt.module: attempt for attempt in pool.map(self._attempt, dict.fromkeys(modules))}
            finally:  # the probe may have been told to stop
                self.is_stopping = True
                for process in list(self.running):
                    processes.kill(process)

    def _attempt(self, module: str) -> Attempt:
        if self.is_stopping:
            return Attempt(module, "", [], death="was stopped")
        attempt = self._run([module])
        if _TORCH_NOT_LOADED.search(attempt.messages):  # torch's extensions count on being imported after it
            return self._run(["torch", module])
        return attempt

    def _run(self, modules: list[str]) -> Attempt:
        module = modules[-1]
        with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as log:
            result_path = os.path.join(folder, "result.json")
            command = [sys.executable, _SCRIPT, result_path, *modules]
            process = processes.start(command, log, cwd=folder, env=self._with_writable_home(folder))
            self.running.add(process)
            try:
                status = process.wait(self.timeout)
            except subprocess.TimeoutExpired:
                return Attempt(module, "", [], death=f"gave no answer after {self.timeout:g} s")
            finally:
                processes.kill(process)
                self.running.discard(process)
            log.seek(max(0, log.seek(0, os.SEEK_END) - _OUTPUT_BYTES))
            output = log.read().decode(errors="replace")
            if status or not os.path.exists(result_path):
                return Attempt(module, output, [], death=processes.describe_death(status, output))
            with open(result_path) as stream:
                result = json.load(stream)
        return Attempt(module, output, result.get("errors", []), off=result.get("off", ""))

    def _with_writable_home(self, folder: str) -> dict[str, str]:
        """Many modules make a cache when they are imported, and validation may have no home to write in."""
        if os.access(os.path.expanduser("~"), os.W_OK):
            return self.env
        return dict(self.env, HOME=folder)
