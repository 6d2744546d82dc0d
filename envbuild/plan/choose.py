"""`list` and `init`: the builds that satisfy some wishes."""

from dataclasses import dataclass, replace

from envbuild.catalog import Catalog
from envbuild.common.errors import InputError
from envbuild.common.versions import major_minor
from envbuild.plan.advice import judge
from envbuild.plan.contents import pins_against
from envbuild.plan.model import Finding, Plan
from envbuild.plan.resolve import resolve
from envbuild.profile.model import Profile


@dataclass(frozen=True)
class Choice:
    plan: Plan
    findings: tuple[Finding, ...]


def matching_builds(wishes: Profile, catalog: Catalog) -> list[Choice]:
    """Oldest first. `wishes` is a profile whose torch, cuda and python may be empty."""
    _, findings = resolve(replace(wishes, torch="0.0", cuda="0.0"), catalog)
    for finding in findings:
        if finding.code.endswith("-gpu"):
            raise InputError(finding.message, finding.fix)
    choices = []
    for build in catalog.builds:
        if wishes.torch not in ("", build.torch, major_minor(build.torch)):
            continue
        if major_minor(wishes.cuda) not in ("", build.cuda) or any(pins_against(wishes, build)):
            continue
        # Other packages lag behind the newest Python, so the default is the one before it.
        python = wishes.python or (build.pythons[-2:] or ("3.12",))[0]
        plan, findings = judge(
            replace(wishes, torch=build.torch, cuda=wishes.cuda or build.cuda, python=python), catalog
        )
        if all(finding.level != "error" or finding.code == "no-base" for finding in findings):
            choices.append(Choice(plan, tuple(findings)))
    return choices


def newest_profile(wishes: Profile, catalog: Catalog) -> tuple[Profile, list[str]]:
    """The newest build that is sure to run, with a note on any newer one that may; failing that, the latter."""
    named = wishes.torch and wishes.cuda  # only then may its kernels be unknown
    choices = [choice for choice in matching_builds(wishes, catalog) if choice.plan.base]
    usable = [choice for choice in choices if named or not wishes.gpus or choice.plan.build.architectures]
    if not usable:
        asked = [
            f"{key} {getattr(wishes, key)}" for key in ("torch", "cuda", "python", "driver") if getattr(wishes, key)
        ]
        raise InputError(
            f"no build covers all of: {', '.join([*wishes.gpus, *asked]) or 'the pinned packages'}",
            "ask for less, or make one profile for each kind of GPU; `envbuild list` takes the same flags",
        )
    chosen, newest = ([choice for choice in usable if not choice.findings] or usable)[-1], usable[-1]
    notes = [] if chosen is newest else [f"torch {newest.plan.build} is newer, but {newest.findings[0].message}"]
    return chosen.plan.profile, notes
