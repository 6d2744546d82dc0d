"""One of the user's files, folders or links, as it goes into an image."""

import os
import shutil
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from envbuild.common.errors import InputError
from envbuild.common.files import display_path, link_or_copy, sha256_of


@dataclass(frozen=True)
class Local:
    """A link stays a link unless `follow` is set. `is_snapshot` marks a copy that nobody will edit."""

    path: Path
    follow: bool = False
    is_secret: bool = False
    is_snapshot: bool = False

    @property
    def is_link(self) -> bool:
        return self.path.is_symlink() and not self.follow

    @property
    def mode(self) -> int:
        """The same for everyone, whatever their umask. Only a secret stays as private as it was."""
        mode = self.path.stat().st_mode
        usual = 0o755 if self.path.is_dir() or mode & 0o100 else 0o644
        is_private = self.is_secret and self.path.is_file() and not mode & 0o044
        return usual & 0o700 if is_private else usual

    @cached_property
    def fingerprint(self) -> str:
        try:
            if self.is_link:
                return "link " + os.readlink(self.path)
            return "folder" if self.path.is_dir() else f"{self.mode:o} {sha256_of(self.path)}"
        except OSError as error:
            raise InputError(f"cannot read {display_path(self.path)}: {error.strerror}", "make it readable") from error

    def copy_to(self, target: Path) -> None:
        if self.is_link:
            target.symlink_to(os.readlink(self.path))
            return
        if self.path.is_dir():
            target.mkdir(exist_ok=True)
        elif self.is_snapshot:
            link_or_copy(self.path, target)
        else:
            shutil.copyfile(self.path, target)
        target.chmod(self.mode)

    def write(self, target: Path, store: Path) -> None:
        self.copy_to(target)

    def snapshot(self, folder: Path) -> "Local":
        """The same content, copied into the folder."""
        target = folder / os.urandom(8).hex()
        try:
            self.copy_to(target)
        except FileNotFoundError as error:
            raise InputError(
                f"{display_path(self.path)} vanished while it was read", "run the command again"
            ) from error
        return replace(self, path=target, is_snapshot=True)
