"""The steps that make an image. They say what happens, and a builder decides how."""

from collections.abc import Mapping
from dataclasses import dataclass

from envbuild.common.local_files import Local
from envbuild.lock.model import LockedBase, Package
from envbuild.recipe.entries import LocalFolder, Text

COMPILER = ("gcc", "g++", "libc6-dev")


@dataclass(frozen=True)
class Foundation:
    """A base image, with some system packages on it."""

    base: LockedBase
    apt_packages: tuple[str, ...]
    keeps_nvidia_apt: bool


@dataclass(frozen=True)
class Apt:
    """How system packages are installed. `snapshot` pins the archive to a time."""

    script: Text
    snapshot: str


@dataclass(frozen=True)
class Installer:
    """What installs Python and the wheels. None of it stays in the image."""

    tools: tuple[Package, ...]
    scripts: Mapping[str, Text]


@dataclass(frozen=True)
class InstallWheels:
    """Wheels that share one layer."""

    name: str
    wheels: tuple[Package, ...]


@dataclass(frozen=True)
class BuildWheel:
    """Builds a package from source, offline. Only its wheel reaches the image.

    The source is `folder` for a local package, and else the package's own file. An extension is built with nvcc.
    """

    package: Package
    folder: LocalFolder | None
    subdirectory: str
    tools: tuple[Package, ...]
    is_extension: bool
    env: Mapping[str, str]


@dataclass(frozen=True)
class RegisterLibraries:
    """Tells the dynamic loader about these folders, ahead of the base's. Each is a pattern, and may match nothing."""

    folders: tuple[str, ...]


@dataclass(frozen=True)
class Copy:
    """Copies a user's file to the destination, or a folder's content into it."""

    source: Local | LocalFolder
    destination: str


@dataclass(frozen=True)
class Run:
    """Runs a user's script with bash -e, as root."""

    script: str


@dataclass(frozen=True)
class ImageConfig:
    """`visible_devices` is NVIDIA_VISIBLE_DEVICES. Unlike `env`, it does not hold while the image is built."""

    env: Mapping[str, str]
    visible_devices: str
    labels: Mapping[str, str]
    command: tuple[str, ...]
