"""BuildKit, through `docker buildx`."""

import os
import shutil
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path

from envbuild.building.dockerfile.backend import BuildCall, StepFailed
from envbuild.common.files import link_or_copy
from envbuild.common.processes import run_program
from envbuild.common.progress import Progress
from envbuild.engine.client import Engine
from envbuild.store.workspace import scratch_folder

# gzip stays at its default level: a lower one builds faster, but every pull pays. See docs/performance.md.
_EXPORTERS = {
    "gzip": "--output=type=image,compression=gzip",
    "zstd": "--output=type=image,compression=zstd,force-compression=true,oci-mediatypes=true",
}


@cache
def buildx_command() -> tuple[str, ...]:
    """How to start buildx here. Empty if it is not installed."""
    for command in (("docker", "buildx"), ("docker-buildx",)):
        if shutil.which(command[0]) and run_program([*command, "version"]).returncode == 0:
            return command
    return ()


class BuildKit:
    has_mounts = True
    skips_stages = True

    def build(self, engine: Engine, call: BuildCall, progress: Progress) -> Iterator[str]:
        with _readable_by(buildx_command()[0], call) as readable:
            yield from self._log_of(engine, readable, progress)

    def _log_of(self, engine: Engine, call: BuildCall, progress: Progress) -> Iterator[str]:
        # Provenance would change the ID on every rebuild. Its flag is unknown before buildx 0.10.
        env = {**os.environ, "BUILDX_GIT_INFO": "0", "BUILDX_NO_DEFAULT_ATTESTATIONS": "1"}
        if not engine.endpoint.context:
            env["DOCKER_HOST"] = engine.endpoint.host
        process = subprocess.Popen(
            [*buildx_command(), *_arguments(engine, call)],
            cwd=call.context,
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


def _arguments(engine: Engine, call: BuildCall) -> list[str]:
    # The engine's own builder sees its local images.
    arguments = ["build", "--builder", engine.endpoint.context or "default", "--progress=plain"]
    arguments += ["--platform", str(call.platform), "--tag", call.tag]
    # The containerd store compresses layers as it builds them.
    arguments.append(_EXPORTERS[call.compression] if engine.uses_containerd_store else "--load")
    if call.target:
        arguments += ["--target", call.target]
    arguments += [f"--build-arg={name}={value}" for name, value in call.arguments.items()]
    if call.network:
        arguments += ["--network", call.network]
    if call.no_cache:
        arguments.append("--no-cache")
    for name, path in call.secrets.items():
        arguments.append(f"--secret=id={name},src={os.path.relpath(path, call.context)}")
    for name in call.secret_variables:
        arguments.append(f"--secret=id={name},env={name}")
    return [*arguments, "."]


def _is_from_snap(program: str) -> bool:
    """Every command of a snap is a link to `snap` itself."""
    path = shutil.which(program)
    return path is not None and os.path.basename(os.path.realpath(path)) == "snap"


@contextmanager
def _readable_by(program: str, call: BuildCall) -> Iterator[BuildCall]:
    """The call, with its files where this program can read them for as long as the block lasts.

    The `docker` of a snap is confined: it reads no hidden folder of the home, and none outside that.
    """
    if not _is_from_snap(program):
        yield call
        return
    with scratch_folder(Path.home() / "snap/docker/common/envbuild") as context:
        shutil.copytree(call.context, context, symlinks=True, copy_function=_link, dirs_exist_ok=True)
        # Beside the context, in a folder that only this user can enter.
        secrets = {name: context.with_name(f"secret-{name}") for name in call.secrets}
        for name, path in call.secrets.items():
            shutil.copy(path, secrets[name])
        yield replace(call, context=context, secrets=secrets)


def _link(source: str, target: str) -> None:
    link_or_copy(Path(source), Path(target))
    if not os.path.samefile(source, target):
        shutil.copystat(source, target)
