"""Compiles bytecode on the host, with the image's own Python or with the same release for the host's processor."""

import os
import platform
import posixpath
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, wait
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from envbuild.common.errors import HostError
from envbuild.common.platform import LINUX_AMD64, Platform, host_platform
from envbuild.common.shipped import PAYLOAD
from envbuild.common.versions import numbers
from envbuild.lock.model import Package
from envbuild.payload.compile_shard import read_item, write_item
from envbuild.recipe.model import Recipe

_MODULES_PER_PROCESS = 400


@dataclass(frozen=True)
class SourceFile:
    """A module's path in the image, and how to read it."""

    path: str
    read: Callable[[], bytes]


def host_python(recipe: Recipe) -> Package:
    """The one that this host runs in the image's place."""
    if host_platform() == LINUX_AMD64 and recipe.cross_tools:
        return next(package for package in recipe.cross_tools if package.name == "python")
    return recipe.python


def why_not_runnable(target: Platform, cache_dir: Path, *, has_cross_tools: bool) -> str:
    """Why this host cannot run the image's Python or its twin from the store, or "" if it can."""
    machines = dict.fromkeys([target.machine, LINUX_AMD64.machine] if has_cross_tools else [target.machine])
    if sys.platform != "linux" or platform.machine() not in machines or platform.libc_ver()[0] != "glibc":
        return f"this host is no {' or '.join(machines)} Linux with glibc"
    if cache_dir.exists() and os.statvfs(cache_dir).f_flag & os.ST_NOEXEC:
        return f"{cache_dir} is on a disk that is mounted noexec"
    return ""


def lacks_bytecode(recipe: Recipe, cache_dir: Path) -> bool:
    """Whether this host assembles the recipe's layers without any. The engine compiles it then."""
    return bool(why_not_runnable(recipe.platform, cache_dir, has_cross_tools=bool(recipe.cross_tools)))


class Bytecode:
    """`python` gives the interpreter's path when it is first needed. Without one, nothing is compiled."""

    def __init__(self, version: str, python: Callable[[], Path] | None, pool: Executor, scratch: Path) -> None:
        major, minor = numbers(version)[:2]
        self.suffix = f".cpython-{major}{minor}.pyc"
        self.python = python
        self.pool = pool
        self.scratch = scratch

    @contextmanager
    def compiling(self, sources: Sequence[SourceFile]) -> Iterator[Iterator[tuple[str, bytes]]]:
        """Start to compile. Yield an iterator of each bytecode file's path and content, which waits for them."""
        starts = range(0, len(sources), _MODULES_PER_PROCESS) if self.python else ()
        batches = [sources[start : start + _MODULES_PER_PROCESS] for start in starts]
        outputs = [self.pool.submit(self._compile, batch) for batch in batches]
        try:
            yield self._results(batches, outputs)
        finally:
            wait([output for output in outputs if not output.cancel()])  # they may still be reading the sources

    def _results(
        self, batches: list[Sequence[SourceFile]], outputs: list["Future[IO[bytes]]"]
    ) -> Iterator[tuple[str, bytes]]:
        for batch, output in zip(batches, outputs, strict=True):
            with output.result() as stream:
                for source in batch:
                    if content := read_item(stream):
                        folder, name = posixpath.split(source.path.removesuffix(".py"))
                        yield f"{folder}/__pycache__/{name}{self.suffix}", content

    def _compile(self, batch: Sequence[SourceFile]) -> IO[bytes]:
        """Compile into a file that has no name, so that a large package does not fill the memory."""
        assert self.python
        output = tempfile.TemporaryFile(dir=self.scratch)  # noqa: SIM115 (its reader closes it)
        with tempfile.TemporaryFile(dir=self.scratch) as sources:
            for source in batch:
                write_item(sources, source.path.encode(errors="surrogateescape"))
                write_item(sources, source.read())
            sources.seek(0)
            done = subprocess.run(
                [self.python(), "-B", "-S", "-s", "-W", "ignore", PAYLOAD / "compile_shard.py"],
                env={"PYTHONHASHSEED": "0", "PYTHONUTF8": "1"},
                stdin=sources,
                stdout=output,
                stderr=subprocess.PIPE,
            )
        if done.returncode:
            message = f"the image's Python fails on this host: {done.stderr.decode(errors='replace').strip()[-400:]}"
            raise HostError(message, "check that the store's disk has room, or build on a newer Linux")
        output.seek(0)
        return output
