"""Puts all of a lock's questions to one run of the conda solver."""

import base64
import json
import subprocess
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any
from urllib.parse import urlsplit

from requests.utils import get_netrc_auth

from envbuild.common.errors import HostError
from envbuild.common.urls import login_of, without_login
from envbuild.lock.model import Package, SourceKind, by_name
from envbuild.resolve.conda.relay import relayed, uses_socks
from envbuild.sources.indexes import Sources, conda_url
from envbuild.store.net import tool_environment
from envbuild.store.workspace import scratch_folder, tool_cache_for

_LEAST_TIMEOUT_SECONDS = 600  # the channel's index is large


@dataclass(frozen=True)
class Environment:
    """The channel's folder for a platform, the specs to install, and the `constraints`, which install nothing."""

    folder: str
    glibc: str
    specs: Sequence[str]
    constraints: Sequence[str] = ()


@dataclass(frozen=True)
class Solution:
    """The packages of an environment, whose `requires` are bare names. If it has none, `problem` says why."""

    packages: tuple[Package, ...] = ()
    problem: str = ""


class CondaSolver:
    """The solver's process starts with the first question, reads the channel's index once, and runs until `close`.

    The questions cannot all be put at once: some name the release of Python, or of numpy, that an earlier step chose.
    """

    def __init__(self, sources: Sources) -> None:
        self.sources = sources
        self._resources = ExitStack()
        self._process: _SolverProcess | None = None

    def solve(self, environment: Environment) -> Solution:
        if self._process is None:
            self._process = self._resources.enter_context(_started(self.sources))
        answer = self._process.ask(asdict(environment))
        if "error" in answer:
            raise HostError(
                f"cannot read conda-forge at {conda_url(self.sources.addresses)}: {answer['error'].strip()[-600:]}",
                "check the network and the login, or set ENVBUILD_CONDA_URL to a mirror of the channel",
            )
        if "unsolvable" in answer:
            return Solution(problem=answer["unsolvable"])
        return Solution(tuple(map(_package, answer["records"])))

    def close(self) -> None:
        self._resources.close()
        self._process = None


def with_hashes(packages: Iterable[Package], sources: Sources) -> tuple[Package, ...]:
    """The packages by name, each with its sha256. A channel that gives none costs a download."""
    return tuple(
        package if package.sha256 else replace(package, sha256=sources.store.download(sources.url_of(package)))
        for package in by_name(packages)
    )


def _package(record: dict[str, Any]) -> Package:
    return Package(source=SourceKind.CONDA_FORGE, requires=tuple(record.pop("requires")), **record)


class _SolverProcess:
    """solver_process.py, which takes and gives lines of JSON. Its stderr goes to the file `log`."""

    def __init__(self, env: dict[str, str], log: IO[bytes]) -> None:
        self.log = log
        command = [sys.executable, "-m", "envbuild.resolve.conda.solver_process"]
        self.process = subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log)

    def tell(self, message: dict[str, Any]) -> None:
        assert self.process.stdin
        with suppress(BrokenPipeError):  # it has ended, and `ask` says why
            self.process.stdin.write(json.dumps(message).encode() + b"\n")
            self.process.stdin.flush()

    def ask(self, question: dict[str, Any]) -> dict[str, Any]:
        assert self.process.stdout
        self.tell(question)
        line = self.process.stdout.readline()
        if not line.endswith(b"\n"):
            status = self.process.wait()
            self.log.seek(0)
            return {"error": self.log.read().decode(errors="replace") or f"the solver ended with status {status}"}
        answer: dict[str, Any] = json.loads(line)
        return answer

    def stop(self) -> None:
        self.process.kill()  # after an interrupt it may be in the middle of a long download
        self.process.communicate()


@contextmanager
def _started(sources: Sources) -> Iterator[_SolverProcess]:
    with _way_to_the_channel(sources) as (url, cache, env), TemporaryFile(dir=cache) as log:
        process = _SolverProcess(env, log)
        try:
            process.tell(
                {
                    "url": without_login(url),
                    "host": urlsplit(url).hostname,
                    "headers": _login_headers(url),
                    "cache": str(cache),
                    "timeout": max(sources.http.network.timeout, _LEAST_TIMEOUT_SECONDS),
                }
            )
            yield process
        finally:
            process.stop()


@contextmanager
def _way_to_the_channel(sources: Sources) -> Iterator[tuple[str, Path, dict[str, str]]]:
    """Yield the URL at which the solver finds the channel, the folder for its cache, and its variables."""
    channel, cache_dir = conda_url(sources.addresses), sources.store.cache_dir
    env = tool_environment(sources.http.network)
    if uses_socks(channel):
        with relayed(channel, sources.http) as relay, scratch_folder(cache_dir) as cache:
            yield relay, cache, {name: value for name, value in env.items() if not name.lower().endswith("_proxy")}
    else:
        with tool_cache_for(without_login(channel), cache_dir, "conda") as cache:
            yield channel, cache, env


def _login_headers(channel: str) -> dict[str, str]:
    login = login_of(channel) or get_netrc_auth(channel)
    if not login:
        return {}
    return {"Authorization": "Basic " + base64.b64encode(":".join(login).encode()).decode()}
