"""Exact fixes for what validation found. The probe has no network, so it can only say what kind of fix is needed."""

from collections.abc import Iterator
from dataclasses import replace

from packaging.requirements import Requirement

from envbuild.common.versions import numbers
from envbuild.probe.fixes import ADD, SET, Edit, Finding, Fix, add, set_variable
from envbuild.project.requirements.model import admits
from envbuild.resolve.advice import entries
from envbuild.resolve.advice.for_dependencies import DependencyRemedies
from envbuild.resolve.advice.for_the_build import BuildRemedies
from envbuild.resolve.advice.options import Options
from envbuild.resolve.wheels.releases import Releases


class Remedies:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.locked = options.locked
        self.releases = options.releases

    def fixes_for(self, finding: Finding) -> Iterator[Fix]:
        """The fixes that may help, the best first. They have yet to be held against `Options.fits`."""
        cause = finding.cause or {}
        kind, name = cause.get("kind"), cause.get("package", "")
        if name and name not in self.locked:  # a `run` step installed it
            kind = None
        if kind == "module":
            yield from self._for_module(cause["module"])
        elif kind == "dependency" and cause["dependency"] in self.locked:
            yield from DependencyRemedies(self.options).for_dependency(
                name, cause["dependency"], cause.get("lacks", {})
            )
        elif kind == "torch":
            yield from BuildRemedies(self.options).for_torch(name)
        elif kind == "cuda":
            yield from BuildRemedies(self.options).for_cuda(name, cause["missing"], cause["present"])
        elif kind == "nvidia":
            yield from BuildRemedies(self.options).for_nvidia(Requirement(cause["requirement"]))
        elif kind == "library":
            yield from self.options.twin(name, f"{name}-headless")
        if finding.fix.edits:
            yield from self._as_the_probe_says(finding.fix)
        if kind == "protobuf":
            fix = set_variable("PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION", "python")
            yield replace(fix, reason="which is slower, but reads old descriptors")

    def _as_the_probe_says(self, fix: Fix) -> Iterator[Fix]:
        """The probe does not know the profile's entries, nor for which Pythons an old release has wheels."""
        first = fix.edits[0]
        if len(fix.edits) > 1 or (first.action, first.key) != (ADD, "constraints"):
            yield fix
            return
        wanted = Requirement(first.value)
        specifier = str(wanted.specifier)
        if any(admits(specifier, version) for version in self.options.versions(wanted.name)):
            yield self.options.limit(wanted.name, specifier, fix.reason)
            return
        ours = [build for build in self.options.catalog.builds if str(build) == str(self.options.plan.build)]
        for python in sorted({python for build in ours for python in build.pythons}, key=numbers, reverse=True):
            releases = Releases(replace(self.releases.platform, python=f"{python}.0"), self.options.sources)
            versions = [str(release.version) for release in releases.usable(wanted.name) if release.wheel]
            if any(admits(specifier, version) for version in versions):
                edits = (
                    Edit(SET, "python", python),
                    *entries.limit(wanted.name, specifier, versions, self.options.profile),
                )
                yield Fix(edits, reason=f"since {first.value} has no wheel for Python {self.options.plan.python}")
                return

    def _for_module(self, module: str) -> Iterator[Fix]:
        provider = self.options.catalog.provider_of(module)
        if provider and self.locked.keys().isdisjoint(provider.packages):
            yield add("packages", provider.entry)
