"""The kind of machine that an image is for."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Platform:
    """`architecture` is OCI's name for the processor, and `machine` is what `uname -m` calls it."""

    os: str
    architecture: str
    machine: str

    def __str__(self) -> str:
        return f"{self.os}/{self.architecture}"


# The only one that envbuild builds for.
LINUX_AMD64 = Platform("linux", "amd64", "x86_64")
