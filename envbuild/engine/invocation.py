"""What `run` asks of a container: its command, its folders and its ports."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from docker.utils.ports import split_port

from envbuild.common import layout
from envbuild.common.errors import InputError
from envbuild.common.files import absolute
from envbuild.engine.gpus import GpuSelection

# A folder of the host that is mounted on one of these would hide the image's.
_SYSTEM_FOLDER = re.compile(r"/(opt|usr(/local)?|s?bin|lib\w*|etc|var|tmp|dev|proc|sys|run)?")
_ENVBUILDS_FOLDERS = (layout.ENV, layout.COMPILER, layout.RDMA, layout.HOME)
_LOOPBACK = "127.0.0.1"


@dataclass(frozen=True)
class Port:
    """`inside` is such as 8888/tcp. With no `on_host`, the engine picks a free port."""

    address: str
    on_host: str
    inside: str


@dataclass(frozen=True)
class Invocation:
    """`volumes` are as for `docker run --volume`, and `folders` has the host's folder for each place to mount one.

    `engine_flags` go to `docker create` as they are.
    """

    command: Sequence[str]
    gpus: GpuSelection | None
    env: Mapping[str, str]
    volumes: Sequence[str]
    ports: Sequence[Port] = ()
    engine_flags: Sequence[str] = ()
    workdir: str = ""
    folders: Mapping[str, Path] = field(default_factory=dict)


def place_for(folder: Path, otherwise: str) -> str:
    """Where to mount a folder of the host: at its own path, unless the image needs that."""
    if _SYSTEM_FOLDER.fullmatch(str(folder)) or str(folder) in _ENVBUILDS_FOLDERS:
        return otherwise
    return str(folder)


def read_volume(typed: str) -> str:
    """A --volume with an absolute source. A bare name is one of the engine's volumes, unless a folder has that name."""
    source, _, rest = typed.partition(":")
    path = absolute(source)
    is_path = "/" in source or source.startswith((".", "~")) or path.exists()
    if not source or not (rest or is_path):
        raise InputError(f"--volume {typed} names no folder", "write --volume FOLDER, or FOLDER:/PATH")
    if is_path and not os.path.exists(path):  # the engine would make it, and it would belong to root
        raise InputError(f"--volume {typed}: {path} does not exist", "correct the path, or make the folder first")
    if rest in ("", "ro", "rw"):
        rest = f"{path}:{rest}".rstrip(":")
    if not rest.startswith("/"):
        raise InputError(f"--volume {typed}: the place in the container is not absolute", "start it with /")
    return f"{path if is_path else source}:{rest}"


def read_ports(typed: str) -> list[Port]:
    """A --publish as Docker takes it, except that a lone port keeps its number, and the default address is loopback."""
    number = typed.partition("/")[0]
    try:
        inside, outside = split_port(typed if ":" in typed else f"{number}:{typed}")
    except ValueError as error:
        raise InputError(f"--publish {typed} is not a port", "write 8888, 9000:8888 or 0.0.0.0:9000:8888") from error
    ports = []
    for port, binding in zip(inside, outside, strict=True):
        address, on_host = binding if isinstance(binding, tuple) else (_LOOPBACK, binding)
        ports.append(Port(address, on_host or "", port if "/" in port else f"{port}/tcp"))
    return ports
