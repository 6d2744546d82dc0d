"""`list` and `init`: the builds that satisfy some wishes."""

from dataclasses import dataclass, replace

from envbuild.catalog import Build, Catalog
from envbuild.common.errors import InputError
from envbuild.common.versions import major_minor
from envbuild.plan.compatibility import judge
from envbuild.plan.model import Finding, Level, Plan
from envbuild.plan.pins import conflicting_pins
from envbuild.plan.platforms import platform_findings, platform_of
from envbuild.plan.resolve import resolve
from envbuild.profile.model import Profile

_PYTHON_IF_UNKNOWN = "3.12"


@dataclass(frozen=True)
class Choice:
    """A build that fits, as a plan, with what `check` would say of it."""

    plan: Plan
    findings: tuple[Finding, ...]


def matching_builds(wishes: Profile, catalog: Catalog) -> list[Choice]:
    """The builds that fit the wishes, oldest first. `wishes` is a profile whose torch, cuda and python may be empty."""
    _refuse_unknown_gpus(wishes, catalog)
    choices = []
    for build in catalog.builds_for(platform_of(wishes, catalog)):
        if not _has_wished_versions(build, wishes) or conflicting_pins(wishes, build):
            continue
        python = wishes.python or _default_python(build)
        profile = replace(wishes, torch=build.torch, cuda=wishes.cuda or build.cuda, python=python)
        plan, findings = judge(profile, catalog)
        # A build with no known base still counts, since `base` can name any image.
        if not any(finding.level == Level.ERROR and finding.code != "no-base" for finding in findings):
            choices.append(Choice(plan, tuple(findings)))
    return choices


def _refuse_unknown_gpus(wishes: Profile, catalog: Catalog) -> None:
    # Only the targets matter here, so any versions will do.
    plan, findings = resolve(replace(wishes, torch="0.0", cuda="0.0"), catalog)
    for finding in findings:
        if finding.code in ("unknown-gpu", "ambiguous-gpu"):
            raise InputError(finding.message, finding.fix)
    for finding in platform_findings(plan, catalog):
        raise InputError(finding.message, finding.fix)


def _has_wished_versions(build: Build, wishes: Profile) -> bool:
    torch_fits = wishes.torch in ("", build.torch, major_minor(build.torch))
    return torch_fits and major_minor(wishes.cuda) in ("", build.cuda)


def _default_python(build: Build) -> str:
    """The build's second newest Python, since other packages lag behind the newest."""
    if len(build.pythons) >= 2:
        return build.pythons[-2]
    return build.pythons[0] if build.pythons else _PYTHON_IF_UNKNOWN


def newest_profile(wishes: Profile, catalog: Catalog) -> tuple[Profile, list[str]]:
    """The profile of the newest build that fits the wishes, and notes for the user.

    A build with no warnings is preferred to a newer one that has some. A note then names the newer one.
    """
    choices = [choice for choice in matching_builds(wishes, catalog) if choice.plan.base]
    names_one_build = wishes.torch and wishes.cuda
    if wishes.gpus and not names_one_build:  # do not pick a build whose kernels are unknown
        choices = [choice for choice in choices if choice.plan.build.architectures]
    if not choices:
        raise _nothing_fits(wishes)
    newest = choices[-1]
    without_warnings = [choice for choice in choices if not choice.findings]
    if not newest.findings or not without_warnings:
        return newest.plan.profile, []
    note = f"torch {newest.plan.build} is newer, but {newest.findings[0].message}"
    return without_warnings[-1].plan.profile, [note]


def _nothing_fits(wishes: Profile) -> InputError:
    versions = {"torch": wishes.torch, "cuda": wishes.cuda, "python": wishes.python, "driver": wishes.driver}
    versions["platform"] = wishes.platform
    asked = [*wishes.gpus, *(f"{key} {value}" for key, value in versions.items() if value)]
    return InputError(
        f"no build covers all of: {', '.join(asked) or 'the pinned packages'}",
        "ask for less, or make one profile for each kind of GPU; `envbuild list` takes the same flags",
    )
