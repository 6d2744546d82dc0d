"""A project's releases in time, from the upload dates that an index gives."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import date

from packaging.specifiers import InvalidSpecifier
from packaging.version import Version

from envbuild.catalog import TORCH_FAMILY
from envbuild.project.requirements.model import admits
from envbuild.resolve.wheels.selection import WheelPlatform, by_version
from envbuild.sources.indexes import PYPI, Sources
from envbuild.sources.links import Link


@dataclass(frozen=True)
class Release:
    """`day` is None if the index gives no dates. `wheel` is the one for the image, if there is one."""

    version: Version
    day: date | None
    wheel: Link | None
    has_wheels: bool
    is_for_image: bool = True  # False if it is yanked, or is for another Python

    @property
    def is_pure(self) -> bool:
        return self.wheel is not None and self.wheel.filename.endswith("-any.whl")


class Releases:
    def __init__(self, platform: WheelPlatform, sources: Sources) -> None:
        self.platform = platform
        self.sources = sources
        self._offered: dict[str, list[Release]] = {}

    def offered(self, name: str) -> list[Release]:
        """All the releases among which a lock chooses, and so none of a namesake on another index. Newest first."""
        if name not in self._offered:
            self._offered[name] = [
                self._release(version, files) for version, files in by_version(self.sources.offered(name), name).items()
            ]
        return self._offered[name]

    def usable(self, name: str) -> list[Release]:
        """The final releases that the image can have without compiling what others get as a wheel. Newest first."""
        return [
            release
            for release in self._releases(name, only_for_image=True)
            if not release.version.is_prerelease and (release.wheel or not release.has_wheels)
        ]

    def day_of(self, name: str, version: str) -> date | None:
        public = Version(Version(version).public)
        return next((release.day for release in self._releases(name) if release.version == public), None)

    def end_of_series(self, name: str, version: str) -> date | None:
        """The day on which the next minor release came out. For the newest series, a day that is yet to come."""
        series = Version(version).release[:2]
        if self.day_of(name, version) is None:
            return None
        later = [release for release in self._releases(name) if release.version.release[:2] > series]
        return min((release.day for release in later if release.day), default=date.max)

    def current_on(self, name: str, day: date) -> Release | None:
        """The newest usable release on that day. If all came later, as for a new Python, then the first of them."""
        dated = [release for release in self.usable(name) if release.day]
        with_wheel = [release for release in dated if release.wheel] or dated
        earlier = (release for release in with_wheel if release.day and release.day <= day)
        return next(earlier, with_wheel[-1] if with_wheel else None)

    def _releases(self, name: str, *, only_for_image: bool = False) -> list[Release]:
        links = self.sources.links(PYPI, name) if name in TORCH_FAMILY else self.sources.candidates(name)
        if only_for_image:
            links = [link for link in links if not link.yanked and self._admits_python(link)]
        return [self._release(version, files) for version, files in by_version(links, name).items()]

    def _release(self, version: Version, files: list[Link]) -> Release:
        return Release(
            version,
            day=min((link.uploaded for link in files if link.uploaded), default=None),
            wheel=self.platform.best_wheel(files),
            has_wheels=any(link.is_wheel for link in files),
            is_for_image=any(not link.yanked and self._admits_python(link) for link in files),
        )

    def _admits_python(self, link: Link) -> bool:
        with suppress(InvalidSpecifier):  # pip ignores one that it cannot read
            return admits(link.requires_python, self.platform.python)
        return True
