"""One of the user's files, folders or links, as it goes into an image."""

import os
import shutil
import stat
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from envbuild.common.errors import InputError
from envbuild.common.files import display_path, link_or_copy, sha256_of


@dataclass(frozen=True)
class Local:
    """A path on this host, and how it is copied.

    A link stays a link unless `follow` is set. `is_snapshot` marks a copy that nobody will edit.
    """

    path: Path
    follow: bool = False
    is_secret: bool = False
    is_snapshot: bool = False

    @property
    def is_link(self) -> bool:
        return self.path.is_symlink() and not self.follow

    @property
    def mode(self) -> int:
        """The permissions in the image. They do not depend on the user's umask, but a private secret stays private."""
        mode = self.path.stat().st_mode
        is_executable = self.path.is_dir() or mode & stat.S_IXUSR
        usual = 0o755 if is_executable else 0o644
        others_can_read = mode & (stat.S_IRGRP | stat.S_IROTH)
        if self.is_secret and self.path.is_file() and not others_can_read:
            return usual & stat.S_IRWXU
        return usual

    @cached_property
    def fingerprint(self) -> str:
        """Text that changes whenever the content, the mode or a link's target does."""
        try:
            if self.is_link:
                return "link " + os.readlink(self.path)
            return "folder" if self.path.is_dir() else f"{self.mode:o} {sha256_of(self.path)}"
        except OSError as error:
            raise InputError(
                f"cannot read {display_path(self.path)}: {error.strerror}", "make the file readable"
            ) from error

    def copy_to(self, target: Path) -> None:
        """Copy the file or the link. A folder is made empty: its entries are listed one by one."""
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
