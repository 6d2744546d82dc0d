"""The plan of a profile that has a lock. Where the lock has settled a question, its answer stands."""

from collections.abc import Container
from dataclasses import replace

from envbuild.catalog import Build, Catalog
from envbuild.common.versions import numbers
from envbuild.lock.model import Lock, LockedParent
from envbuild.plan.advice import Assessment, assess
from envbuild.plan.model import Finding, Level, Plan
from envbuild.plan.parent import with_versions
from envbuild.plan.platforms import platform_of
from envbuild.profile.model import Profile

# The codes of the findings that no longer matter once a base is locked.
SETTLED_BY_A_BASE = ("no-base", "no-devel-base", "base-unconfirmed", "glibc")


def assess_locked(profile: Profile, lock: Lock, catalog: Catalog) -> Assessment:
    """The plan of an image that is built from this lock. Nothing in that image comes from today's catalog."""
    if lock.parent:
        profile = inheriting(profile, lock, lock.parent)
    listed = [
        build for build in catalog.builds_for(lock.target) if (build.torch, build.cuda) == (lock.torch, lock.cuda)
    ]
    locked = locked_build(lock)
    if listed:
        locked = replace(locked, released=listed[-1].released)
    if not locked.architectures and listed:  # the catalog has learnt them since
        locked = replace(locked, architectures=listed[-1].architectures)
    others = [build for build in catalog.builds if build not in listed]
    builds = sorted([*others, locked], key=lambda build: (numbers(build.torch), numbers(build.cuda)))
    catalog = replace(catalog, builds=tuple(builds), gpus={**lock.gpus, **catalog.gpus})
    # `torch: 2.4` stays on the patch release that was locked.
    judged = replace(profile, torch=lock.torch)
    wanted = platform_of(profile, catalog)
    if lock.parent or wanted != lock.target:
        judged = replace(judged, platform=str(lock.target))
    assessment = assess(judged, catalog, settled=SETTLED_BY_A_BASE)
    if wanted != lock.target and not lock.parent:
        message = f"the lock is for {lock.target}, and the profile's targets now mean {wanted}"
        stale = Finding(Level.ERROR, "lock-platform", message, "run `envbuild lock`", profile.place("targets"))
        assessment = replace(assessment, findings=(stale,))
    profile = replace(profile, gpus=assessment.plan.profile.gpus)
    devel_base = lock.devel_base.name if lock.devel_base else ""
    plan = replace(assessment.plan, profile=profile, base=lock.start.name, devel_base=devel_base)
    return replace(assessment, plan=plan)


def locked_build(lock: Lock) -> Build:
    """The build of torch, as the catalog had it when the lock was made."""
    return Build(
        lock.torch,
        lock.variant,
        lock.cuda,
        torchvision=lock.companions.get("torchvision", ""),
        torchaudio=lock.companions.get("torchaudio", ""),
        cudnn=lock.cudnn,
        architectures=lock.architectures,
        platform=str(lock.target),
    )


def inheriting(profile: Profile, lock: Lock, parent: LockedParent) -> Profile:
    """The profile, with what it takes from its parent. `lock` is either one's."""
    # As in a Dockerfile, a new entrypoint does not get the parent's command as its arguments.
    keeps_command = profile.command is None and profile.entrypoint is None
    return replace(
        with_versions(profile, torch=lock.torch, cuda=lock.cuda, python=lock.python),
        user=profile.user or parent.user,
        entrypoint=(parent.entrypoint or None) if profile.entrypoint is None else profile.entrypoint,
        command=(parent.command or None) if keeps_command else profile.command,
        gpus=profile.gpus or parent.gpus,
        compiler=parent.has_compiler or bool(profile.compiler),
        cuda_compat=profile.cuda_compat or bool(parent.cuda_compat),
        imports=tuple(dict.fromkeys((*parent.imports, *profile.imports))),
        skip_imports=tuple(dict.fromkeys((*parent.skip_imports, *profile.skip_imports))),
    )


def named_gpus(plan: Plan, known: Container[str]) -> dict[str, str]:
    """The capability of each target that goes by a known name. A lock records them, as a later catalog may lack one."""
    return {gpu.name: gpu.capability for gpu in plan.targets if gpu.name in known}


def needs_a_locked_compiler(plan: Plan, parent: LockedParent | None) -> bool:
    """Whether the image must have gcc, and nothing below it brings one."""
    is_there = parent.has_compiler if parent else plan.profile.flavor.endswith("devel")
    return plan.compiler and not is_there
