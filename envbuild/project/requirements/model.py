"""One requirement, as a value."""

import re
import shlex
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from envbuild.common.files import relative
from envbuild.common.urls import is_url, redact

if TYPE_CHECKING:
    from packaging.specifiers import SpecifierSet

# The algorithms that pip's --hash takes, by the length of their digests.
HASH_BY_LENGTH = {64: "sha256", 96: "sha384", 128: "sha512"}


@cache
def parse_specifier(specifier: str) -> "SpecifierSet":
    from packaging.specifiers import SpecifierSet  # slow to import, and many profiles have no specifier

    return SpecifierSet(specifier)


def admits(specifier: str, version: str) -> bool:
    """Whether a specifier such as ">=1,<2" allows the version, even a pre-release. An empty one allows anything."""
    return not specifier or parse_specifier(specifier).contains(version, prereleases=True)


@dataclass(frozen=True)
class Requirement:
    """A package from an index, or, with a `location`, from a URL, a git repository or an absolute path.

    With `no_index`, neither it nor what it needs may come from the default index. With `needs_hashes`, they must all
    state their hashes. An `editable` one was named with -e, so `run` and `job` import a folder from where it lies.
    """

    name: str
    specifier: str = ""
    extras: tuple[str, ...] = ()
    marker: str = ""
    location: str = ""
    hashes: tuple[str, ...] = ()
    place: str = field(default="", compare=False)
    no_index: bool = False
    editable: bool = False
    from_project: bool = field(default=False, compare=False)  # then the profile's file does not list it
    needs_hashes: bool = False
    config_settings: tuple[str, ...] = ()  # KEY=VALUE, for its build backend
    # Poetry's `^1 || ^3`: a version must meet one of these too, and `specifier` only spans them.
    alternatives: tuple[str, ...] = ()

    @cached_property
    def named_releases(self) -> tuple[str, ...]:
        """The release numbers in the specifier: ">=1.2,!=1.4.*" names 1.2 and 1.4."""
        found = (re.search(r"\d+(\.\d+)*", clause.version) for clause in parse_specifier(self.specifier))
        return tuple(sorted(release[0] for release in found if release))

    def admits(self, version: str) -> bool:
        """Whether this version, even a pre-release, meets the specifier."""
        return admits(self.specifier, version) and any(admits(one, version) for one in self.alternatives or [""])

    def where(self, marker: str) -> "Requirement":
        """The requirement, for only those systems on which this marker holds too."""
        return replace(self, marker=_both(self.marker, f"({marker})" if marker and self.marker else marker))

    @property
    def local_path(self) -> Path | None:
        """The folder or file on this host that the package comes from, if any."""
        if self.location and not is_url(self.location):
            return Path(self.location)
        return None

    @property
    def extras_suffix(self) -> str:
        return f"[{','.join(self.extras)}]" if self.extras else ""

    @property
    def pep508(self) -> str:
        """The requirement as PEP 508 spells it, without the location and the options."""
        return self.name + self.extras_suffix + self.specifier + (f" ; {self.marker}" if self.marker else "")

    def text(self, folder: Path) -> str:
        """The requirement as a profile spells it, with no credentials, and with paths relative to the folder."""
        if not self.location:
            line = self.name + self.extras_suffix + self.specifier
        elif self.name:
            line = f"{self.name}{self.extras_suffix} @ {portable(self.location, folder)}"
        else:
            line = portable(self.location, folder) + self.extras_suffix
        marker = f" ; {self.marker}" if self.marker else ""
        options = [f"--hash={HASH_BY_LENGTH[len(digest)]}:{digest}" for digest in self.hashes]
        if self.no_index:
            options.append("--no-index")
        if self.needs_hashes:
            options.append("--require-hashes")
        options += [f"--config-settings={shlex.quote(setting)}" for setting in self.config_settings]
        if self.editable and not marker:  # pip reads no marker after -e
            line = f"-e {line}"
        return " ".join([line + marker, *options])


def only_if(line: str, condition: str) -> str:
    """A line of a package's metadata, with one more condition in its marker."""
    requirement, _, marker = line.partition(";")
    return f"{requirement.strip()} ; {_both(marker.strip(), condition)}"


def _both(marker: str, condition: str) -> str:
    return f"({marker}) and {condition}" if marker and condition else marker or condition


def admits_python(specifier: str, python: str) -> bool:
    """Whether some patch release of this Python may do. pip, too, ignores a specifier that it cannot read."""
    releases = [python] if python.count(".") == 2 else [f"{python}.{patch}" for patch in range(30)]
    with suppress(ValueError):
        return any(admits(specifier, release) for release in releases)
    return True


def portable(location: str, folder: Path) -> str:
    """A location as others may read it: a URL without its credentials, or a path relative to the folder."""
    return redact(location) if is_url(location) else relative(location, folder)
