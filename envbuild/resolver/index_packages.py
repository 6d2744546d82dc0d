"""Packages from indexes: uv chooses their versions, and envbuild a file of each version."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

from packaging.version import Version

from envbuild.catalog import COMPANIONS
from envbuild.common.errors import EnvbuildError, InputError
from envbuild.common.urls import without_login
from envbuild.lock.model import Package, SourceKind
from envbuild.resolver import uv
from envbuild.resolver.selection import WheelPlatform, by_version
from envbuild.sources.indexes import PYPI, Link, Source, Sources

PARALLEL_REQUESTS = 6
_MOST_PINS_RETRIED = 50  # each costs a run of uv

Pins = dict[str, uv.Pin]


class IndexPackages:
    """`previous` holds the earlier lock's packages that should stay, by name. The `pinned` versions come first."""

    def __init__(
        self,
        platform: WheelPlatform,
        sources: Sources,
        previous: Mapping[str, Package],
        pinned: Mapping[str, str] | None = None,
    ) -> None:
        self.pinned = pinned or {}
        self.platform = platform
        self.sources = sources
        self.previous = previous

    def solve(self, question: uv.Question) -> dict[str, uv.Pin]:
        """Choose a version of each package that is needed.

        uv takes the newest release even if its wheels are all for newer systems. An older wheel is better than
        building that release from source, so uv is asked again for those.
        """
        earlier = {name: package.version for name, package in self.previous.items()}
        question = replace(question, preferred={**earlier, **self.pinned})
        pins = uv.resolve(self.sources, self.platform, question)
        insisted: dict[str, str] = {}
        for name in self._moved(pins)[:_MOST_PINS_RETRIED]:
            for constraint in self._ways_to_insist(name):
                stricter = replace(question, constraints=[*question.constraints, constraint])
                with suppress(EnvbuildError):
                    pins, question = uv.resolve(self.sources, self.platform, stricter), stricter
                    insisted[name] = self.pinned[name]
                    break
        if unfit := self._with_unfit_wheels(pins):
            with suppress(InputError):  # no older wheel fits either
                stricter = replace(question, wheels_only=[*question.wheels_only, *unfit])
                pins = uv.resolve(self.sources, self.platform, stricter)
        # uv gives no version for a package that it was told the URL of.
        return {name: replace(pin, version=insisted.get(name, pin.version)) for name, pin in pins.items()}

    def _moved(self, pins: Pins) -> list[str]:
        """The pinned versions that uv passed over. A preference yields to any release in a site's extra index."""
        return [
            name for name, version in self.pinned.items() if name in pins and pins[name].version not in ("", version)
        ]

    def _ways_to_insist(self, name: str) -> list[str]:
        """The constraints that would get a pinned version, unless it would have to be compiled for want of a wheel.

        If an extra index has that version only for other Pythons, uv looks no further, and must be told the file.
        """
        files = self.files(name, self.pinned[name])
        wheel = self.platform.best_wheel(files)
        if not files or (not wheel and any(link.is_wheel for link in files)):
            return []
        constraints = [f"{name}=={self.pinned[name]}"]
        if wheel and wheel.source == PYPI and self.sources.site_extras:
            constraints.append(f"{name} @ {without_login(wheel.url)}")
        return constraints

    def _with_unfit_wheels(self, pins: Mapping[str, uv.Pin]) -> list[str]:
        """The packages whose pinned release has wheels, but none for this image."""

        def has_unfit_wheels(name: str) -> bool:
            version = pins[name].version
            if not version or name in COMPANIONS or self.reusable(name, version):
                return False
            links = self.files(name, version)
            return any(link.is_wheel for link in links) and not self.platform.best_wheel(links)

        with ThreadPoolExecutor(PARALLEL_REQUESTS) as pool:
            answers = pool.map(has_unfit_wheels, pins)
            return [name for name, is_unfit in zip(pins, answers, strict=True) if is_unfit]

    def files(self, name: str, version: str, *, default_index: bool = True) -> list[Link]:
        """The files of one release. If another source has a usable one, those of the default index are left out."""
        releases = by_version(self.sources.candidates(name, default_index=default_index), name)
        links = releases.get(Version(version), [])
        private = [link for link in links if link.source != PYPI]
        public_names = {link.filename for link in links if link.source == PYPI}
        has_private_archive = any(not link.is_wheel and link.filename not in public_names for link in private)
        # The default index's file of the same version may be a stranger's, however well it suits the platform.
        if self.platform.best_wheel(private) or has_private_archive:
            return private
        return links

    def reusable(self, name: str, version: str) -> Package | None:
        """The wheel that was locked before, if it has this version, still installs, and its source still counts."""
        package = self.previous.get(name)
        if package and package.version == version and self.platform.installs(package.filename):
            return package if self._source_still_counts(package) else None
        return None

    def _source_still_counts(self, package: Package) -> bool:
        if package.source == SourceKind.SITE:
            return True
        if package.source != SourceKind.PYPI:
            return Source(package.source, package.location) in (*self.sources.indexes, *self.sources.find_links)
        # The profile may have gained an index since, which then outranks the default one.
        if any(self.sources.links(index, package.name) for index in self.sources.indexes):
            return any(link.sha256 == package.sha256 for link in self.sources.candidates(package.name))
        return True
