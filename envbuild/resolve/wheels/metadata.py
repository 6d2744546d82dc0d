"""A package's name, version and requirements, and the stub wheels that show them to uv."""

import re
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.metadata import parse_email
from packaging.utils import InvalidName, canonicalize_name
from packaging.version import InvalidVersion, Version

from envbuild.catalog import TORCH_FAMILY, Build
from envbuild.common.errors import EnvbuildError
from envbuild.lock.model import GitAnswer, Package
from envbuild.resolve.wheels.dependencies import parse_dependencies
from envbuild.resolve.wheels.selection import pin
from envbuild.sources.indexes import Sources
from envbuild.sources.links import Link
from envbuild.store.net import Http


@dataclass(frozen=True)
class Metadata:
    name: str
    version: str
    requires: tuple[str, ...]
    requires_python: str = ""
    git_answers: tuple[GitAnswer, ...] = ()  # what the build backend asked git, to arrive at this


def checked_metadata(metadata: Metadata, origin: str) -> Metadata:
    """The metadata with its name and version normalized. `origin` names the package if either is not valid."""
    try:
        version = str(Version(metadata.version))
        name = canonicalize_name(metadata.name, validate=True)
    except InvalidVersion as error:
        raise EnvbuildError(f"{origin} has no valid version", "repair the package's metadata") from error
    except InvalidName as error:
        raise EnvbuildError(f"{origin} has no valid name", "repair the package's metadata") from error
    return replace(metadata, name=name, version=version)


def parse_metadata(text: str, origin: str) -> Metadata:
    """Read a METADATA or PKG-INFO file. Only the fields that envbuild uses need to be valid."""
    fields, unparsed = parse_email(text)

    def first_of_repeated(header: str) -> str:
        return unparsed.get(header, [""])[0]

    metadata = Metadata(
        name=fields.get("name") or first_of_repeated("name"),
        version=fields.get("version") or first_of_repeated("version"),
        requires=tuple(fields.get("requires_dist", ())),
        requires_python=fields.get("requires_python") or first_of_repeated("requires-python"),
    )
    return checked_metadata(metadata, origin)


def wheel_metadata(path: Path, filename: str) -> Metadata:
    """Read the metadata of the wheel at this path. `filename` names it in errors."""
    try:
        with zipfile.ZipFile(path) as wheel:
            member = next(name for name in wheel.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", name))
            return parse_metadata(wheel.read(member).decode(errors="replace"), filename)
    except (zipfile.BadZipFile, StopIteration) as error:
        raise EnvbuildError(f"{filename} is not a wheel", "check the URL or the mirror that it came from") from error


def served_metadata(link: Link, http: Http) -> Metadata | None:
    """A wheel's metadata without the wheel, if its index serves that (PEP 658)."""
    if not link.has_metadata or not link.url.startswith("http"):
        return None
    response = http.read(link.url + ".metadata")
    return parse_metadata(response.content.decode(errors="replace"), link.filename) if response.ok else None


def release_metadata(name: str, version: str, wheel: Link, sources: Sources) -> Metadata:
    """The metadata of a wheel on an index. The wheel is downloaded only if the index does not serve that."""
    if served := served_metadata(wheel, sources.http):
        return served
    return wheel_metadata(sources.file_of(pin(name, version, wheel, sources)), wheel.filename)


def write_stub(package: Package, folder: Path) -> Path:
    """Write a wheel with metadata only. uv resolves with it, and so never downloads or builds the real thing."""
    return _write_stub(Metadata(package.name, package.version, package.requires), folder)


def write_empty_stubs(build: Build, folder: Path) -> list[str]:
    """Write stubs of a build's torch family that require nothing, and return the lines that point uv at them."""
    lines = []
    for name in TORCH_FAMILY:
        if version := build.version_of(name):
            lines.append(f"{name} @ {_write_stub(Metadata(name, version, ()), folder).as_uri()}")
    return lines


def _write_stub(package: Metadata, folder: Path) -> Path:
    stem = f"{package.name.replace('-', '_')}-{package.version}"
    dependencies = parse_dependencies(package.requires)
    extras = {extra for dependency in dependencies for extra in dependency.under_extras}
    lines = ["Metadata-Version: 2.1", f"Name: {package.name}", f"Version: {package.version}"]
    lines += [f"Provides-Extra: {extra}" for extra in sorted(extras)]
    # A dependency with a URL has a stub of its own.
    lines += [f"Requires-Dist: {dependency.without_url}" for dependency in dependencies]
    path = folder / f"{stem}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr(f"{stem}.dist-info/METADATA", "\n".join(lines) + "\n")
        wheel.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{stem}.dist-info/RECORD", "")
    return path
