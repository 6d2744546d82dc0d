"""Exact fixes for what validation found. The probe has no network, so it can only say what kind of fix is needed."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping
from datetime import date
from typing import Any

from packaging.version import Version

from envbuild.catalog import TORCH_FAMILY, Build, Catalog
from envbuild.lock.model import Lock
from envbuild.plan.alternatives import describe_move, plans_with_other_torch
from envbuild.plan.model import Plan
from envbuild.probe.binary.known_libraries import CUDA_MAJOR
from envbuild.probe.fixes import profile_line
from envbuild.project.requirements.model import Requirement, admits
from envbuild.resolve.solving.solver import Solver
from envbuild.resolve.wheels.releases import Release, Releases
from envbuild.resolve.wheels.selection import WheelPlatform, pin
from envbuild.resolve.wheels.wheel_contents import runs_on_cuda
from envbuild.sources.indexes import Sources

# What the probe says of one finding: its `kind`, its `package`, the general `fix`, and more for some kinds.
Cause = Mapping[str, Any]

_MOST_WHEELS = 3  # each is downloaded to be read, and may be large
_CUDA_IN_NAME = re.compile(r"(?<=-cu)1\d$|(?<=-cuda)1\d(?=x$)")  # as in nvidia-dali-cu12 and cupy-cuda12x
_CUDNN_MAJOR = re.compile(r"libcudnn\w*\.so\.(\d+)")


class Remedies:
    def __init__(self, plan: Plan, lock: Lock, catalog: Catalog, sources: Sources) -> None:
        self.plan = plan
        self.catalog = catalog
        self.sources = sources
        self.locked = {package.name: package for package in lock.packages}
        platform = WheelPlatform.of(lock)
        self.releases = Releases(platform, sources)
        self.solver = Solver(plan, platform, sources, self.locked, lock.parent)
        self.advised: list[str] = []  # the constraints of earlier fixes, which later ones must go with

    def fixes_for(self, causes: Iterable[Cause]) -> Iterator[tuple[Cause, str]]:
        """Each cause with its exact fix, or with the general one if the index shows no better."""
        # A limit on a dependency can give way to the other fixes, so it comes last.
        for cause in sorted(causes, key=lambda cause: cause["kind"] == "dependency"):
            yield cause, self._fix_for(cause)

    def _fix_for(self, cause: Cause) -> str:
        name, general = cause["package"], str(cause["fix"])
        if name not in self.locked:  # a `run` step installed it
            return general
        if cause["kind"] == "dependency":
            return self._for_dependency(name, cause["dependency"]) or general
        if cause["kind"] == "cuda":
            return self._for_cuda(name, cause["missing"], cause["present"]) or general
        exact = self._for_torch(name) if cause["kind"] == "torch" else self._headless_twin(name)
        return f"{exact}; or {general}" if exact else general

    def _for_dependency(self, name: str, dependency: str) -> str:
        """Take the newer of the two back to the time of the older."""
        if dependency not in self.locked:
            return ""
        released, dependency_released = self._day_of(name), self._day_of(dependency)
        if not released or not dependency_released:
            return ""
        if dependency_released < released:
            return self._limit_to(name, dependency_released, dependency)
        if dependency in TORCH_FAMILY:
            return self._torch_of(dependency, released, name)
        return self._limit_to(dependency, released, name)

    def _limit_to(self, name: str, day: date, other: str) -> str:
        """The limit that keeps `name` at its series of that day, or at the oldest since that the rest allows."""
        then = self.releases.current_on(name, day)
        installed = Version(self.locked[name].version)
        if name in TORCH_FAMILY or then is None or then.version >= installed:
            return ""
        versions = [release.version for release in self.releases.usable(name)]
        later = sorted(version for version in versions if then.version < version <= installed)
        series = [_series(version) for version in later if _series(version) != _series(then.version)]
        bounds = [".".join(map(str, numbers)) for numbers in dict.fromkeys(series)] or [str(later[0])]
        # The looser a limit, the sooner it resolves.
        first = bisect_left(bounds, True, key=lambda bound: self._resolves(name, f"<{bound}"))
        if first == len(bounds):
            return ""
        edit = self._edit(name, f"<{bounds[first]}", then.version)
        return f"{edit}, since {other} {self.locked[other].version} is from the time of {name} {then.version}"

    def _resolves(self, name: str, specifier: str) -> bool:
        return self.solver.fits_with([*self.advised, name + specifier], unpinned=self._pinned_entry(name))

    def _torch_of(self, companion: str, day: date, other: str) -> str:
        """The move to the torch of that day, or to the first one since for the profile's Python."""
        then = self.releases.current_on(companion, day)
        if then is None or _series(then.version) >= _series(Version(self.locked[companion].version)):
            return ""
        known = [build for build in self.catalog.builds if build.version_of(companion)]
        builds = [build for build in known if _series(Version(build.version_of(companion))) == _series(then.version)]
        move = self._move_to(builds)
        return f"{move}, since {other} {self.locked[other].version} is from {day:%B %Y}" if move else ""

    def _for_torch(self, name: str) -> str:
        """The last release from the time when the image's torch was current."""
        then = self._release_for_our_torch(name)
        if then is None or then.version == Version(self.locked[name].version):
            return ""
        return f"{self._edit(name, f'=={then.version}', then.version)}, which is from the time of this torch"

    def _for_cuda(self, name: str, missing: list[str], present: list[str]) -> str:
        twin = _CUDA_IN_NAME.sub(self.plan.build.cuda.partition(".")[0], name)
        if rename := self._rename(name, twin):
            return rename
        for release in self._near_our_torch(name)[:_MOST_WHEELS]:
            if self._runs_on(name, release, present):
                return self._edit(name, f"=={release.version}", release.version)
        cuda, cudnn = _majors(CUDA_MAJOR, missing), _majors(_CUDNN_MAJOR, missing)
        return self._move_to(
            build
            for build in self.catalog.builds
            if build.cuda.partition(".")[0] in (cuda or {self.plan.build.cuda.partition(".")[0]})
            and (not cudnn or build.cudnn.partition(".")[0] in cudnn)
            and (cuda or cudnn)
        )

    def _near_our_torch(self, name: str) -> list[Release]:
        """The last release of each other series. The nearest to the time of the image's torch comes first."""
        then = self._release_for_our_torch(name)
        usable = [release for release in self.releases.usable(name) if release.wheel]
        last = list({_series(release.version): release for release in reversed(usable)}.values())
        series = [_series(release.version) for release in last]
        start = bisect_left(series, _series(then.version)) if then else len(series)
        nearest = sorted(last, key=lambda release: abs(last.index(release) - start))
        installed = _series(Version(self.locked[name].version))
        return [release for release in nearest if _series(release.version) != installed]

    def _runs_on(self, name: str, release: Release, present: list[str]) -> bool:
        if release.wheel is None:
            return False
        wheel = pin(name, str(release.version), release.wheel, self.sources)
        return runs_on_cuda(self.sources.file_of(wheel), self.plan.build.cuda, present, self.sources.store.cache_dir)

    def _headless_twin(self, name: str) -> str:
        return self._rename(name, f"{name}-headless")

    def _rename(self, name: str, twin: str) -> str:
        """The edit that asks for another package in place of this one, if the profile names it and that one exists."""
        entry = next((entry for entry in self.solver.requested.from_indexes if entry.name == name), None)
        if entry is None or twin == name or self.locked[name].needed_by:
            return ""
        versions = [str(release.version) for release in self.releases.usable(twin)]
        if not versions:
            return ""
        specifier = entry.specifier if any(map(entry.admits, versions)) else ""
        return f"write `{twin}{entry.extras_suffix}{specifier}` for `{entry.pep508}`"

    def _edit(self, name: str, specifier: str, wanted: Version) -> str:
        """The edit that gives a package this limit: a new constraint, unless an entry stands in its way."""
        entry = self._pinned_entry(name)
        if entry and not admits(entry.specifier, str(wanted)):
            return f"write `{name}{entry.extras_suffix}{specifier}` for `{entry.pep508}`"
        self.advised.append(name + specifier)
        return f"add {profile_line('constraints', [name + specifier])}"

    def _pinned_entry(self, name: str) -> Requirement | None:
        return next((entry for entry in self.solver.requested.about(name) if entry.specifier), None)

    def _move_to(self, builds: Iterable[Build]) -> str:
        other = next(plans_with_other_torch(self.plan, list(builds), self.catalog), None)
        return describe_move(self.plan.profile, other) if other else ""

    def _release_for_our_torch(self, name: str) -> Release | None:
        end = self.releases.end_of_series("torch", self.plan.build.torch)
        is_from_an_index = not any(entry.location for entry in self.solver.requested.about(name))
        return self.releases.current_on(name, end) if end and is_from_an_index else None

    def _day_of(self, name: str) -> date | None:
        return self.releases.day_of(name, self.locked[name].version)


def _series(version: Version) -> tuple[int, ...]:
    return (*version.release, 0)[:2]


def _majors(pattern: re.Pattern[str], libraries: list[str]) -> set[str]:
    return {found[1] for found in map(pattern.match, libraries) if found}
