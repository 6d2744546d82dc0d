"""Exact fixes for what validation found. The probe has no network, so it can only say what kind of fix is needed."""

import re
from bisect import bisect_left
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import date, timedelta
from typing import Any

from packaging.requirements import Requirement
from packaging.version import Version

from envbuild.catalog import TORCH_FAMILY, Build, Catalog
from envbuild.common.urls import at_commit
from envbuild.common.versions import numbers
from envbuild.lock.model import Lock, SourceKind
from envbuild.plan.alternatives import plans_with_other_torch
from envbuild.plan.model import Plan
from envbuild.probe.binary.known_libraries import CUDA_MAJOR
from envbuild.probe.fixes import ADD, SET, Edit, Finding, Fix, add, advice, set_variable
from envbuild.project.requirements.model import admits
from envbuild.resolve.advice import entries
from envbuild.resolve.advice.definitions import Lacks, NeverHad, find_boundary
from envbuild.resolve.wheels.releases import Release, Releases
from envbuild.resolve.wheels.selection import WheelPlatform, pin
from envbuild.resolve.wheels.wheel_contents import runs_on_cuda
from envbuild.sources import git
from envbuild.sources.indexes import Sources
from envbuild.store.workspace import scratch_folder

_MOST_WHEELS = 3  # each is downloaded to be read, and may be large
_CUDA_IN_NAME = re.compile(r"(?<=-cu)1\d$|(?<=-cuda)1\d(?=x$)")  # as in nvidia-dali-cu12 and cupy-cuda12x
_CUDNN_MAJOR = re.compile(r"libcudnn\w*\.so\.(\d+)")
_A_YEAR = timedelta(days=365)


class Remedies:
    """`lock_with` tries a fix, together with those that are already chosen. It gives None if they cannot be locked."""

    def __init__(
        self, plan: Plan, lock: Lock, catalog: Catalog, sources: Sources, lock_with: Callable[[Fix], Lock | None]
    ) -> None:
        self.plan = plan
        self.profile = entries.as_it_applies(plan.profile, WheelPlatform.of(lock))
        self.catalog = catalog
        self.sources = sources
        self.lock_with = lock_with
        self.locked = {package.name: package for package in lock.packages}
        self.releases = Releases(WheelPlatform.of(lock), sources)

    def fixes_for(self, finding: Finding) -> Iterator[Fix]:
        """The fixes that may help, the best first. They have yet to be held against `fits`."""
        cause = finding.cause or {}
        kind, name = cause.get("kind"), cause.get("package", "")
        if name and name not in self.locked:  # a `run` step installed it
            kind = None
        if kind == "module":
            yield from self._for_module(cause["module"])
        elif kind == "dependency" and cause["dependency"] in self.locked:
            yield from self._for_dependency(name, cause["dependency"], cause.get("lacks", {}))
        elif kind == "torch":
            yield from self._for_torch(name)
        elif kind == "cuda":
            yield from self._for_cuda(name, cause["missing"], cause["present"])
        elif kind == "nvidia":
            yield from self._for_nvidia(Requirement(cause["requirement"]))
        elif kind == "library":
            yield from self._twin(name, f"{name}-headless")
        if finding.fix.edits:
            yield from self._as_the_probe_says(finding.fix)
        if kind == "protobuf":
            fix = set_variable("PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION", "python")
            yield replace(fix, reason="which is slower, but reads old descriptors")

    def fits(self, fix: Fix) -> bool:
        """Whether the fix can be locked, and the solver has not got round another package's limits to do it."""
        lock = self.lock_with(fix)
        if lock is None:
            return False
        if any(edit.action == SET and edit.key in ("torch", "cuda", "python") for edit in fix.edits):
            return True
        were_wheels = {name for name, package in self.locked.items() if package.filename.endswith(".whl")}
        asked_for = " ".join(edit.value for edit in fix.edits if edit.key == "extensions")
        if any(build.compiles and build.package.name in were_wheels - {asked_for} for build in lock.builds):
            return False
        return not self._goes_far_back(lock)

    def _goes_far_back(self, lock: Lock) -> bool:
        """Whether a package went back to long before what it needs. Old releases fit because they declare no limits."""
        earlier = {
            package.name: package
            for package in lock.packages
            if package.name in self.locked and Version(package.version) < Version(self.locked[package.name].version)
        }
        for name, package in earlier.items():
            for user in (earlier[user] for user in package.needed_by if user in earlier):
                day, users_day = (
                    self.releases.day_of(name, package.version),
                    self.releases.day_of(user.name, user.version),
                )
                if day and users_day and users_day < day - _A_YEAR:
                    return True
        return False

    def _as_the_probe_says(self, fix: Fix) -> Iterator[Fix]:
        """The probe does not know the profile's entries, nor for which Pythons an old release has wheels."""
        first = fix.edits[0]
        if len(fix.edits) > 1 or (first.action, first.key) != (ADD, "constraints"):
            yield fix
            return
        wanted = Requirement(first.value)
        specifier = str(wanted.specifier)
        if any(admits(specifier, version) for version in self._versions(wanted.name)):
            yield self._limit(wanted.name, specifier, fix.reason)
            return
        ours = [build for build in self.catalog.builds if str(build) == str(self.plan.build)]
        for python in sorted({python for build in ours for python in build.pythons}, key=numbers, reverse=True):
            releases = Releases(replace(self.releases.platform, python=f"{python}.0"), self.sources)
            versions = [str(release.version) for release in releases.usable(wanted.name) if release.wheel]
            if any(admits(specifier, version) for version in versions):
                edits = (Edit(SET, "python", python), *entries.limit(wanted.name, specifier, versions, self.profile))
                yield Fix(edits, reason=f"since {first.value} has no wheel for Python {self.plan.python}")
                return

    def _for_module(self, module: str) -> Iterator[Fix]:
        provider = self.catalog.provider_of(module)
        if provider and self.locked.keys().isdisjoint(provider.packages):
            yield add("packages", provider.entry)

    def _for_dependency(self, user: str, name: str, lacks: Mapping[str, Any]) -> Iterator[Fix]:
        """`user` is the package that does not work with the one called `name`, or "" for the user's own code."""
        users_day, day = self._day_of(user) if user else None, self._day_of(name)
        if name in TORCH_FAMILY:
            if users_day and day and day < users_day:
                yield from self._back_to(user, day, name)
            elif users_day:
                yield from self._torch_of(name, users_day, user)
            elif user:
                yield from self._for_torch(user)
            elif name != "torch":  # whose wheels are too large to be read
                yield from self._torch_with(name, Lacks.of(lacks))
            return
        if self.locked[name].source == SourceKind.GIT:
            yield from self._commit_of(name, users_day or self._end_of_our_torch(), user or "this torch")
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
            yield from self._commit_of(user, day, f"{name} {self.locked[name].version}")
        if lacks and not is_shown:
            yield from self._a_step_back(name)

    def _where_it_is(self, name: str, lacks: Mapping[str, Any]) -> Generator[Fix, None, bool]:
        """The nearest release that has what was looked for. Return whether the error or the wheels show one."""
        installed = Version(self.locked[name].version)
        if (gone := lacks.get("removed_in")) and Version(gone) <= installed:
            yield self._limit(name, f"<{gone}", f"as the error says that {name} {gone} removed it")
            return True
        if not self._is_from_an_index(name):
            return False
        wanted = Lacks.of(lacks)
        boundary = find_boundary(name, installed, self.releases.usable(name), wanted, self.sources)
        if boundary and boundary.having < installed:
            yield self._limit(name, f"<{_short(boundary.lacking)}", f"since {boundary.lacking} dropped {wanted}")
        elif boundary:
            yield self._limit(name, f">={_short(boundary.having)}", f"the first with {wanted}")
        return bool(boundary)

    def _a_step_back(self, name: str) -> Iterator[Fix]:
        """The series of a year before, or with no dates the one before. The next build shows if that is enough."""
        installed, day = Version(self.locked[name].version), self._day_of(name)
        older = [release for release in self.releases.usable(name) if _series(release.version) < _series(installed)]
        if not older or not self._is_from_an_index(name):
            return
        then = next((one for one in older if day and one.day and one.day <= day - _A_YEAR), older[0])
        yield self._limit(name, f"<{self._bounds_above(name, then.version)[0]}", "as a first step back in time")

    def _back_to(self, name: str, day: date, other: str) -> Iterator[Fix]:
        """The limit that keeps `name` at its series of that day, or at the oldest since that the rest allows."""
        then = self.releases.current_on(name, day)
        if name in TORCH_FAMILY or then is None or then.version >= Version(self.locked[name].version):
            return
        reason = f"since {other} {self.locked[other].version} is from the time of {name} {then.version}"
        fixes = [self._limit(name, f"<{bound}", reason) for bound in self._bounds_above(name, then.version)]
        # The looser a limit, the sooner it fits.
        first = 0 if self.fits(fixes[0]) else bisect_left(fixes, True, 1, key=self.fits)
        yield from fixes[first : first + 1]

    def _bounds_above(self, name: str, version: Version) -> list[str]:
        """The later series up to the installed one, or else the next release."""
        installed = Version(self.locked[name].version)
        later = sorted({installed, *(one for one in map(Version, self._versions(name)) if version < one < installed)})
        series = dict.fromkeys(_series(one) for one in later if _series(one) != _series(version))
        return [".".join(map(str, parts)) for parts in series] or [later[0].public]

    def _torch_of(self, companion: str, day: date, other: str) -> Iterator[Fix]:
        """The move to the torch of that day, or to the first one since for the profile's Python."""
        then = self.releases.current_on(companion, day)
        if then is None or _series(then.version) >= _series(Version(self.locked[companion].version)):
            return
        reason = f"since {other} {self.locked[other].version} is from {day:%B %Y}"
        yield from self._move_to(self._builds_with(companion, then.version), reason)

    def _torch_with(self, companion: str, wanted: Lacks) -> Iterator[Fix]:
        """The move to the nearest torch whose companion has what the user's code looks for."""
        installed = Version(Version(self.locked[companion].version).public)
        with suppress(NeverHad):
            if found := find_boundary(companion, installed, self.releases.usable(companion), wanted, self.sources):
                yield from self._move_to(self._builds_with(companion, found.having), f"whose {companion} has {wanted}")

    def _builds_with(self, companion: str, version: Version) -> list[Build]:
        known = [build for build in self.catalog.builds if build.version_of(companion)]
        return [build for build in known if _series(Version(build.version_of(companion))) == _series(version)]

    def _for_torch(self, name: str) -> Iterator[Fix]:
        """The last release, or commit, from the time when the image's torch was current."""
        if self.locked[name].source == SourceKind.GIT:
            yield from self._commit_of(name, self._end_of_our_torch(), "this torch")
            return
        then = self._release_for_our_torch(name)
        if then and then.version != Version(self.locked[name].version):
            yield self._limit(name, f"=={then.version}", "which is from the time of this torch")

    def _commit_of(self, name: str, day: date | None, other: str) -> Iterator[Fix]:
        """No constraint moves a package from git. Its URL must name an earlier commit."""
        package = self.locked[name]
        if day is None or day == date.max:
            return
        with scratch_folder(self.sources.store.cache_dir) as folder:
            commit = git.check_out(package.location, "", folder / "clone", self.sources, as_of=day)
        if commit != package.commit:
            edits = entries.relocate(name, package.location, at_commit(package.location, commit), self.profile)
            yield Fix(edits, reason=f"which is from the time of {other}")

    def _for_cuda(self, name: str, missing: list[str], present: list[str]) -> Iterator[Fix]:
        ours = self.plan.build.cuda.partition(".")[0]
        yield from self._twin(name, _CUDA_IN_NAME.sub(ours, name))
        for release in self._near_our_torch(name)[:_MOST_WHEELS]:
            if self._runs_on(name, release, present):
                yield self._limit(name, f"=={release.version}")
                break
        cuda, cudnn = _majors(CUDA_MAJOR, missing), _majors(_CUDNN_MAJOR, missing)
        yield from self._move_to(
            build
            for build in self.catalog.builds
            if build.cuda.partition(".")[0] in (cuda or {ours})
            and (not cudnn or build.cudnn.partition(".")[0] in cudnn)
            and (cuda or cudnn)
        )

    def _for_nvidia(self, wanted: Requirement) -> Iterator[Fix]:
        """A torch that brings the CUDA and the cuDNN which a package asks for. A later minor release will do."""
        cuda = re.search(r"-cu(\d\d)$", wanted.name)
        least = min(
            (numbers(one.version.rstrip(".*"))[:2] for one in wanted.specifier if "<" not in str(one)), default=()
        )
        builds = [build for build in self.catalog.builds if cuda and build.cuda.startswith(f"{cuda[1]}.")]
        if "cudnn" in wanted.name:
            builds = [one for one in builds if least <= numbers(one.cudnn) and least[:1] == numbers(one.cudnn)[:1]]
        elif cuda and self.plan.build.cuda.startswith(f"{cuda[1]}."):  # the catalog knows no other library's version
            return
        yield from self._move_to(builds, f"which goes with {wanted}")

    def _near_our_torch(self, name: str) -> list[Release]:
        """The last release of each other series. The nearest to the time of the image's torch comes first."""
        if not self._is_from_an_index(name):
            return []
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

    def _twin(self, name: str, twin: str) -> Iterator[Fix]:
        """Another package in place of this one. A name proves nothing, so the catalog or its releases must vouch."""
        if twin == name or not self._is_from_an_index(name):
            return
        theirs = self.releases.usable(twin)
        ours = {(release.version, release.day) for release in self.releases.usable(name)}
        came_out_together = any((release.version, release.day) in ours for release in theirs)
        are_listed = any({name, twin} <= set(provider.packages) for provider in self.catalog.providers.values())
        if theirs and (are_listed or came_out_together):
            is_needed = bool(self.locked[name].needed_by)
            yield Fix(entries.swap(name, twin, self._versions(twin), self.profile, is_needed=is_needed))

    def _limit(self, name: str, specifier: str, reason: str = "") -> Fix:
        return Fix(entries.limit(name, specifier, self._versions(name), self.profile), reason=reason)

    def _move_to(self, builds: Iterable[Build], reason: str = "") -> Iterator[Fix]:
        if other := next(plans_with_other_torch(self.plan, list(builds), self.catalog), None):
            yield Fix(entries.move(self.profile, other), reason=reason)

    def _release_for_our_torch(self, name: str) -> Release | None:
        end = self._end_of_our_torch()
        return self.releases.current_on(name, end) if end and self._is_from_an_index(name) else None

    def _end_of_our_torch(self) -> date | None:
        return self.releases.end_of_series("torch", self.plan.build.torch)

    def _is_from_an_index(self, name: str) -> bool:
        """An index's package of the same name says nothing about one from git, a URL or a folder."""
        return self.locked[name].source not in (SourceKind.GIT, SourceKind.URL, SourceKind.PATH)

    def _versions(self, name: str) -> list[str]:
        return [str(release.version) for release in self.releases.usable(name)]

    def _day_of(self, name: str) -> date | None:
        return self.releases.day_of(name, self.locked[name].version) if self._is_from_an_index(name) else None


def _series(version: Version) -> tuple[int, ...]:
    return (*version.release, 0)[:2]


def _short(version: Version) -> str:
    """0.26.0 as 0.26."""
    return re.sub(r"^(\d+\.\d+)\.0$", r"\1", str(version))


def _majors(pattern: re.Pattern[str], libraries: list[str]) -> set[str]:
    return {found[1] for found in map(pattern.match, libraries) if found}
