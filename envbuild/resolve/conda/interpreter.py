"""The image's Python and its compiler, from conda-forge, and uv, which builds packages from source."""

import base64
import json
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from importlib.metadata import version as installed_version
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from packaging.version import Version
from requests.utils import get_netrc_auth

from envbuild.common.errors import HostError, InputError
from envbuild.common.platform import LINUX_AMD64, Platform
from envbuild.common.urls import login_of, without_login
from envbuild.common.versions import numbers
from envbuild.lock.model import Package, SourceKind
from envbuild.resolve.conda.relay import relayed, uses_socks
from envbuild.resolve.wheels.selection import WheelPlatform, by_version, pin
from envbuild.sources.indexes import PYPI, Sources, conda_url
from envbuild.store.net import tool_environment
from envbuild.store.workspace import scratch_folder, tool_cache_for

Packages = tuple[Package, ...]

RDMA_SPECS = ("rdma-core",)
# Its other dependencies, such as systemd's library, serve only its daemons.
_NEEDED_FOR_RDMA = ("rdma-core", "libnl")
_GCC_BY_GLIBC = (((2, 39), 13), ((2, 36), 12), ((2, 34), 11), ((2, 28), 9), ((2,), 8))
_GLIBC_OF_ANY_HOST = "2.17"
_LEAST_TIMEOUT_SECONDS = 600  # the channel's index is large


@dataclass(frozen=True)
class Environment:
    """The channel's folder for a platform, the specs to install, and the `constraints`, which install nothing."""

    folder: str
    specs: Sequence[str]
    constraints: Sequence[str] = ()


@dataclass(frozen=True)
class CondaChoice:
    """Each is empty if it was not asked for. The last two are also empty if the channel lacks them."""

    interpreter: Packages
    compiler: Packages
    rdma: Packages


def lock_conda(
    python: str, platform: Platform, glibc: str, sources: Sources, *, with_compiler: bool, with_rdma: bool = False
) -> CondaChoice:
    """The packages of this Python, if one is named, and those of the compiler and of RDMA, if they are wanted.

    They are solved apart, so that images with other Pythons share the other two layers.
    """
    wanted = [
        [_python_spec(python)] if python else [],
        compiler_specs(glibc, platform) if with_compiler else [],
        list(RDMA_SPECS) if with_rdma else [],
    ]
    environments = [Environment(platform.conda_folder, specs) for specs in wanted]
    interpreter, compiler, rdma = solve_environments(environments, glibc, sources)
    if isinstance(interpreter, str):
        message = f"conda-forge has no Python {python} for {platform} and glibc {glibc}: {interpreter[:600]}"
        raise InputError(message, "leave out the patch release, or choose another Python")
    if isinstance(compiler, str):
        sources.progress.warn(
            "the conda-forge channel lacks the compiler, so the image takes gcc from apt, and needs an engine\n"
            f"  fix: mirror {', '.join(wanted[1])}, and run `envbuild lock --upgrade compiler`"
        )
        compiler = []
    libraries = [] if isinstance(rdma, str) else [package for package in rdma if package.name in _NEEDED_FOR_RDMA]
    return CondaChoice(*(_for_the_lock(packages, sources) for packages in (interpreter, compiler, libraries)))


def _python_spec(python: str) -> str:
    # conda-forge also has PyPy, debug and free-threaded builds under the same name.
    build = f"*_cp3{numbers(python)[1]}" if numbers(python) >= (3, 13) else "*_cpython"
    return f"python {python}.* {build}"


def lock_cross_tools(python: str, sources: Sources) -> Packages:
    """That very release of Python for x86-64, and uv. Bytecode does not depend on the processor."""
    environment = Environment(LINUX_AMD64.conda_folder, [_python_spec(python)])
    (interpreter,) = solve_environments([environment], _GLIBC_OF_ANY_HOST, sources)
    if isinstance(interpreter, str):
        sources.progress.warn(
            f"the conda-forge channel lacks Python {python} for x86-64, so such a host can only build under emulation\n"
            f"  fix: mirror it in {environment.folder}, and run `envbuild lock --upgrade python`"
        )
        return ()
    return (*_for_the_lock(interpreter, sources), lock_uv(WheelPlatform(python, _GLIBC_OF_ANY_HOST), sources))


def _for_the_lock(packages: list[Package], sources: Sources) -> Packages:
    return with_hashes([replace(package, requires=()) for package in packages], sources)


def compiler_specs(glibc: str, platform: Platform = LINUX_AMD64) -> list[str]:
    """The gcc that systems with this glibc have themselves. What a newer one compiles may not load there."""
    gcc = next(release for oldest, release in _GCC_BY_GLIBC if numbers(glibc) >= oldest)
    return [f"gcc {gcc}.*", f"gxx {gcc}.*", "binutils", f"sysroot_{platform.conda_folder} 2.17.*"]


def solve_environments(environments: list[Environment], glibc: str, sources: Sources) -> list[list[Package] | str]:
    """The packages of each environment, or else why it has no solution. Their `requires` are bare names."""
    channel = conda_url(sources.addresses)
    request = {
        "glibc": glibc,
        "timeout": max(sources.http.network.timeout, _LEAST_TIMEOUT_SECONDS),
        "environments": [asdict(environment) for environment in environments],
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
    if done.returncode:
        message = f"cannot read conda-forge at {channel}: {(done.stdout or done.stderr).strip()[-600:]}"
        raise HostError(
            message, "check the network and the login, or set ENVBUILD_CONDA_URL to a mirror of the channel"
        )
    return [answer if isinstance(answer, str) else list(map(_package, answer)) for answer in json.loads(done.stdout)]


def _package(record: dict[str, Any]) -> Package:
    return Package(source=SourceKind.CONDA_FORGE, requires=tuple(record.pop("requires")), **record)


def _run_solver(
    request: dict[str, Any], channel: str, cache: Path, env: dict[str, str]
) -> subprocess.CompletedProcess[str]:
    place = {"channel": without_login(channel), "host": urlsplit(channel).hostname, "headers": _login_headers(channel)}
    stdin = json.dumps({**request, **place, "cache": str(cache)})
    command = [sys.executable, "-m", "envbuild.resolve.conda.solver"]
    return subprocess.run(command, input=stdin, env=env, capture_output=True, text=True)


def _login_headers(channel: str) -> dict[str, str]:
    login = login_of(channel) or get_netrc_auth(channel)
    if not login:
        return {}
    return {"Authorization": "Basic " + base64.b64encode(":".join(login).encode()).decode()}


def with_hashes(packages: list[Package], sources: Sources) -> Packages:
    """The packages by name, each with its sha256. A channel that gives none costs a download."""
    return tuple(
        package if package.sha256 else replace(package, sha256=sources.store.download(sources.url_of(package)))
        for package in sorted(packages, key=lambda package: package.name)
    )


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
        f"{sources.address(PYPI)} has no uv, which builds packages from source",
        "check the index's URL, or add uv to it",
    )
