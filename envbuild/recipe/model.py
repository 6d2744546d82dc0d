"""The recipe: everything that goes into one image, and the hashes that name it and its shared stages."""

import dataclasses
import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from envbuild.common import limits
from envbuild.common.enums import TextEnum
from envbuild.common.errors import InputError
from envbuild.common.files import sha256_of_text
from envbuild.common.local_files import Local
from envbuild.common.platform import Platform
from envbuild.lock.model import LockedBase, Package
from envbuild.project.folders.editable import needs_a_build
from envbuild.recipe.entries import LocalFolder, Text
from envbuild.recipe.steps import (
    Apt,
    BuildWheel,
    Copy,
    Foundation,
    ImageConfig,
    InstallConda,
    Installer,
    InstallWheels,
    Run,
    Secrets,
)

# Part of every hash. Raise it when a builder starts to make another image from the same recipe.
REVISION = 3
# Each `copy` entry and each `run` step is a layer, up to this many of each. The rest share one.
OWN_LAYERS = 20
_OTHER_LAYERS = 12  # the foundation, apt, what is built from source, the links, those shared ones, and our own files


class Stage(TextEnum):
    """A part of the work that is kept as an image of its own, so that other profiles and later builds share it."""

    FOUNDATION = "foundation"  # the base, with apt's compiler if the lock has none
    DEVEL = "devel"  # the base with nvcc, for extensions
    STACK = "stack"  # the foundation, with Python, the compiler, torch and all that it needs
    SYSTEM = "system"  # the stack, with the profile's `apt`
    WHEELS = "wheels"  # holds the wheels that are built from source
    PACKAGES = "packages"  # the system, with the other packages
    IMAGE = "image"


@dataclass(frozen=True)
class Recipe:
    """The fields are in the order of the image's layers, from heavy and stable to light and volatile."""

    platform: Platform
    apt: Apt
    foundation: Foundation
    devel: Foundation | None
    python: Package
    stack: tuple[InstallConda | InstallWheels, ...]
    apt_packages: tuple[str, ...]
    # The system packages that only the builds from source get.
    build_apt_packages: tuple[str, ...]
    packages: tuple[InstallWheels, ...]
    installer: Installer | None
    builds: tuple[BuildWheel, ...]
    copies: tuple[Copy, ...]
    scripts: tuple[Run, ...]
    secrets: Secrets | None
    # What goes in /opt/envbuild, and the command that starts the probe there.
    own_files: Mapping[str, Text | Local]
    validator: Text
    # What envbuild adds to site-packages for the local packages.
    site_files: Mapping[str, Text]
    config: ImageConfig
    # The same Python and uv for x86-64, if the image is for another platform. Nothing of them goes in.
    cross_tools: tuple[Package, ...] = ()

    @cached_property
    def input_hash(self) -> str:
        """Covers every input, and nothing that differs between sites or builders."""
        return hash_of(self)

    @cached_property
    def working_hash(self) -> str:
        """Like `input_hash`, but without what `run` and `job` take from the folders of editable packages."""
        if not any(build.is_editable for build in self.builds):
            return self.input_hash
        builds = []
        for build in self.builds:
            if build.is_editable and build.folder:
                files = {name: file for name, file in build.folder.files.items() if needs_a_build(name)}
                build = replace(build, folder=LocalFolder(files))
            builds.append(build)
        return hash_of(replace(self, builds=tuple(builds), site_files={}))

    def hash(self, stage: Stage) -> str:
        foundation = (self.platform, self.apt, self.foundation)
        stack = (*foundation, self.python, self.stack)
        system = (*stack, self.apt_packages)
        inputs = {
            Stage.DEVEL: (self.platform, self.apt, self.devel),
            Stage.FOUNDATION: foundation,
            Stage.STACK: stack,
            Stage.SYSTEM: system,
            Stage.WHEELS: (*system, self.devel, self.build_apt_packages, self.installer, self.builds),
        }
        return hash_of(inputs[stage]) if stage in inputs else self.input_hash

    @property
    def uses_apt(self) -> bool:
        packages = (*self.foundation.apt_packages, *self.apt_packages, *self.build_apt_packages)
        return bool(packages or self.foundation.upgrade or self.devel)

    def require_few_layers(self) -> None:
        steps = len(self.copies[:OWN_LAYERS]) + len(self.scripts[:OWN_LAYERS])
        count = len(self.stack) + len(self.packages) + steps + _OTHER_LAYERS
        if count > limits.LAYERS:
            raise InputError(
                f"the image would have {count} layers besides its base's, and the limit is {limits.LAYERS}",
                "join some `copy` entries, or some `run` steps",
            )

    def snapshot(self, scratch: Path) -> "Recipe":
        """The same recipe over copies of the user's files, so that what it hashes is what is built."""
        builds = [replace(b, folder=b.folder.snapshot(scratch)) if b.folder else b for b in self.builds]
        copies = [replace(copy, source=copy.source.snapshot(scratch)) for copy in self.copies]
        own_files = {
            name: file.snapshot(scratch) if isinstance(file, Local) else file for name, file in self.own_files.items()
        }
        return replace(self, builds=tuple(builds), copies=tuple(copies), own_files=own_files)


def hash_of(value: Any) -> str:
    """A hash of a part of a recipe, or of a tuple of such parts and texts."""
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
