"""Runs uv on the host, with this site's indexes."""

import json
import re
import subprocess
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from uv import find_uv_bin

from envbuild.common.errors import EnvbuildError, HostError, InputError
from envbuild.common.urls import without_login
from envbuild.resolver.selection import WheelPlatform
from envbuild.sources.indexes import PYPI, Source, Sources
from envbuild.store.net import tool_environment
from envbuild.store.workspace import scratch_folder, tool_cache_for

MOVE_TO_EXTENSIONS = "move it from `packages` to `extensions`, which are compiled with nvcc against this torch"
# A line of uv's output: `name==1.0  # via a, b`, or `name @ URL` for a stub.
_PINNED = re.compile(r"^(?P<name>[\w.-]+)(?:==(?P<version>\S+)| @ \S+)[^#\n]*(?:# via (?P<via>.*))?", re.MULTILINE)


@dataclass(frozen=True)
class Pin:
    """The version that uv chose, and the packages that need it. The version of a stub is empty."""

    version: str
    needed_by: tuple[str, ...]


def run_uv(sources: Sources, arguments: list[str], folder: Path) -> subprocess.CompletedProcess[str]:
    """Run uv in the folder, with these sources and none of the user's own uv settings."""
    configuration = _configuration(sources)
    env = tool_environment(sources.http.network) | {
        # The addresses travel through a pipe, where other users of the host cannot read their credentials.
        "UV_CONFIG_FILE": "/dev/stdin",
        "UV_HTTP_TIMEOUT": str(sources.http.network.timeout),
        "UV_PYTHON_DOWNLOADS": "never",
        "UV_NO_WRAP": "1",
        "NO_COLOR": "1",
    }
    # uv keeps logins out of its cache, but not the tokens in a URL's path or query.
    with tool_cache_for(without_login(configuration), sources.store.cache_dir, "uv") as cache:
        return subprocess.run(
            [find_uv_bin(), *arguments],
            cwd=folder,
            env=env | {"UV_CACHE_DIR": str(cache)},
            input=configuration,
            capture_output=True,
            text=True,
            errors="replace",
        )


def _configuration(sources: Sources) -> str:
    """uv's settings, as TOML. It searches the indexes in this order."""

    def address(source: Source) -> str:
        return json.dumps(sources.address(source), ensure_ascii=False)

    indexes = [*sources.indexes, *sources.site_extras]
    find_links = sources.find_links
    if sources.prefers_find_links:  # as indexes they outrank the rest; as find-links they only add to them
        indexes = [*find_links, *indexes]
        find_links = []
    lines = [f"find-links = [{', '.join(map(address, find_links))}]"]
    if sources.site_extras or (sources.prefers_find_links and sources.find_links):
        # These often hold a few old copies of public packages, so a later index may give a version that they lack.
        lines.append('index-strategy = "unsafe-first-match"')
    for index in indexes:
        layout = "flat" if index.is_one_page else "simple"
        lines += ["[[index]]", f"url = {address(index)}", f'format = "{layout}"']
    lines += ["[[index]]", f"url = {address(PYPI)}", "default = true"]
    return "\n".join(lines) + "\n"


def resolve(
    sources: Sources,
    platform: WheelPlatform,
    requirements: Iterable[str],
    constraints: Iterable[str],
    preferred: Mapping[str, str],
    *,
    wheels_only: Iterable[str] = (),
) -> dict[str, Pin]:
    """Have uv choose versions, by name. It keeps the `preferred` ones where they fit."""
    with scratch_folder(sources.store.cache_dir) as folder:
        (folder / "profile").write_text("\n".join(requirements), "utf-8")
        (folder / "constraints").write_text("\n".join(constraints), "utf-8")
        (folder / "pins.txt").write_text("".join(f"{name}=={version}\n" for name, version in preferred.items()))
        arguments = ["pip", "compile", "profile", "-c", "constraints", "-o", "pins.txt", "--no-header", "--refresh"]
        arguments += ["--annotation-style=line", "--python", sys.executable, "--python-version", platform.python]
        arguments += ["--python-platform", platform.for_uv, *(f"--only-binary={name}" for name in wheels_only)]
        done = run_uv(sources, arguments, folder)
    if done.returncode:
        raise explain(done.stderr)
    pins = {}
    for line in _PINNED.finditer(done.stdout):
        parents = (line["via"] or "").split(", ")
        needed_by = tuple(parent for parent in parents if parent and not parent.startswith("-"))  # not `-r profile`
        pins[line["name"]] = Pin(line["version"] or "", needed_by)
    return pins


def explain(output: str) -> EnvbuildError:
    """The error, with its status and its fix, for what a failed uv printed."""
    text = "\n".join(line for line in output.strip().splitlines() if not line.startswith("warning:"))[-3000:]
    if "No module named 'torch'" in text:
        named = re.search(r"Failed to (?:download and )?build `([\w.-]+)", text)
        return InputError(
            f"{named[1] if named else 'a package'} imports torch while it is being built", MOVE_TO_EXTENSIONS
        )
    if re.search(r"\(40[13] |40[13] (Unauthorized|Forbidden)|lack of valid authentication|Missing credentials", text):
        return HostError(f"an index refuses access:\n{text}", "put the login in ~/.netrc, or in the index's URL")
    if "No solution found" in text:
        return InputError(f"the packages do not fit together:\n{text}", "loosen or remove the pins named above")
    if re.search("Failed to fetch|error sending request|Request failed|No space left", text):
        return HostError(
            f"uv cannot fetch what it needs:\n{text}", "check the network, the disk and the mirrors (`envbuild doctor`)"
        )
    return EnvbuildError(f"uv failed:\n{text}", "pin a version of that package which has a wheel, or repair its build")
