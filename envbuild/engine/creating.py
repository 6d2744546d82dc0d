"""Creates the container of `run`: through the SDK, or through the engine's own command if it is given flags."""

import csv
import io
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

from docker.types import Mount

from envbuild.common.errors import HostError, InputError
from envbuild.common.processes import run_program
from envbuild.engine.client import Engine
from envbuild.engine.containers import Container, container, owner_labels, removed_afterwards
from envbuild.engine.gpus import GpuRequest, security_options
from envbuild.engine.invocation import Invocation

# The `docker` command itself reads these, so their values for the container cannot travel in its environment.
_READ_BY_DOCKER = ("DOCKER_", "PATH", "HOME", "SSH_", "XDG_", "LD_")


@dataclass(frozen=True)
class _Defaults:
    """What every container of `run` gets on this engine."""

    user: str
    groups: list[str]
    shared_memory: int
    has_init: bool
    security_options: list[str]

    @classmethod
    def of(cls, engine: Engine) -> "_Defaults":
        is_rootless = engine.is_rootless  # then root is the caller
        return cls(
            user="0:0" if is_rootless else f"{os.getuid()}:{os.getgid()}",
            groups=[] if is_rootless else [str(group) for group in os.getgroups()],
            shared_memory=max(engine.info.get("MemTotal", 0) // 2, 1 << 30),
            has_init=bool((engine.info.get("InitCommit") or {}).get("ID")) and not engine.is_podman,
            security_options=security_options(engine) or [],
        )


def created(
    engine: Engine, image: str, invocation: Invocation, request: GpuRequest | None, *, is_terminal: bool
) -> AbstractContextManager[Container]:
    """The container, which is removed afterwards. `request` asks for the GPUs."""
    gpu_variables = invocation.gpus.environment if invocation.gpus else {"NVIDIA_VISIBLE_DEVICES": "void"}
    env = {**gpu_variables, **invocation.env, **(request.env if request else {})}
    if invocation.engine_flags:
        return _through_the_command(engine, image, invocation, env, request, is_terminal=is_terminal)
    defaults = _Defaults.of(engine)
    bindings: dict[str, list[tuple[str, str]]] = {}
    for port in invocation.ports:
        bindings.setdefault(port.inside, []).append((port.address, port.on_host))
    host = {
        "mounts": [Mount(inside, str(folder), type="bind") for inside, folder in invocation.folders.items()],
        "binds": list(invocation.volumes),
        "port_bindings": bindings or None,
        "security_opt": defaults.security_options or None,
        "shm_size": defaults.shared_memory,
        "init": defaults.has_init,
        "group_add": defaults.groups,
        **(request.host_configuration if request else {}),
    }
    return container(
        engine,
        image,
        list(invocation.command),
        host,
        user=defaults.user,
        working_dir=invocation.workdir,
        environment=env,
        ports=[tuple(inside.split("/")) for inside in bindings] or None,
        stdin_open=True,
        tty=is_terminal,
    )


@contextmanager
def _through_the_command(
    engine: Engine,
    image: str,
    invocation: Invocation,
    env: Mapping[str, str],
    request: GpuRequest | None,
    *,
    is_terminal: bool,
) -> Iterator[Container]:
    """Only `docker` knows all its flags. The user's come last, and so replace ours."""
    typed = " ".join(invocation.engine_flags)
    if not shutil.which("docker"):
        raise HostError(f"`{typed}` is for the `docker` command, which is not installed", "install it")
    # By name where that can be, so that `ps` does not show the values.
    by_name = {name: value for name, value in env.items() if not name.startswith(_READ_BY_DOCKER)}
    arguments = [f"--env={name}" if name in by_name else f"--env={name}={value}" for name, value in env.items()]
    arguments += [*_as_flags(engine, invocation), *_gpu_flags(request)]
    if is_terminal:
        arguments.append("--tty")
    arguments += [*invocation.engine_flags, "--", image, *invocation.command[1:]]
    endpoint = engine.endpoint
    address = f"--context={endpoint.context}" if endpoint.context else f"--host={endpoint.host}"
    done = run_program(["docker", address, "create", *arguments], env={**os.environ, **by_name})
    if done.returncode or not done.stdout.strip():
        said = done.stderr.strip().partition("\n")[0]
        fix = "see `envbuild run --help` and `docker create --help`; the command goes after --"
        raise InputError(f"the engine refuses `{typed}`: {said}", fix)
    with removed_afterwards(engine, done.stdout.split()[-1]) as running:
        yield running


def _as_flags(engine: Engine, invocation: Invocation) -> list[str]:
    defaults = _Defaults.of(engine)
    # With --pull=never, a stray word among the user's flags is not fetched as an image.
    flags = ["--interactive", "--pull=never", f"--entrypoint={invocation.command[0]}"]
    flags += [f"--user={defaults.user}", f"--workdir={invocation.workdir}", f"--shm-size={defaults.shared_memory}"]
    flags += [f"--label={name}={value}" for name, value in owner_labels().items()]
    flags += [f"--group-add={group}" for group in defaults.groups]
    flags += [f"--security-opt={option}" for option in defaults.security_options]
    flags += [f"--volume={volume}" for volume in invocation.volumes]
    for inside, folder in invocation.folders.items():
        flags.append("--mount=" + _comma_separated(["type=bind", f"source={folder}", f"target={inside}"]))
    for port in invocation.ports:
        address = f"[{port.address}]" if ":" in port.address else port.address
        flags.append(f"--publish={address}:{port.on_host}:{port.inside}")
    if defaults.has_init:
        flags.append("--init")
    return flags


def _gpu_flags(request: GpuRequest | None) -> list[str]:
    if request is None:
        return []
    flags, devices = [f"--runtime={request.runtime}"] if request.runtime else [], request.devices
    if devices is None:
        return flags
    if devices["Driver"] == "cdi":
        return [*flags, *(f"--device={name}" for name in devices["DeviceIDs"])]
    if devices["DeviceIDs"]:
        fields = ["device=" + ",".join(devices["DeviceIDs"])]
    else:
        fields = [str(devices["Count"]) if devices["Count"] > 0 else "all"]
    if devices["Driver"]:
        fields.append(f"driver={devices['Driver']}")
    return [*flags, f"--gpus={_comma_separated(fields)}"]


def _comma_separated(fields: list[str]) -> str:
    """As `docker` reads the value of --mount and --gpus: a line of CSV."""
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(fields)
    return line.getvalue()
