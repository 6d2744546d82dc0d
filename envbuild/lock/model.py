"""The lock file. It names sources, not addresses, so that one lock serves every site."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from envbuild.common import documents
from envbuild.common.files import display_path, read_document, sha256_of_text
from envbuild.oci.reference import REFERENCE

_INPUT_ORDER = (
    *("torch", "python", "cuda", "base", "devel_base", "flavor", "os"),
    *("packages", "constraints", "extensions", "build_packages", "find_links", "indexes", "local files"),
)


def _require(pattern: str, value: str, what: str) -> None:
    """Values from a lock become paths and Dockerfile text."""
    if not re.fullmatch(pattern, value, re.ASCII):
        raise ValueError(f"{value!r} is not {what}")


@dataclass(frozen=True)
class Package:
    """One file.

    `source` is pypi, site, torch, conda-forge, index, find-links, url, git or path; site is any of the site's extra
    indexes. `location` is the profile's own URL or path for the last five, and the subfolder for torch and conda-forge.
    A local folder has no hash: it is the user's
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
    # What the catalog said when the lock was made: the companions' versions, and the targets' capabilities.
    companions: dict[str, str] = field(default_factory=dict, metadata=documents.OPTIONAL)
    gpus: dict[str, str] = field(default_factory=dict, metadata=documents.OPTIONAL)
    # One hash of all the packages' names, which shows if a merge has dropped one.
    names_hash: str = field(default="", metadata=documents.OPTIONAL)

    def __post_init__(self) -> None:
        _require(r"2\.\d+", self.base.glibc, "a glibc version")
        _require(r"\d+\.\d+(\.\d+)* \d+\.\d+ 3\.\d+[\w.]*", f"{self.torch} {self.cuda} {self.python}", "a build")
        for architecture in self.architectures:
            _require(r"\d+\.\d[af]?(\+PTX)?", architecture, "an architecture")
        for name, version in self.companions.items():
            _require(r"\w+ [\d.]+", f"{name} {version}", "a companion and its version")
        for capability in self.gpus.values():
            _require(r"\d+\.\d", capability, "a compute capability")
        parts = {"torch": self.wheels, "python": self.interpreter, "micromamba": self.installers, "uv": self.installers}
        for name, packages in parts.items():
            if not any(package.name == name for package in packages):
                raise ValueError(f"it has no {name}")
        for package in (*self.interpreter, *self.installers, *self.wheels):
            _require(".+", package.sha256, f"the sha256 of {package.name}")
        if any(build.extension for build in self.builds) and not self.devel_base:
            raise ValueError("it has an extension, but no devel base")
        _require(r"[\d.]+ cu\d+ [\d.]+ [\w.]+", f"{self.torch} {self.variant} {self.cuda} {self.python}", "a build")

    @property
    def packages(self) -> list[Package]:
        """The Python packages that end up in the image."""
        return sorted([*self.wheels, *(build.package for build in self.builds)], key=lambda package: package.name)

    @property
    def files(self) -> list[Package]:
        tools = [tool for build in self.builds for tool in build.build_requires]
        return [package for package in (*self.interpreter, *self.installers, *self.packages, *tools) if package.sha256]

    def ordered(self) -> "Lock":
        """The same lock for the same content, in whatever order a tool or a merge has left it."""
        return replace(
            self,
            inputs={key: self.inputs[key] for key in (*_INPUT_ORDER, *sorted(self.inputs)) if key in self.inputs},
            interpreter=_by_name(self.interpreter),
            installers=_by_name(self.installers),
            wheels=_by_name(self.wheels),
            builds=tuple(sorted(self.builds, key=lambda build: build.package.name)),
            companions=dict(sorted(self.companions.items())),
            gpus=dict(sorted(self.gpus.items())),
        )


def _by_name(packages: tuple[Package, ...]) -> tuple[Package, ...]:
    return tuple(sorted(packages, key=lambda package: package.name))


def hash_of_names(packages: Iterable[Package]) -> str:
    return sha256_of_text(" ".join(sorted(package.name for package in packages)))[:16]


def with_dependencies(names: Iterable[str], needed_by: Mapping[str, Iterable[str]]) -> set[str]:
    """These packages and all that they need, given the packages that need each one."""
    needs = defaultdict(list)
    for name, parents in needed_by.items():
        for parent in parents:
            needs[parent].append(name)
    found, waiting = set(), list(names)
    while waiting:
        name = waiting.pop()
        if name not in found:
            found.add(name)
            waiting += needs[name]
    return found


def parse_lock(text: str | bytes, origin: str) -> Lock:
    return documents.load(Lock, text, origin, "restore it from git, or make it anew with `envbuild lock --upgrade`")


def read_lock(path: Path) -> Lock | None:
    return parse_lock(read_document(path), display_path(path)) if path.exists() else None
