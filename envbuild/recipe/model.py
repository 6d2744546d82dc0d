"""The recipe: everything that goes into one image, and the hashes that name it and its shared stages."""

import dataclasses
import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from envbuild.common.enums import TextEnum
from envbuild.common.files import sha256_of_text
from envbuild.common.local_files import Local
from envbuild.lock.model import LockedBase, Package
from envbuild.oci.platform import Platform
from envbuild.recipe.entries import LocalFolder, Text
from envbuild.recipe.steps import (
    Apt,
    BuildWheel,
    Copy,
    Foundation,
    ImageConfig,
    Installer,
    InstallWheels,
    RegisterLibraries,
    Run,
)

# Part of every hash. Raise it when a builder starts to make another image from the same recipe.
REVISION = 1


class Stage(TextEnum):
    """A part of the work that is kept as an image of its own, so that other profiles and later builds share it."""

    FOUNDATION = "foundation"  # the base and the compiler
    DEVEL = "devel"  # the base with nvcc, for extensions
    STACK = "stack"  # the foundation, with Python, NVIDIA's wheels and torch
    IMAGE = "image"


@dataclass(frozen=True)
class Recipe:
    """The fields are in the order of the image's layers, from heavy and stable to light and volatile."""

    platform: Platform
    apt: Apt
    foundation: Foundation
    devel: Foundation | None
    installer: Installer
    interpreter: tuple[Package, ...]
    stack: tuple[InstallWheels, ...]
    essentials: tuple[InstallWheels, ...]
    apt_packages: tuple[str, ...]
    # The system packages that only the builds from source get.
    build_apt_packages: tuple[str, ...]
    packages: tuple[InstallWheels, ...]
    builds: tuple[BuildWheel, ...]
    libraries: RegisterLibraries | None
    copies: tuple[Copy, ...]
    scripts: tuple[Run, ...]
    # What goes in /opt/envbuild, and the command that starts the probe there.
    own_files: Mapping[str, Text | Local]
    validator: Text
    config: ImageConfig

    @cached_property
    def input_hash(self) -> str:
        """Covers every input, and nothing that differs between sites or builders."""
        return _hash_of(self)

    def hash(self, stage: Stage) -> str:
        if stage is Stage.IMAGE:
            return self.input_hash
        if stage is Stage.DEVEL:
            return _hash_of((self.platform, self.apt, self.devel))
        foundation = (self.platform, self.apt, self.foundation)
        if stage is Stage.FOUNDATION:
            return _hash_of(foundation)
        return _hash_of((*foundation, self.installer, self.interpreter, self.stack))

    def snapshot(self, scratch: Path) -> "Recipe":
        """The same recipe over copies of the user's files, so that what it hashes is what is built."""
        builds = [replace(b, folder=b.folder.snapshot(scratch)) if b.folder else b for b in self.builds]
        copies = [replace(copy, source=copy.source.snapshot(scratch)) for copy in self.copies]
        own_files = {
            name: file.snapshot(scratch) if isinstance(file, Local) else file for name, file in self.own_files.items()
        }
        return replace(self, builds=tuple(builds), copies=tuple(copies), own_files=own_files)


def _hash_of(value: Any) -> str:
    return sha256_of_text(json.dumps([REVISION, _described(value)]))


def _described(value: Any) -> Any:
    """The value as JSON, with each file known by its content and not by where it lies."""
    if isinstance(value, Text | Local | LocalFolder):
        return value.fingerprint
    if isinstance(value, Package):
        return [value.name, value.filename, value.sha256]
    if isinstance(value, LockedBase):
        return value.digest
    if dataclasses.is_dataclass(value):
        return {field.name: _described(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return [[key, _described(item)] for key, item in value.items()]
    if isinstance(value, tuple):
        return [_described(item) for item in value]
    return value
