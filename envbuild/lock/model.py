"""The lock file. It names sources, not addresses, so that one lock serves every site."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from envbuild import documents
from envbuild.files import shown
from envbuild.reference import REFERENCE


def _require(pattern: str, value: str, what: str) -> None:
    """Values from a lock become paths and Dockerfile text."""
    if not re.fullmatch(pattern, value, re.ASCII):
        raise ValueError(f"{value!r} is not {what}")


@dataclass(frozen=True)
class Package:
    """One file.

    `source` is pypi, torch, conda-forge, index, find-links, url, git or path. `location` is the profile's own URL or
    path for the last five, and the subfolder for torch and conda-forge. A local folder has no hash: it is the user's
    code, and counts towards the image's input hash instead.
    """

    name: str
    version: str
    filename: str
    size: int
    sha256: str
    source: str
    location: str = ""
    commit: str = ""
    needed_by: tuple[str, ...] = ()
    # Kept where envbuild read the metadata itself, so that relocking does not need the file.
    requires: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        _require(r"\w[\w.+-]*", self.name, "a package's name")
        _require(r"[\w.+!-]+", self.version, "a version")
        _require(r"\w[\w.+!-]*", self.filename, "a file's name")
        _require(r"([0-9a-f]{64})?", self.sha256, "a sha256")
        _require(r"[0-9a-f]*", self.commit, "a commit")


@dataclass(frozen=True)
class SourceBuild:
    """A package that is built during the image's build, offline, with these tools."""

    package: Package
    extension: bool
    compiles: bool
    subdirectory: str = ""
    build_requires: tuple[Package, ...] = ()


@dataclass(frozen=True)
class LockedBase:
    """If it is not portable, the image exists only in one engine, and `digest` is its ID there."""

    name: str
    digest: str
    portable: bool
    glibc: str

    def __post_init__(self) -> None:
        _require(REFERENCE, self.name, "an image name")
        _require(r"sha256:[0-9a-f]{64}", self.digest, "a digest")


@dataclass(frozen=True)
class Lock:
    inputs: dict[str, tuple[str, ...]]
    torch: str
    variant: str
    cuda: str
    python: str
    cudnn: str
    architectures: tuple[str, ...]
    base: LockedBase
    devel_base: LockedBase | None
    interpreter: tuple[Package, ...]
    installers: tuple[Package, ...]
    wheels: tuple[Package, ...]
    builds: tuple[SourceBuild, ...] = ()
    format: int = field(default=1)

    def __post_init__(self) -> None:
        _require(r"[\d.]+ cu\d+ [\d.]+ [\w.]+", f"{self.torch} {self.variant} {self.cuda} {self.python}", "a build")

    @property
    def packages(self) -> list[Package]:
        """The Python packages that end up in the image."""
        return sorted([*self.wheels, *(build.package for build in self.builds)], key=lambda package: package.name)

    @property
    def files(self) -> list[Package]:
        tools = [tool for build in self.builds for tool in build.build_requires]
        return [package for package in (*self.interpreter, *self.installers, *self.packages, *tools) if package.sha256]


def parse_lock(text: str | bytes, origin: str) -> Lock:
    return documents.load(Lock, text, origin, "restore it from git, or make it anew with `envbuild lock --upgrade`")


def read_lock(path: Path) -> Lock | None:
    return parse_lock(path.read_bytes(), shown(path)) if path.exists() else None
