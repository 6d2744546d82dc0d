"""The files of a build context, before they are written: each can be hashed without being fetched."""

import hashlib
import os
import shutil
import tempfile
import zipfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from envbuild.archives import mode_of, pack, project_files
from envbuild.errors import EnvbuildError, InputError
from envbuild.files import replacing, sha256_of, shown, write_text
from envbuild.lock.model import Package


@dataclass(frozen=True)
class Text:
    content: bytes
    mode: int = 0o644

    @property
    def fingerprint(self) -> str:
        return f"{self.mode:o} {hashlib.sha256(self.content).hexdigest()}"

    def write(self, target: Path, store: Path) -> None:
        target.write_bytes(self.content)
        target.chmod(self.mode)


@dataclass(frozen=True)
class Stored:
    package: Package

    @property
    def fingerprint(self) -> str:
        return self.package.sha256

    def write(self, target: Path, store: Path) -> None:
        link_or_copy(store / self.package.sha256, target)


@dataclass(frozen=True)
class Tool(Stored):
    """The one executable inside a stored wheel or conda package."""

    def write(self, target: Path, store: Path) -> None:
        unpacked = store.parent / "tools" / self.package.sha256
        checksum = unpacked.with_suffix(".sha256")
        if not (unpacked.exists() and checksum.exists() and checksum.read_text() == sha256_of(unpacked)):
            with replacing(unpacked) as scratch:
                self._extract(store / self.package.sha256, scratch)
                scratch.chmod(0o755)
            write_text(checksum, sha256_of(unpacked))
        link_or_copy(unpacked, target)

    def _extract(self, archive: Path, target: Path) -> None:
        name, filename = self.package.name, self.package.filename
        try:
            if filename.endswith(".whl"):
                with zipfile.ZipFile(archive) as wheel:
                    target.write_bytes(wheel.read(next(m for m in wheel.namelist() if m.endswith(f"/scripts/{name}"))))
                return
            from rattler.package_streaming import extract

            with tempfile.TemporaryDirectory(dir=target.parent) as folder:
                link_or_copy(archive, Path(folder, filename))
                extract(Path(folder, filename), Path(folder, "unpacked"))
                shutil.copyfile(Path(folder, "unpacked/bin", name), target)
        except (StopIteration, FileNotFoundError, zipfile.BadZipFile) as error:
            raise EnvbuildError(f"{filename} does not hold {name}", "check the mirror that it came from") from error


@dataclass(frozen=True)
class Local:
    """One of the user's files, folders or links. Only a path that the profile names itself is followed."""

    path: Path
    follow: bool = False

    @cached_property
    def fingerprint(self) -> str:
        try:
            if self.path.is_symlink() and not self.follow:
                return "link " + os.readlink(self.path)
            return "folder" if self.path.is_dir() else f"{mode_of(self.path):o} {sha256_of(self.path)}"
        except OSError as error:
            raise InputError(f"cannot read {shown(self.path)}: {error.strerror}", "make it readable") from error

    def write(self, target: Path, store: Path) -> None:
        if self.path.is_symlink() and not self.follow:
            target.symlink_to(os.readlink(self.path))
            return
        if self.path.is_dir():
            target.mkdir(exist_ok=True)
        else:
            shutil.copyfile(self.path, target)
        target.chmod(mode_of(self.path))


@dataclass(frozen=True)
class LocalProject:
    folder: Path
    leave_out: frozenset[Path]

    @cached_property
    def files(self) -> list[Path]:
        return project_files(self.folder, self.leave_out)

    @cached_property
    def fingerprint(self) -> str:
        listing = "\0".join(f"{path.relative_to(self.folder)} {Local(path).fingerprint}" for path in self.files)
        return hashlib.sha256(os.fsencode(listing)).hexdigest()

    def write(self, target: Path, store: Path) -> None:
        pack(self.folder, self.files, target)


Entry = Text | Stored | Local | LocalProject


def link_or_copy(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copy(source, target)
