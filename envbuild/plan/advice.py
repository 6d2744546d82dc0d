"""`check`: every finding about a profile, each error with a change that cures it."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from envbuild.catalog import Build, Catalog
from envbuild.common.errors import InputError
from envbuild.common.masking import mask
from envbuild.common.progress import Progress
from envbuild.common.versions import major_minor, numbers
from envbuild.plan.compatibility import TargetVerdict, compatibility_findings, target_verdicts
from envbuild.plan.contents import content_findings, pins_against
from envbuild.plan.model import Finding, Plan
from envbuild.plan.resolve import resolve
from envbuild.profile.model import Profile

_UNCERTAIN = ("ptx-only", "base-unconfirmed", "executable-stack")


@dataclass(frozen=True)
class Assessment:
    plan: Plan
    findings: tuple[Finding, ...]
    targets: tuple[TargetVerdict, ...]

    @property
    def errors(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.level == "error"]


def assess(profile: Profile, catalog: Catalog, settled: Collection[str] = ()) -> Assessment:
    """What the profile resolves to, and whether it runs on its targets. `settled` are findings that a lock answers."""
    plan, findings = judge(profile, catalog)
    findings = [finding for finding in findings if finding.code not in settled]
    contents = list(content_findings(plan))
    if any(not finding.fix for finding in findings):
        fix, better = _other_build(plan, catalog)
        findings = [replace(finding, fix=finding.fix or fix) for finding in findings]
        if better:  # pins are advised on with that build, so that the fixes do not contradict each other
            contents = [replace(item, fix=fix) if item.code == "package-mismatch" else item for item in contents]
    masked = tuple(replace(finding, message=mask(finding.message)) for finding in (*findings, *contents))
    return Assessment(plan, masked, tuple(target_verdicts(plan, catalog)))


def accepted_plan(assessment: Assessment, progress: Progress) -> Plan:
    """The plan, after its warnings have been shown. Errors are raised."""
    if errors := assessment.errors:
        message = "\n".join(f"{error.place}: {error.message}" for error in errors)
        raise InputError(message, "; ".join(dict.fromkeys(error.fix for error in errors)))
    for finding in assessment.findings:
        progress.warn(f"{finding.message}\n  fix: {finding.fix}")
    return assessment.plan


def judge(profile: Profile, catalog: Catalog) -> tuple[Plan, list[Finding]]:
    """The findings that depend on which build is chosen."""
    plan, findings = resolve(profile, catalog)
    return plan, [*findings, *compatibility_findings(plan, catalog)]


def _other_build(plan: Plan, catalog: Catalog) -> tuple[str, Plan | None]:
    profile = plan.profile
    better = _nearest(plan, catalog)
    if better is None:
        wanted = ", ".join(
            [*(gpu.name for gpu in plan.targets), *([f"driver {profile.driver}"] * bool(profile.driver))]
        )
        if not wanted:
            return "no known build fits this base; choose another `base`", None
        return f"no build covers all the targets ({wanted}); make one profile for each, or upgrade the driver", None
    new = better.profile
    changes = [
        f"`{key}: {getattr(new, key)}`"
        for key in ("torch", "cuda", "python", "flavor")
        if getattr(new, key) != getattr(profile, key)
    ]
    steps = ["set " + ", ".join(changes)] if changes else []
    steps += ["remove `os`"] * (new.os != profile.os)
    steps += [f"write `{wanted}`" for _, wanted in pins_against(profile, better.build)]
    return "; ".join(steps), better


def _nearest(plan: Plan, catalog: Catalog) -> Plan | None:
    fallback = None
    for build in sorted(catalog.builds, key=lambda build: _distance(plan, build)):
        for candidate in _with_build(plan, build):
            other, findings = judge(candidate, catalog)
            # A build whose kernels are unknown would be a guess, not a cure.
            if any(not finding.fix or finding.code == "unknown-architectures" for finding in findings):
                continue
            if not any(finding.code in _UNCERTAIN for finding in findings):
                return other
            fallback = fallback or other
    return fallback


def _distance(plan: Plan, build: Build) -> tuple[float, ...]:
    def gap(one: str, other: str) -> float:
        def position(version: str) -> float:
            return sum(part / 100**index for index, part in enumerate(numbers(version)[:2]))

        return round(abs(position(one) - position(other)), 6)

    return (
        gap(build.torch, plan.build.torch),
        build.torch != plan.build.torch,
        gap(build.cuda, plan.build.cuda),
        -numbers(build.torch)[2],
    )


def _with_build(plan: Plan, build: Build) -> Iterator[Profile]:
    """The profile moved to this build, with the fewest other changes first."""
    profile = plan.profile
    torch = profile.torch if build.torch == plan.build.torch else build.torch
    usable = [python for python in build.pythons if python not in build.companions_lack and python != "3.6"]
    wanted = numbers(plan.python)
    nearest = (
        sorted(usable, key=lambda python: abs(numbers(python)[1] - wanted[1]))[:1] if wanted[0] == 3 else usable[-1:]
    )
    cudas = [profile.cuda] * (major_minor(profile.cuda) == build.cuda) + [build.cuda]
    for python in dict.fromkeys([profile.python] * (plan.python in build.pythons) + nearest):
        for system, flavor in dict.fromkeys([(profile.os, profile.flavor), ("", profile.flavor), ("", "base")]):
            if system == profile.os or not profile.base:
                for cuda in dict.fromkeys(cudas):
                    yield replace(profile, torch=torch, cuda=cuda, python=python, os=system, flavor=flavor)
