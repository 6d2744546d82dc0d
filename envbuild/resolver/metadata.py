"""A package's name, version and requirements, and the stub wheels that show them to uv."""

import re
import zipfile
from dataclasses import dataclass
from email.parser import HeaderParser
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from envbuild.common.errors import EnvbuildError
from envbuild.lock.model import Package


@dataclass(frozen=True)
class Metadata:
    name: str
    version: str
    requires: tuple[str, ...]
    requires_python: str = ""


def parse_metadata(text: str, origin: str) -> Metadata:
    fields = HeaderParser().parsestr(text)
    try:
        version = str(Version(fields.get("Version", "")))
    except InvalidVersion as error:
        raise EnvbuildError(f"{origin} has no valid version", "repair the package's metadata") from error
    name = canonicalize_name(fields.get("Name", ""))
    if not re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", name):
        raise EnvbuildError(f"{origin} has no valid name", "repair the package's metadata")
    return Metadata(name, version, tuple(fields.get_all("Requires-Dist", ())), fields.get("Requires-Python", ""))


def wheel_metadata(path: Path, filename: str) -> Metadata:
    try:
        with zipfile.ZipFile(path) as wheel:
            member = next(name for name in wheel.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", name))
            return parse_metadata(wheel.read(member).decode(errors="replace"), filename)
    except (zipfile.BadZipFile, StopIteration) as error:
        raise EnvbuildError(f"{filename} is not a wheel", "check the URL or the mirror that it came from") from error


def write_stub(package: Package, folder: Path) -> Path:
    """A wheel with metadata only. uv resolves with it, and so never downloads or builds the real thing."""
    stem = f"{package.name.replace('-', '_')}-{package.version}"
    requires = [re.sub(r"\s*@\s*\S+", "", line) for line in package.requires]  # URLs have stubs of their own
    extras = sorted(set(re.findall(r"""extra\s*==\s*['"]([^'"]+)""", "\n".join(requires))))
    lines = ["Metadata-Version: 2.1", f"Name: {package.name}", f"Version: {package.version}"]
    lines += [*(f"Provides-Extra: {extra}" for extra in extras), *(f"Requires-Dist: {line}" for line in requires)]
    path = folder / f"{stem}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr(f"{stem}.dist-info/METADATA", "\n".join(lines) + "\n")
        wheel.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
    return path
