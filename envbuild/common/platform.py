"""The kinds of machine that an image can be for, and what each tool calls them."""

import platform
from dataclasses import dataclass

from envbuild.common.errors import InputError


@dataclass(frozen=True)
class Platform:
    """`architecture` is OCI's name for the processor, and `machine` is what `uname -m` calls it."""

    os: str
    architecture: str
    machine: str

    def __str__(self) -> str:
        return f"{self.os}/{self.architecture}"

    @property
    def conda_folder(self) -> str:
        return "linux-64" if self == LINUX_AMD64 else f"linux-{self.machine}"

    @property
    def nvidias_name(self) -> str:
        """NVIDIA calls Arm servers sbsa, and keeps aarch64 for Jetson."""
        return "sbsa" if self == LINUX_ARM64 else self.machine

    @property
    def elf_machine(self) -> int:
        return 183 if self == LINUX_ARM64 else 62

    @property
    def sif_number(self) -> int:
        return 4 if self == LINUX_ARM64 else 2


LINUX_AMD64 = Platform("linux", "amd64", "x86_64")
LINUX_ARM64 = Platform("linux", "arm64", "aarch64")
# The first is the default.
PLATFORMS = (LINUX_AMD64, LINUX_ARM64)


def find_platform(name: str) -> Platform | None:
    """The platform of a name such as linux/arm64, linux/arm64/v8, aarch64 or x86-64."""
    plain = name.lower().replace("x86-64", "x86_64").removeprefix("linux/").removesuffix("/v8")
    return next((known for known in PLATFORMS if plain in (known.architecture, known.machine)), None)


def platform_named(name: str) -> Platform:
    """As `find_platform`, but it raises. What names no platform is amd64."""
    found = find_platform(name) if name else LINUX_AMD64
    if found is None:
        raise InputError(f"envbuild knows no platform {name}", f"it builds for {' and '.join(map(str, PLATFORMS))}")
    return found


def host_platform() -> Platform:
    """That of this host's processor, or the default if envbuild builds for no such one."""
    return find_platform(platform.machine()) or LINUX_AMD64
