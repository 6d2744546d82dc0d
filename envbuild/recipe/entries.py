"""Files that go into an image and do not come from the store. Each has a fingerprint, which stands for its content."""

import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from envbuild.common.local_files import Local


@dataclass(frozen=True)
class Text:
    """A file that envbuild writes or ships."""

    content: bytes
    mode: int = 0o644

    @property
    def fingerprint(self) -> str:
        return f"{self.mode:o} {hashlib.sha256(self.content).hexdigest()}"


@dataclass(frozen=True)
class LocalFolder:
    """The files of a user's folder that count, by their paths below it."""

    files: Mapping[str, Local]

    @cached_property
    def fingerprint(self) -> str:
        listing = "\0".join(f"{name} {local.fingerprint}" for name, local in self.files.items())
        return hashlib.sha256(os.fsencode(listing)).hexdigest()

    def snapshot(self, scratch: Path) -> "LocalFolder":
        return LocalFolder({name: local.snapshot(scratch) for name, local in self.files.items()})
