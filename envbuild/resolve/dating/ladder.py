"""The releases that one package may have at some time: the series of that day first, and then the later ones."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date

from packaging.version import Version

from envbuild.resolve.wheels.releases import Release


@dataclass(frozen=True, order=True)
class Cutoff:
    """It means the series that was current on `day`, at its newest patch up to `last_day`. The earlier is the lesser.

    `pin` is the pinned package whose time it is, as "openai 1.54.0". It is empty for the profile's `as_of`.
    """

    day: date
    last_day: date
    pin: str = field(default="", compare=False)


@dataclass(frozen=True)
class Rung:
    """One series, up to the release that is wanted of it."""

    lowest: Version
    highest: Version


@dataclass(frozen=True)
class Ladder:
    """`of_its_time` is the release that the cutoff means, or None if all came later.

    The first of the `rungs` ends at that release, unless `why_later` says what rules it out.
    """

    cutoff: Cutoff
    of_its_time: Version | None
    rungs: tuple[Rung, ...]
    why_later: str = ""

    @property
    def aim(self) -> Version:
        return self.rungs[0].highest


NO_WHEEL = "no wheel of that time fits this image"
NOT_OUT_YET = "nothing that fits was out yet"
OLDER_THAN_PYTHON = "the release of that time is older than this Python"


def make_ladder(
    releases: Sequence[Release], cutoff: Cutoff, *, not_before: date | None = None, may_be_built: bool = False
) -> Ladder | None:
    """`releases` are the dated ones that the profile allows, newest first. With none, there is no ladder.

    `not_before` is the day of the image's Python, for a package that has to know it. A package that `may_be_built`
    keeps a release that has only its source, if that takes no compiler.
    """
    releases = [release for release in releases if not release.version.is_prerelease] or releases
    if not releases:
        return None
    current = _current(releases, cutoff)
    of_its_time = current.version if current else None
    aim = current or _newest_patch(releases[-1], releases, date.max)
    why_later = "" if current else NOT_OUT_YET
    if not_before and not_before > cutoff.day:
        with_python = _current(releases, Cutoff(not_before, max(not_before, cutoff.last_day)))
        if with_python and with_python.version > aim.version:
            aim, why_later = with_python, OLDER_THAN_PYTHON

    later = [release for release in reversed(releases) if release.version > aim.version and release.wheel]
    is_pure_source = not aim.has_wheels and bool(later) and later[0].is_pure
    if aim.wheel or not later or (may_be_built and is_pure_source):
        candidates = later or [release for release in reversed(releases) if release.version > aim.version]
        first = Rung(min(one.version for one in releases if _series(one) == _series(aim)), aim.version)
        return Ladder(cutoff, of_its_time, (first, *_rungs(candidates)), why_later)
    # A patch release whose wheels are missing says nothing against the one before it.
    with_wheel = [one for one in releases if one.wheel and _series(one) == _series(aim) and one.version < aim.version]
    rungs = (*_rungs(with_wheel[::-1]), *_rungs(later))
    return Ladder(cutoff, of_its_time, rungs, NO_WHEEL)


def _current(newest_first: Sequence[Release], cutoff: Cutoff) -> Release | None:
    then = next((release for release in newest_first if release.day and release.day <= cutoff.day), None)
    return _newest_patch(then, newest_first, cutoff.last_day) if then else None


def _newest_patch(release: Release, newest_first: Sequence[Release], last_day: date) -> Release:
    return next(one for one in newest_first if _series(one) == _series(release) and one.day and one.day <= last_day)


def _rungs(oldest_first: Sequence[Release]) -> list[Rung]:
    series: dict[tuple[int, ...], list[Version]] = {}
    for release in oldest_first:
        series.setdefault(_series(release), []).append(release.version)
    return [Rung(versions[0], versions[-1]) for versions in series.values()]


def _series(release: Release) -> tuple[int, ...]:
    return (release.version.epoch, release.version.major, release.version.minor)
