"""Packages from indexes: uv chooses their versions, and envbuild a file of each version."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial

from packaging.version import Version

from envbuild.catalog import COMPANIONS
from envbuild.common.errors import EnvbuildError, InputError
from envbuild.lock.model import Package, SourceKind
from envbuild.project.requirements.model import Requirement
from envbuild.project.requirements.pip_options import wheels
from envbuild.resolve.wheels import uv
from envbuild.resolve.wheels.hashes import allowed_links
from envbuild.resolve.wheels.index_pages import Pages
from envbuild.resolve.wheels.kept_wheels import solve_with_kept
from envbuild.resolve.wheels.releases import Releases
from envbuild.resolve.wheels.selection import WheelPlatform, by_version, is_allowed_kind
from envbuild.resolve.wheels.uv import Pins
from envbuild.sources.indexes import PYPI, Sources, ask_each
from envbuild.sources.links import Link, Source

_MOST_PINS_RETRIED = 50  # each costs a run of uv


def needs_in(pins: Pins) -> dict[str, list[str]]:
    """What each package of a solution needs directly."""
    needs: dict[str, list[str]] = {name: [] for name in pins}
    for name, pin in pins.items():
        for parent in pin.needed_by:
            needs.setdefault(parent, []).append(name)
    return needs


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
        self.preferred = {name: package.version for name, package in previous.items()} | dict(self.pinned)
        self._went_back: dict[str, tuple[str, str]] = {}  # for want of a wheel: to which version, and from which
        self._pages = Pages(sources)
        self.releases = Releases(platform, sources)
        self._release = cache(self._read_release)

    def is_at_its_pin(self, name: str, version: str) -> bool:
        """Whether this is the version that the earlier lock, the parent or the project's lock has."""
        return name in self.preferred and Version(self.preferred[name]) == Version(version)

    def solve(self, question: uv.Question) -> dict[str, uv.Pin]:
        """Choose a version of each package that is needed.

        uv takes the newest release even if its wheels are all for newer systems. An older wheel is better than
        building that release from source, so uv is asked again for those.
        """
        question = replace(question, preferred=self.preferred)
        pins = self._resolve(question)
        for name in self._moved(pins)[:_MOST_PINS_RETRIED]:
            stricter = replace(question, constraints=[*question.constraints, f"{name}=={self.pinned[name]}"])
            with suppress(EnvbuildError):
                pins, question = self._resolve(stricter), stricter
        if unfit := self._with_unfit_wheels(pins, question):
            with suppress(InputError):  # no older wheel fits either
                stricter = replace(question, wheels_only=[*question.wheels_only, *unfit])
                newest, pins = pins, self._resolve(stricter)
                self._went_back |= {name: (pins[name].version, newest[name].version) for name in unfit if name in pins}
        return pins

    def solve_with_wheels_as_in(self, earlier: Pins, question: uv.Question) -> Pins:
        """Solve a variant of the question that gave the `earlier` pins. It fails rather than compile more than they."""
        compiled = self._with_unfit_wheels(earlier, question)
        # Naming these at once keeps uv from building their old releases, only to learn what those need.
        binaries = [name for name in self._may_be_wheels(earlier, question) if self._is_binary(name, earlier[name])]
        wheels_only = [*question.wheels_only, *binaries]
        question = replace(question, preferred=self.preferred, refresh=False)
        while True:
            pins = self._resolve(replace(question, wheels_only=wheels_only))
            unfit = [name for name in self._with_unfit_wheels(pins, question) if name not in (*compiled, *wheels_only)]
            if not unfit:
                return pins
            wheels_only += unfit

    def _resolve(self, question: uv.Question) -> Pins:
        resolve = partial(uv.resolve, self.sources, self.platform, pages=self._pages)
        if self.pinned:  # a project's own lock says which files count
            return resolve(question)
        reusable = ask_each(lambda name: self.reusable(name, self.previous[name].version), self.previous)
        options = question.pip_options
        kept = {one.name: one for one in reusable if one and is_allowed_kind(one.filename, one.name, options)}
        return solve_with_kept(question, kept, resolve, self.releases) or resolve(question)

    def tell_of_missing_wheels(self, pins: Pins) -> None:
        """Name the packages of this solution that are older because their newest release has no wheel."""
        for name, (version, newest) in sorted(self._went_back.items()):
            if name in pins and pins[name].version == version:
                self.sources.progress.step(f"{name} went back to {version}: {newest} has no wheel for this image")

    def _may_be_wheels(self, pins: Pins, question: uv.Question) -> list[str]:
        """The packages from indexes whose file is still to be chosen, and that need not be built from source."""
        switch = wheels(question.pip_options)
        names = [name for name, pin in pins.items() if pin.version and not self.reusable(name, pin.version)]
        return [name for name in names if name not in COMPANIONS and not switch.is_off(name)]

    def _is_binary(self, name: str, pin: uv.Pin) -> bool:
        wheel = self.platform.best_wheel(self.files(name, pin.version))
        return wheel is not None and not wheel.filename.endswith("-any.whl")

    def _moved(self, pins: Pins) -> list[str]:
        """The pinned versions that uv passed over, but for those that would be compiled for want of a wheel."""
        moved = []
        for name, version in self.pinned.items():
            if name in pins and pins[name].version and Version(pins[name].version).public != Version(version).public:
                files = self.files(name, version)
                if self.platform.best_wheel(files) or (files and not any(link.is_wheel for link in files)):
                    moved.append(name)
        return moved

    def _with_unfit_wheels(self, pins: Pins, question: uv.Question) -> list[str]:
        """The packages whose pinned release has wheels, but none for this image."""

        def has_unfit_wheels(name: str) -> bool:
            links = self.files(name, pins[name].version)
            return any(link.is_wheel for link in links) and not self.platform.best_wheel(links)

        names = self._may_be_wheels(pins, question)
        return [name for name, is_unfit in zip(names, ask_each(has_unfit_wheels, names), strict=True) if is_unfit]

    def files(
        self, name: str, version: str, *, default_index: bool = True, entries: Iterable[Requirement] = ()
    ) -> list[Link]:
        """The files of one release, from the most trusted sources that have a usable one.

        The hashes of the `entries` come first, since they name the very files.
        """
        links = allowed_links(self._release(name, Version(version), default_index), entries)
        links = [link for link in links if link.source not in self.sources.late_indexes] or links
        named = [link for link in links if link.source != PYPI]
        mirrors = set()
        if len({link.source for link in named}) > 1:
            mirrors = {link.source for link in self.sources.own_and_public(name)[1]}
        public_names = {link.filename for link in links if link.source == PYPI}
        # The default index's file of the same version may be a stranger's, however well it suits the platform.
        for private in ([link for link in named if link.source not in mirrors], named):
            has_private_archive = any(not link.is_wheel and link.filename not in public_names for link in private)
            if self.platform.best_wheel(private) or has_private_archive:
                return private
        return links

    def _read_release(self, name: str, version: Version, default_index: bool) -> list[Link]:
        return by_version(self.sources.candidates(name, default_index=default_index), name).get(version, [])

    def reusable(self, name: str, version: str) -> Package | None:
        """The wheel that was locked before, if it has this version, still installs, and its source still counts."""
        package = self.previous.get(name)
        if package and package.version == version and self.platform.installs(package.filename):
            return package if self._source_still_counts(package) else None
        return None

    def _source_still_counts(self, package: Package) -> bool:
        sources = self.sources
        if sources.is_confined(package.name):
            return False
        if package.source == SourceKind.SITE:
            return True
        if package.source != SourceKind.PYPI:
            named = (*sources.indexes, *sources.late_indexes, *sources.find_links)
            return Source(package.source, package.location) in named
        # The profile may have gained an index since, which then outranks the default one.
        if any(sources.links(index, package.name) for index in sources.indexes):
            return any(link.sha256 == package.sha256 for link in self.files(package.name, package.version))
        return True
