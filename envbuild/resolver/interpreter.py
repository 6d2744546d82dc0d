"""The image's Python, and the two tools that install into it without staying there."""

import base64
import json
import subprocess
import sys
from dataclasses import replace
from importlib.metadata import version as installed_version
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from packaging.version import Version
from requests.utils import get_netrc_auth

from envbuild.common.errors import HostError, InputError
from envbuild.common.urls import login_of, without_login
from envbuild.common.versions import numbers
from envbuild.lock.model import Package, SourceKind
from envbuild.resolver.relay import relayed, uses_socks
from envbuild.resolver.selection import WheelPlatform, by_version, pin
from envbuild.sources.indexes import PYPI, Sources, conda_url
from envbuild.store.net import tool_environment
from envbuild.store.workspace import scratch_folder, tool_cache_for

_NO_SOLUTION = 2  # the exit status of conda_solver.py, which is too slow to import here
_LEAST_TIMEOUT_SECONDS = 600  # the channel's index is large


def lock_python(python: str, glibc: str, sources: Sources) -> tuple[tuple[Package, ...], Package]:
    """The interpreter's packages, and micromamba."""
    # conda-forge also has PyPy, debug and free-threaded builds under the same name.
    build = f"*_cp3{numbers(python)[1]}" if numbers(python) >= (3, 13) else "*_cpython"
    interpreter, tools = _solve([[f"python {python}.* {build}"], ["micromamba >=2,<3"]], python, glibc, sources)
    interpreter.sort(key=lambda package: package.name)
    micromamba = next(package for package in tools if package.name == "micromamba")
    return tuple(_with_hash(package, sources) for package in interpreter), _with_hash(micromamba, sources)


def _solve(environments: list[list[str]], python: str, glibc: str, sources: Sources) -> list[list[Package]]:
    """The packages of each environment, given its conda specs. `python` is for the error."""
    channel = conda_url(sources.addresses)
    request = {
        "glibc": glibc,
        "timeout": max(sources.http.network.timeout, _LEAST_TIMEOUT_SECONDS),
        "environments": environments,
    }
    env = tool_environment(sources.http.network)
    cache_dir = sources.store.cache_dir
    if uses_socks(channel):
        with relayed(channel, sources.http) as relay, scratch_folder(cache_dir) as cache:
            without_proxies = {name: value for name, value in env.items() if not name.lower().endswith("_proxy")}
            done = _run_solver(request, relay, cache, without_proxies)
    else:
        with tool_cache_for(without_login(channel), cache_dir, "conda") as cache:
            done = _run_solver(request, channel, cache, env)
    if done.returncode == _NO_SOLUTION:
        message = f"conda-forge has no Python {python} for glibc {glibc}: {done.stdout.strip()[:600]}"
        raise InputError(message, "leave out the patch release, or choose another Python")
    if done.returncode:
        message = f"cannot read conda-forge at {channel}: {(done.stdout or done.stderr).strip()[-600:]}"
        raise HostError(
            message, "check the network and the login, or set ENVBUILD_CONDA_URL to a mirror of the channel"
        )
    solutions = json.loads(done.stdout)
    return [[Package(source=SourceKind.CONDA_FORGE, **record) for record in records] for records in solutions]


def _run_solver(
    request: dict[str, Any], channel: str, cache: Path, env: dict[str, str]
) -> subprocess.CompletedProcess[str]:
    place = {"channel": without_login(channel), "host": urlsplit(channel).hostname, "headers": _login_headers(channel)}
    stdin = json.dumps({**request, **place, "cache": str(cache)})
    command = [sys.executable, "-m", "envbuild.resolver.conda_solver"]
    return subprocess.run(command, input=stdin, env=env, capture_output=True, text=True)


def _login_headers(channel: str) -> dict[str, str]:
    login = login_of(channel) or get_netrc_auth(channel)
    if not login:
        return {}
    return {"Authorization": "Basic " + base64.b64encode(":".join(login).encode()).decode()}


def _with_hash(package: Package, sources: Sources) -> Package:
    """The package with its sha256. A channel that gives none costs a download."""
    if package.sha256:
        return package
    return replace(package, sha256=sources.store.download(sources.url_of(package)))


def lock_uv(platform: WheelPlatform, sources: Sources) -> Package:
    """The wheel of uv: the version that envbuild itself runs, or the nearest that the index has."""
    running = Version(installed_version("uv"))
    releases = by_version(sources.links(PYPI, "uv"), "uv")
    same_or_older = [version for version in releases if version <= running]
    newer = sorted(version for version in releases if version > running)
    for version in (*same_or_older, *newer):
        if link := platform.best_wheel(releases[version]):
            return pin("uv", str(version), link, sources)
    raise HostError(
        f"{sources.address(PYPI)} has no uv, which installs the wheels", "check the index's URL, or add uv to it"
    )
