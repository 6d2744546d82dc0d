"""Holds numpy and setuptools back for the packages that cannot work with their newest releases, and do not say so."""

import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from packaging.version import Version

from envbuild.catalog import TORCH_FAMILY
from envbuild.lock.model import Package, SourceKind, with_dependencies
from envbuild.plan.model import ALWAYS_INSTALLED
from envbuild.project.requirements.model import admits
from envbuild.resolve.solving.solver import Solver
from envbuild.resolve.wheels.dependencies import parse_dependency
from envbuild.resolve.wheels.resolved import Resolved
from envbuild.resolve.wheels.uv import SETUPTOOLS_WITH_PKG_RESOURCES, NoSolution
from envbuild.resolve.wheels.wheel_contents import imports_pkg_resources, needs_numpy_1
from envbuild.sources.indexes import ask_each


@dataclass(frozen=True)
class _Break:
    """A release that broke other packages. `limit` keeps it out, and a wheel from after `settled` has adapted."""

    limit: str
    reason: str
    settled: date
    only_binaries: bool
    affects: Callable[[Path, Path], bool]  # given a wheel and the cache's folder

    @property
    def name(self) -> str:
        return parse_dependency(self.limit).name


_BREAKS = (
    _Break("numpy<2", "was built for numpy 1", date(2025, 1, 1), only_binaries=True, affects=needs_numpy_1),
    _Break(
        SETUPTOOLS_WITH_PKG_RESOURCES,
        "imports pkg_resources",
        date(2026, 3, 1),
        only_binaries=False,
        affects=lambda wheel, _: imports_pkg_resources(wheel),
    ),
)


class Limits:
    def __init__(self, solver: Solver) -> None:
        self.solver = solver
        self.sources = solver.sources
        self.kept = solver.kept
        self.releases = solver.releases
        self.considered: set[str] = set()

    def add_needed(self, chosen: list[Resolved]) -> bool:
        """Give the solver a limit that these packages need. Return whether there was one, so that it must run again."""
        packages = {resolved.package.name: resolved.package for resolved in chosen}
        for known in _BREAKS:
            is_out_already = admits(parse_dependency(known.limit).specifier, packages[known.name].version)
            if is_out_already or known.limit in self.considered:
                continue
            affected = self._affected(known, chosen, packages[known.name])
            if affected:
                self.considered.add(known.limit)
                if self._try_limit(known, affected):
                    return True
        return False

    def _affected(self, known: _Break, chosen: list[Resolved], breaking: Package) -> list[Package]:
        needed_by = {resolved.package.name: resolved.package.needed_by for resolved in chosen}
        for_torch = with_dependencies([*TORCH_FAMILY, *ALWAYS_INSTALLED], needed_by)
        wheels = [
            resolved.package
            for resolved in chosen
            if not resolved.build and resolved.package.name not in for_torch
            # These two were locked together before, and were looked at then.
            if not (self._is_kept(breaking) and self._is_kept(resolved.package))
        ]
        answers = ask_each(lambda wheel: self._is_affected(known, wheel), wheels)
        affected = [wheel for wheel, answer in zip(wheels, answers, strict=True) if answer]
        # An extension is built with the image's own setuptools.
        extensions = [resolved for resolved in chosen if resolved.build and resolved.build.extension]
        return affected + [resolved.package for resolved in extensions if known.limit in resolved.tools]

    def _is_kept(self, package: Package) -> bool:
        return package.name in self.kept and self.kept[package.name].sha256 == package.sha256

    def _is_affected(self, known: _Break, wheel: Package) -> bool:
        if known.only_binaries and wheel.filename.endswith("-any.whl"):
            return False
        if not self._may_predate(known, wheel):
            return False
        path = self.sources.file_of(wheel)  # the build needs it anyway
        try:
            return known.affects(path, self.sources.store.cache_dir)
        except zipfile.BadZipFile:  # the build will say so
            return False

    def _may_predate(self, known: _Break, wheel: Package) -> bool:
        """Where an index gives no dates, any release but the newest may."""
        if wheel.name in self.solver.direct:
            return True
        if released := self.releases.day_of(wheel.name, wheel.version):
            return released < known.settled
        is_private = wheel.source != SourceKind.PYPI
        return is_private or any(
            release.version > Version(wheel.version) for release in self.releases.usable(wheel.name)
        )

    def _try_limit(self, known: _Break, affected: list[Package]) -> bool:
        solver, progress = self.solver, self.sources.progress
        first = affected[0]
        others = f", like {len(affected) - 1} more" if len(affected) > 1 else ""
        cause = f"{first.name} {first.version} {known.reason}{others}"
        solver.limits.append(known.limit)
        solver.wheels_only.append(known.name)
        try:
            solver.solve()
        except NoSolution:
            solver.limits.pop()
            solver.wheels_only.pop()
            progress.warn(
                f"{cause}, but `{known.limit}` does not fit this Python and the other packages",
                f"pin a newer {first.name}; or add `constraints: [{known.limit}]` to see what stands in its way",
            )
            return False
        progress.step(f"taking {known.limit}: {cause}")
        return True
