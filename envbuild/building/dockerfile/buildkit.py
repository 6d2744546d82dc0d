"""BuildKit, through `docker buildx`."""

import os
import shutil
import signal
import subprocess
from collections.abc import Iterator
from functools import cache

from envbuild.building.dockerfile.backend import BuildRequest, StepFailed
from envbuild.building.dockerfile.snap import readable_by
from envbuild.common.progress import Progress
from envbuild.engine.client import Engine

# gzip stays at its default level: a lower one builds faster, but every pull pays. See docs/performance.md.
_EXPORTERS = {
    "gzip": "--output=type=image,compression=gzip",
    "zstd": "--output=type=image,compression=zstd,force-compression=true,oci-mediatypes=true",
}


@cache
def buildx_command() -> tuple[str, ...]:
    """How to start buildx here. Empty if it is not installed."""
    for command in (("docker", "buildx"), ("docker-buildx",)):
        if shutil.which(command[0]) and subprocess.run([*command, "version"], capture_output=True).returncode == 0:
            return command
    return ()


class BuildKit:
    macros = "buildkit.j2"
    has_secrets = True

    def build(self, engine: Engine, request: BuildRequest, progress: Progress) -> Iterator[str]:
        with readable_by(buildx_command()[0], request) as readable:
            yield from self._log_of(engine, readable, progress)

    def _log_of(self, engine: Engine, request: BuildRequest, progress: Progress) -> Iterator[str]:
        # Provenance would change the ID on every rebuild. Its flag is unknown before buildx 0.10.
        env = {**os.environ, "BUILDX_GIT_INFO": "0", "BUILDX_NO_DEFAULT_ATTESTATIONS": "1"}
        if not engine.endpoint.context:
            env["DOCKER_HOST"] = engine.endpoint.host
        process = subprocess.Popen(
            [*buildx_command(), *_arguments(engine, request)],
            cwd=request.context,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        try:
            for line in engine.watched(process.stdout or (), progress):
                if line:
                    yield line.decode(errors="replace")
            if process.wait():
                raise StepFailed
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGTERM)  # the whole group, since `docker` runs buildx as a child
                process.wait()


def _arguments(engine: Engine, request: BuildRequest) -> list[str]:
    # The engine's own builder sees its local images.
    arguments = ["build", "--builder", engine.endpoint.context or "default", "--progress=plain"]
    arguments += ["--platform", str(request.platform), "--tag", request.tag]
    # The containerd store compresses layers as it builds them.
    arguments.append(_EXPORTERS[request.compression] if engine.uses_containerd_store else "--load")
    if request.network:
        arguments += ["--network", request.network]
    if request.no_cache:
        arguments.append("--no-cache")
    for name, path in request.secrets.items():
        arguments.append(f"--secret=id={name},src={os.path.relpath(path, request.context)}")
    for name in request.secret_variables:
        arguments.append(f"--secret=id={name},env={name}")
    return [*arguments, "."]
