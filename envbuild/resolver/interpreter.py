"""The image's Python, and the two tools that install into it without staying there."""

import base64
import json
import subprocess
import sys
from dataclasses import replace
from importlib.metadata import version as installed_version
from urllib.parse import urlsplit

from packaging.version import Version
from requests.utils import get_netrc_auth

from envbuild.common.errors import HostError, InputError
from envbuild.common.urls import login_of, without_login
from envbuild.common.versions import numbers
from envbuild.lock.model import Package
from envbuild.resolver.selection import WheelPlatform, by_version, pin
from envbuild.sources.indexes import PYPI, Sources, conda_url
from envbuild.store.net import tool_environment
from envbuild.store.workspace import tool_cache_for

_NO_SOLUTION = 2


def lock_python(python: str, glibc: str, sources: Sources) -> tuple[tuple[Package, ...], Package]:
    """The interpreter's packages, and micromamba."""
    # conda-forge also has PyPy, debug and free-threaded builds under the same name.
    build = f"*_cp3{numbers(python)[1]}" if numbers(python) >= (3, 13) else "*_cpython"
    channel = conda_url(sources.addresses)
    login = login_of(channel) or get_netrc_auth(channel)
    request = {
        "channel": without_login(channel),
        "host": urlsplit(channel).hostname,
        "headers": {"Authorization": "Basic " + base64.b64encode(":".join(login).encode()).decode()} if login else {},
        "glibc": glibc,
        "timeout": max(sources.http.network.timeout, 600),
        "environments": [[f"python {python}.* {build}"], ["micromamba >=2,<3"]],
    }
    command = [sys.executable, "-m", "envbuild.resolver.conda_solver"]
    env = tool_environment(sources.http.network)
    with tool_cache_for(without_login(channel), sources.store.cache_dir, "conda") as cache:
        order = json.dumps(request | {"cache": str(cache)})
        done = subprocess.run(command, input=order, env=env, capture_output=True, text=True)
    if done.returncode == _NO_SOLUTION:
        message = f"conda-forge has no Python {python} for glibc {glibc}: {done.stdout.strip()[:600]}"
        raise InputError(message, "leave out the patch release, or choose another Python")
    if done.returncode:
        message = f"cannot read conda-forge at {channel}: {(done.stdout or done.stderr).strip()[-600:]}"
        raise HostError(
            message, "check the network and the login, or set ENVBUILD_CONDA_URL to a mirror of the channel"
        )
    interpreter, tools = (
        [Package(source="conda-forge", **record) for record in records] for records in json.loads(done.stdout)
    )
    micromamba = next(package for package in tools if package.name == "micromamba")
    return tuple(_hashed(p, sources) for p in sorted(interpreter, key=lambda p: p.name)), _hashed(micromamba, sources)


def _hashed(package: Package, sources: Sources) -> Package:
    return package if package.sha256 else replace(package, sha256=sources.store.download(sources.url_of(package)))


def lock_uv(platform: WheelPlatform, sources: Sources) -> Package:
    """The version that envbuild itself runs, or the nearest that the index has."""
    own = Version(installed_version("uv"))
    releases = by_version(sources.links(PYPI, "uv"), "uv")
    for version in [*(v for v in releases if v <= own), *reversed(releases)]:
        if link := platform.best_wheel(releases[version]):
            return pin("uv", str(version), link, sources)
    raise HostError(
        f"{sources.address(PYPI)} has no uv, which installs the wheels", "check the index's URL, or add uv to it"
    )
