"""Remedies for code that was written for another release of a package which it uses."""

import re
from bisect import bisect_left
from collections.abc import Generator, Iterator, Mapping
from contextlib import suppress
from datetime import date
from typing import Any

from packaging.version import Version

from envbuild.catalog import TORCH_FAMILY, Build
from envbuild.lock.model import SourceKind
from envbuild.probe.fixes import Fix, advice
from envbuild.resolve.advice.definitions import Lacks, NeverHad, find_boundary
from envbuild.resolve.advice.for_the_build import BuildRemedies
from envbuild.resolve.advice.options import A_YEAR, Options, series_of


class DependencyRemedies:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.locked = options.locked
        self.releases = options.releases

    def for_dependency(self, user: str, name: str, lacks: Mapping[str, Any]) -> Iterator[Fix]:
        """`user` is the package that does not work with the one called `name`, or "" for the user's own code."""
        users_day, day = self.options.day_of(user) if user else None, self.options.day_of(name)
        if name in TORCH_FAMILY:
            if users_day and day and day < users_day:
                yield from self._back_to(user, day, name)
            elif users_day:
                yield from self._torch_of(name, users_day, user)
            elif user:
                yield from BuildRemedies(self.options).for_torch(user)
            elif name != "torch":  # whose wheels are too large to be read
                yield from self._torch_with(name, Lacks.of(lacks))
            return
        if self.locked[name].source == SourceKind.GIT:
            yield from self.options.commit_of(name, users_day or self.options.end_of_our_torch(), user or "this torch")
            return
        if users_day and day and users_day <= day:
            yield from self._back_to(name, users_day, user)
        try:
            is_shown = yield from self._where_it_is(name, lacks)
        except NeverHad:
            yield advice(f"no release of {name} with {Lacks.of(lacks)} was found for this Python: is the name right?")
            return
        if users_day and day and day < users_day:
            yield from self._back_to(user, day, name)
        elif user and self.locked[user].source == SourceKind.GIT:
            yield from self.options.commit_of(user, day, f"{name} {self.locked[name].version}")
        if lacks and not is_shown:
            yield from self._a_step_back(name)

    def _where_it_is(self, name: str, lacks: Mapping[str, Any]) -> Generator[Fix, None, bool]:
        """The nearest release that has what was looked for. Return whether the error or the wheels show one."""
        installed = Version(self.locked[name].version)
        if (gone := lacks.get("removed_in")) and Version(gone) <= installed:
            yield self.options.limit(name, f"<{gone}", f"as the error says that {name} {gone} removed it")
            return True
        if not self.options.is_from_an_index(name):
            return False
        wanted = Lacks.of(lacks)
        boundary = find_boundary(name, installed, self.releases.usable(name), wanted, self.options.sources)
        if boundary and boundary.having < installed:
            yield self.options.limit(name, f"<{_short(boundary.lacking)}", f"since {boundary.lacking} dropped {wanted}")
        elif boundary:
            yield self.options.limit(name, f">={_short(boundary.having)}", f"the first with {wanted}")
        return bool(boundary)

    def _a_step_back(self, name: str) -> Iterator[Fix]:
        """The series of a year before, or with no dates the one before. The next build shows if that is enough."""
        installed, day = Version(self.locked[name].version), self.options.day_of(name)
        older = [release for release in self.releases.usable(name) if series_of(release.version) < series_of(installed)]
        if not older or not self.options.is_from_an_index(name):
            return
        then = next((one for one in older if day and one.day and one.day <= day - A_YEAR), older[0])
        yield self.options.limit(name, f"<{self._bounds_above(name, then.version)[0]}", "as a first step back in time")

    def _back_to(self, name: str, day: date, other: str) -> Iterator[Fix]:
        """The limit that keeps `name` at its series of that day, or at the oldest since that the rest allows."""
        then = self.releases.current_on(name, day)
        if name in TORCH_FAMILY or then is None or then.version >= Version(self.locked[name].version):
            return
        reason = f"since {other} {self.locked[other].version} is from the time of {name} {then.version}"
        fixes = [self.options.limit(name, f"<{bound}", reason) for bound in self._bounds_above(name, then.version)]
        # The looser a limit, the sooner it fits.
        first = 0 if self.options.fits(fixes[0]) else bisect_left(fixes, True, 1, key=self.options.fits)
        yield from fixes[first : first + 1]

    def _bounds_above(self, name: str, version: Version) -> list[str]:
        """The later series up to the installed one, or else the next release."""
        installed = Version(self.locked[name].version)
        later = sorted(
            {installed, *(one for one in map(Version, self.options.versions(name)) if version < one < installed)}
        )
        series = dict.fromkeys(series_of(one) for one in later if series_of(one) != series_of(version))
        return [".".join(map(str, parts)) for parts in series] or [later[0].public]

    def _torch_of(self, companion: str, day: date, other: str) -> Iterator[Fix]:
        """The move to the torch of that day, or to the first one since for the profile's Python."""
        then = self.releases.current_on(companion, day)
        if then is None or series_of(then.version) >= series_of(Version(self.locked[companion].version)):
            return
        reason = f"since {other} {self.locked[other].version} is from {day:%B %Y}"
        yield from self.options.move_to(self._builds_with(companion, then.version), reason)

    def _torch_with(self, companion: str, wanted: Lacks) -> Iterator[Fix]:
        """The move to the nearest torch whose companion has what the user's code looks for."""
        installed = Version(Version(self.locked[companion].version).public)
        with suppress(NeverHad):
            if found := find_boundary(
                companion, installed, self.releases.usable(companion), wanted, self.options.sources
            ):
                yield from self.options.move_to(
                    self._builds_with(companion, found.having), f"whose {companion} has {wanted}"
                )

    def _builds_with(self, companion: str, version: Version) -> list[Build]:
        known = [build for build in self.options.catalog.builds if build.version_of(companion)]
        return [build for build in known if series_of(Version(build.version_of(companion))) == series_of(version)]


def _short(version: Version) -> str:
    """0.26.0 as 0.26."""
    return re.sub(r"^(\d+\.\d+)\.0$", r"\1", str(version))
