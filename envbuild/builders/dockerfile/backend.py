"""The two builders: BuildKit through `docker buildx`, and the SDK's own, which needs only the socket."""

import os
import re
import shutil
import signal
import subprocess
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import docker.errors

from envbuild.common.errors import EnvbuildError, HostError
from envbuild.common.layout import PLATFORM
from envbuild.common.progress import Progress
from envbuild.engine.client import Engine, engine_errors, engine_lost, out_of_space

# gzip stays at its default level: a lower one builds faster, but every pull pays. See docs/performance.md.
_EXPORTERS = {
    "gzip": "--output=type=image,compression=gzip",
    "zstd": "--output=type=image,compression=zstd,oci-mediatypes=true",
}
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
_ENGINE_GONE = re.compile("error reading from server|Cannot connect to the Docker daemon|code = Unavailable")
_NO_NETWORK = re.compile(
    "Temporary failure (resolving|in name resolution)|Could not resolve|Could not connect to|Network is unreachable"
)
_HINTS = (
    ("No module named 'torch'", "move that package from `packages` to `extensions`"),
    ("No module named|Could not find a version", "add the missing package to `build_packages`"),
    ("Unable to locate package", "check the name under `apt`, for this base's release"),
    (r"fatal error: \S+\.h\w*: No such file", "add the -dev package with that header to `apt`"),
    ("detected CUDA version", "set `devel_base` to an image whose nvcc matches `cuda`"),
    ("max depth exceeded", "the base has many layers: use a flatter one, or fewer `copy` entries and `run` steps"),
    ("NO_PUBKEY", "an apt source's key has expired; leave `nvidia_apt` off, or use a newer base"),
)


@dataclass(frozen=True)
class BuildRequest:
    context: Path
    tag: str
    network: str = ""
    arguments: Mapping[str, str] = field(default_factory=dict)
    secrets: Mapping[str, Path] = field(default_factory=dict)
    no_cache: bool = False


@cache
def buildx_command() -> tuple[str, ...] | None:
    for command in (("docker", "buildx"), ("docker-buildx",)):
        if shutil.which(command[0]) and not subprocess.run([*command, "version"], capture_output=True).returncode:
            return command
    return None


def uses_buildkit(engine: Engine) -> bool:
    wanted = engine.settings.builder
    available = wanted != "classic" and not engine.is_podman and buildx_command() is not None
    if wanted == "buildkit" and not available:
        raise HostError("BuildKit needs Docker and `docker buildx`", "install buildx, or set ENVBUILD_BUILDER=classic")
    return available


def build_image(engine: Engine, request: BuildRequest, progress: Progress) -> None:
    tail: deque[str] = deque(maxlen=200)
    lines = _buildkit(engine, request, progress) if uses_buildkit(engine) else _classic(engine, request, progress)
    try:
        for line in lines:
            if line := _COLOURS.sub("", line).rstrip():
                tail.append(line)
                progress.detail(line)
    except _StepFailed:
        raise _explain(list(tail), engine) from None


class _StepFailed(Exception):
    pass


def _buildkit(engine: Engine, request: BuildRequest, progress: Progress) -> Iterator[str]:
    # The engine's own builder sees its local images. Provenance would change the ID on every rebuild.
    command = [*(buildx_command() or ()), "build", "--builder", engine.context or "default", "--provenance=false"]
    command += ["--progress=plain", "--platform", PLATFORM, "--tag", request.tag]
    # The containerd store compresses layers as it builds them.
    exporter = _EXPORTERS[engine.settings.compression] if engine.uses_containerd_store else "--load"
    command.append(exporter)
    command += ["--network", request.network] * bool(request.network) + ["--no-cache"] * request.no_cache
    command += [f"--build-arg={name}={value}" for name, value in request.arguments.items()]
    command += [
        f"--secret=id={name},src={os.path.relpath(path, request.context)}" for name, path in request.secrets.items()
    ]
    env = {**os.environ, **({} if engine.context else {"DOCKER_HOST": engine.host}), "BUILDX_GIT_INFO": "0"}
    process = subprocess.Popen(
        [*command, "."],
        cwd=request.context,
        env=env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )
    try:
        yield from (line.decode(errors="replace") for line in engine.watched(process.stdout or (), progress) if line)
        if process.wait():
            raise _StepFailed
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGTERM)  # the group: `docker` runs buildx as a child
            process.wait()


def _classic(engine: Engine, request: BuildRequest, progress: Progress) -> Iterator[str]:
    def events() -> Iterator[dict[str, Any]]:
        try:
            yield from engine.api.build(
                path=str(request.context),
                tag=request.tag,
                network_mode=request.network or None,
                buildargs=dict(request.arguments),
                nocache=request.no_cache,
                platform=PLATFORM,
                rm=True,
                forcerm=True,
                decode=True,
            )
        except docker.errors.APIError as error:
            yield {"error": str(error.explanation)}

    with engine_errors():
        for event in filter(None, engine.watched(events(), progress)):
            yield from event.get("stream", "").splitlines()
            if failure := event.get("errorDetail", {}).get("message") or event.get("error"):
                yield failure
                raise _StepFailed


def _of_failed_step(log: list[str]) -> list[str]:
    """BuildKit numbers its lines by step, mixes the steps that run at once, and ends with a summary."""
    step = next((found[1] for line in log if (found := re.match(r"(#\d+ )ERROR", line))), "")
    return [re.sub(r"^#\d+ (\d+\.\d+ )?", "", line) for line in log if line.startswith(step)]


def _explain(log: list[str], engine: Engine) -> EnvbuildError:
    text = "\n".join(log)
    if _ENGINE_GONE.search("\n".join(log[-3:])):
        return engine_lost()
    with engine_errors():
        engine.api.ping()  # an engine that is shutting down looks like a failed step
    excerpt = "\n".join(f"  | {line[:400]}" for line in _of_failed_step(log)[-20:])
    if _NO_NETWORK.search(excerpt):
        return HostError(
            f"a build step has no network:\n{excerpt}", "try --build-network host, or set ENVBUILD_APT_MIRROR"
        )
    fix = next(
        (fix for pattern, fix in _HINTS if re.search(pattern, excerpt)),
        "correct the step above; --verbose shows the whole log",
    )
    return out_of_space(text) or EnvbuildError(f"a build step failed:\n{excerpt}", fix)
