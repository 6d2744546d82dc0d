"""What `init --from` asks about the inside of packages. It reads metadata and lists of files, and builds nothing."""

import zipfile
from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from pathlib import Path

from envbuild.catalog import TORCH_FAMILY
from envbuild.common.errors import EnvbuildError, HostError
from envbuild.common.markers import holds
from envbuild.lock.model import SourceKind
from envbuild.project.requirements.model import Requirement
from envbuild.resolve.wheels.dependencies import parse_dependencies
from envbuild.resolve.wheels.metadata import Metadata, served_metadata, wheel_metadata
from envbuild.resolve.wheels.selection import by_version
from envbuild.sources.indexes import Sources, ask_each
from envbuild.sources.links import Link, Source

_LARGEST_WHEEL = 5_000_000
_MOST_WHEELS = 30
# What a package needs further down changes with releases that only the lock chooses.
_LEVELS = 3
# Python is still to be chosen, so a dependency counts only if it is for the old and the new.
_PYTHONS = ("3.7.0", "3.14.0")


class IndexContents:
    """Each question is about the newest release that fits, of those that were out on the day `as_of`."""

    def __init__(self, sources: Sources, as_of: date | None, machine: str) -> None:
        self.sources = sources
        self.as_of = as_of
        self.machine = machine

    def brought_by(self, requirements: Sequence[Requirement]) -> set[str]:
        names = {entry.name for entry in requirements}
        level = list(requirements)
        for _ in range(_LEVELS):
            needed = [entry for entries in ask_each(self._needs, self._askable(level)) for entry in entries]
            level = list({entry.name: entry for entry in needed if entry.name not in names}.values())
            names |= {entry.name for entry in level}
        return names

    def modules_of(self, requirements: Sequence[Requirement]) -> set[str]:
        listings = ask_each(self._modules, self._askable(requirements)[:_MOST_WHEELS])
        return {module for modules in listings for module in modules}

    def has_wheels(self, requirement: Requirement) -> bool:
        files = self._files(requirement)
        return not files or any(map(self._is_for_the_image, files))

    def is_dead(self, page: str) -> bool:
        try:
            self.sources.links(Source(SourceKind.FIND_LINKS, page), "any")
        except HostError:
            return bool(self.sources.candidates("numpy"))
        return False

    def _askable(self, requirements: Sequence[Requirement]) -> list[Requirement]:
        """envbuild takes the torch family from another index."""
        return [entry for entry in dict.fromkeys(requirements) if not entry.location and entry.name not in TORCH_FAMILY]

    def _files(self, requirement: Requirement) -> list[Link]:
        releases = by_version(self.sources.candidates(requirement.name), requirement.name)
        admitted = [version for version in releases if requirement.admits(str(version))]
        final = [version for version in admitted if not version.is_prerelease]
        fitting = [releases[version] for version in final or admitted]
        return next((files for files in fitting if any(map(self._was_out, files))), fitting[-1] if fitting else [])

    def _was_out(self, link: Link) -> bool:
        return not link.yanked and not (self.as_of and link.uploaded and link.uploaded > self.as_of)

    def _is_for_the_image(self, link: Link) -> bool:
        name = link.filename
        return link.is_wheel and (name.endswith("-any.whl") or ("linux" in name and self.machine in name))

    def _wheel(self, requirement: Requirement) -> Link | None:
        return next(filter(self._is_for_the_image, reversed(self._files(requirement))), None)

    def _needs(self, requirement: Requirement) -> list[Requirement]:
        wheel = self._wheel(requirement)
        needed = []
        with suppress(EnvbuildError, ValueError, KeyError):  # the lock will say what is wrong with its metadata
            metadata = self._metadata(wheel) if wheel else None
            for one in parse_dependencies(metadata.requires if metadata else ()):
                if all(holds(one.marker, python, self.machine, requirement.extras) for python in _PYTHONS):
                    needed.append(Requirement(one.name, one.specifier, tuple(sorted(one.extras)), location=one.url))
        return needed

    def _metadata(self, wheel: Link) -> Metadata | None:
        """Many mirrors serve no metadata apart from the wheel."""
        if served := served_metadata(wheel, self.sources.http):
            return served
        path = self._if_small(wheel)
        return wheel_metadata(path, wheel.filename) if path else None

    def _modules(self, requirement: Requirement) -> set[str]:
        wheel = self._wheel(requirement)
        path = self._if_small(wheel) if wheel else None
        if not path or not zipfile.is_zipfile(path):
            return set()
        with zipfile.ZipFile(path) as archive:
            return {name.partition("/")[0].partition(".")[0] for name in archive.namelist()}

    def _if_small(self, wheel: Link) -> Path | None:
        """The wheel's file. It stays in the store, where a build finds it."""
        store = self.sources.store
        is_small = 0 < (wheel.size or store.size_of(wheel.url) or 0) <= _LARGEST_WHEEL
        return store.path(store.download(wheel.url, wheel.sha256)) if is_small else None
