"""Remedies for a package that was made for another torch, CUDA or cuDNN."""

import re
from bisect import bisect_left
from collections.abc import Iterator

from packaging.requirements import Requirement
from packaging.version import Version

from envbuild.common.versions import numbers
from envbuild.lock.model import SourceKind
from envbuild.probe.binary.known_libraries import CUDA_MAJOR
from envbuild.probe.fixes import Fix
from envbuild.resolve.advice.options import Options, series_of
from envbuild.resolve.wheels.releases import Release
from envbuild.resolve.wheels.selection import pin
from envbuild.resolve.wheels.wheel_contents import runs_on_cuda

_MOST_WHEELS = 3  # each is downloaded to be read, and may be large
_CUDA_IN_NAME = re.compile(r"(?<=-cu)1\d$|(?<=-cuda)1\d(?=x$)")  # as in nvidia-dali-cu12 and cupy-cuda12x
_CUDNN_MAJOR = re.compile(r"libcudnn\w*\.so\.(\d+)")


class BuildRemedies:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.locked = options.locked
        self.releases = options.releases

    def for_torch(self, name: str) -> Iterator[Fix]:
        """The last release, or commit, from the time when the image's torch was current."""
        if self.locked[name].source == SourceKind.GIT:
            yield from self.options.commit_of(name, self.options.end_of_our_torch(), "this torch")
            return
        then = self.options.release_for_our_torch(name)
        if then and then.version != Version(self.locked[name].version):
            yield self.options.limit(name, f"=={then.version}", "which is from the time of this torch")

    def for_cuda(self, name: str, missing: list[str], present: list[str]) -> Iterator[Fix]:
        ours = self.options.plan.build.cuda.partition(".")[0]
        yield from self.options.twin(name, _CUDA_IN_NAME.sub(ours, name))
        for release in self._near_our_torch(name)[:_MOST_WHEELS]:
            if self._runs_on(name, release, present):
                yield self.options.limit(name, f"=={release.version}")
                break
        cuda, cudnn = _majors(CUDA_MAJOR, missing), _majors(_CUDNN_MAJOR, missing)
        yield from self.options.move_to(
            build
            for build in self.options.catalog.builds
            if build.cuda.partition(".")[0] in (cuda or {ours})
            and (not cudnn or build.cudnn.partition(".")[0] in cudnn)
            and (cuda or cudnn)
        )

    def for_nvidia(self, wanted: Requirement) -> Iterator[Fix]:
        """A torch that brings the CUDA and the cuDNN which a package asks for. A later minor release will do."""
        cuda = re.search(r"-cu(\d\d)$", wanted.name)
        least = min(
            (numbers(one.version.rstrip(".*"))[:2] for one in wanted.specifier if "<" not in str(one)), default=()
        )
        builds = [build for build in self.options.catalog.builds if cuda and build.cuda.startswith(f"{cuda[1]}.")]
        if "cudnn" in wanted.name:
            builds = [one for one in builds if least <= numbers(one.cudnn) and least[:1] == numbers(one.cudnn)[:1]]
        elif cuda and self.options.plan.build.cuda.startswith(
            f"{cuda[1]}."
        ):  # the catalog knows no other library's version
            return
        yield from self.options.move_to(builds, f"which goes with {wanted}")

    def _near_our_torch(self, name: str) -> list[Release]:
        """The last release of each other series. The nearest to the time of the image's torch comes first."""
        if not self.options.is_from_an_index(name):
            return []
        then = self.options.release_for_our_torch(name)
        usable = [release for release in self.releases.usable(name) if release.wheel]
        last = list({series_of(release.version): release for release in reversed(usable)}.values())
        series = [series_of(release.version) for release in last]
        start = bisect_left(series, series_of(then.version)) if then else len(series)
        nearest = sorted(last, key=lambda release: abs(last.index(release) - start))
        installed = series_of(Version(self.locked[name].version))
        return [release for release in nearest if series_of(release.version) != installed]

    def _runs_on(self, name: str, release: Release, present: list[str]) -> bool:
        if release.wheel is None:
            return False
        wheel = pin(name, str(release.version), release.wheel, self.options.sources)
        return runs_on_cuda(
            self.options.sources.file_of(wheel),
            self.options.plan.build.cuda,
            present,
            self.options.sources.store.cache_dir,
        )


def _majors(pattern: re.Pattern[str], libraries: list[str]) -> set[str]:
    return {found[1] for found in map(pattern.match, libraries) if found}
