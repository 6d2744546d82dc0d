"""`check`: the catalog's judgement of a profile. Where a lock has settled a question, the lock's answer stands."""

from dataclasses import replace
from typing import TYPE_CHECKING

from envbuild.catalog import Build, load_catalog
from envbuild.errors import InputError
from envbuild.plan.advice import Assessment, assess
from envbuild.plan.model import Finding
from envbuild.profile.model import Profile
from envbuild.settings import Settings, load_settings
from envbuild.versions import numbers

if TYPE_CHECKING:
    from envbuild.lock.model import Lock

SETTLED_BY_A_BASE = ("no-base", "no-devel-base", "base-unconfirmed", "glibc")


def check(profile: Profile, settings: Settings | None = None) -> Assessment:
    """What the profile resolves to, and whether it runs on its targets. Needs no network and no engine."""
    settings = settings or load_settings()
    assessment = assess(profile, load_catalog(settings.catalog_dir))
    if not assessment.errors or not profile.lock_path.exists():
        return assessment
    from envbuild.lock.freshness import current_lock  # slow to import, and seldom needed here

    try:
        locked = assess_locked(profile, current_lock(profile), settings)
    except InputError:
        return assessment
    if locked.errors:
        return assessment
    fix = "the lock still builds; before `lock --upgrade`, "
    overruled = [Finding("warning", e.code, e.message, fix + e.fix, e.place) for e in assessment.errors]
    return replace(locked, findings=(*overruled, *locked.findings))


def assess_locked(profile: Profile, lock: "Lock", settings: Settings) -> Assessment:
    """The plan of an image that is built from this lock. Nothing in that image comes from today's catalog."""
    catalog = load_catalog(settings.catalog_dir)
    same = [build for build in catalog.builds if (build.torch, build.cuda) == (lock.torch, lock.cuda)]
    locked = Build(
        lock.torch,
        lock.variant,
        lock.cuda,
        torchvision=lock.companions.get("torchvision", ""),
        torchaudio=lock.companions.get("torchaudio", ""),
        cudnn=lock.cudnn,
        architectures=lock.architectures or (same[-1].architectures if same else ()),
    )
    others = [build for build in catalog.builds if build not in same]
    builds = sorted([*others, locked], key=lambda build: (numbers(build.torch), numbers(build.cuda)))
    catalog = replace(catalog, builds=tuple(builds), gpus={**lock.gpus, **catalog.gpus})
    # `torch: 2.4` stays on the patch release that was locked.
    assessment = assess(replace(profile, torch=lock.torch), catalog, settled=SETTLED_BY_A_BASE)
    devel_base = lock.devel_base.name if lock.devel_base else ""
    plan = replace(assessment.plan, profile=profile, base=lock.base.name, devel_base=devel_base)
    return replace(assessment, plan=plan)
