"""A profile after `extends` and `matrix` have been applied: one image."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from envbuild.common.files import display_path, relative, sha256_of_text
from envbuild.common.urls import is_url, redact

# The algorithms that pip's --hash takes, by the length of their digests.
HASH_BY_LENGTH = {64: "sha256", 96: "sha384", 128: "sha512"}


@dataclass(frozen=True)
class Requirement:
    """A package from an index, or, with a `location`, from a URL, a git repository or an absolute path.

    With `no_index`, neither it nor what it needs may come from the default index.
    """

    name: str
    specifier: str = ""
    extras: tuple[str, ...] = ()
    marker: str = ""
    location: str = ""
    hashes: tuple[str, ...] = ()
    place: str = field(default="", compare=False)
    no_index: bool = False

    @property
    def extras_suffix(self) -> str:
        return f"[{','.join(self.extras)}]" if self.extras else ""

    @property
    def pep508(self) -> str:
        """Without the location and the options."""
        return self.name + self.extras_suffix + self.specifier + (f" ; {self.marker}" if self.marker else "")

    def text(self, folder: Path) -> str:
        """One spelling, with no credentials, and with paths relative to the folder."""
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
        return " ".join([line + marker, *options])


def portable(location: str, folder: Path) -> str:
    return redact(location) if is_url(location) else relative(location, folder)


def image_name(name: str) -> str:
    """A profile's name in the few characters that a repository's may have."""
    plain = re.sub(r"[^a-z0-9]+", lambda gap: gap[0] if gap[0] == "." else "-", name.lower()).strip("-.")
    return plain if name.isascii() and plain else f"{plain}-{sha256_of_text(name)[:6]}".lstrip("-")


@dataclass(frozen=True)
class Profile:
    path: Path
    name: str
    torch: str
    cuda: str
    python: str
    packages: tuple[Requirement, ...] = ()
    constraints: tuple[Requirement, ...] = ()
    extensions: tuple[Requirement, ...] = ()
    build_packages: tuple[Requirement, ...] = ()
    find_links: tuple[str, ...] = ()
    indexes: tuple[str, ...] = ()
    apt: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    copy: tuple[tuple[Path, str], ...] = ()
    run: tuple[str, ...] = ()
    base: str = ""
    devel_base: str = ""
    flavor: str = "base"
    os: str = ""
    compiler: bool | None = None
    nvidia_apt: bool = False
    gpus: tuple[str, ...] = ()
    driver: str = ""
    checks: tuple[Path, ...] = ()
    image: str = ""
    ignored_options: tuple[str, ...] = field(default=(), compare=False)
    places: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)
    ignore: tuple[str, ...] = ()
    tag_suffix: str = ""

    @property
    def folder(self) -> Path:
        return self.path.parent

    @property
    def lock_path(self) -> Path:
        return self.folder / f"{self.name}.lock"

    def place(self, key: str) -> str:
        return self.places.get(key) or display_path(self.path)
