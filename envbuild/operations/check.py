"""`check`: the catalog's judgement of a profile. Where a lock has settled a question, the lock's answer stands."""

from dataclasses import replace
from typing import TYPE_CHECKING

from envbuild.catalog import load_catalog
from envbuild.common.errors import InputError
from envbuild.plan.advice import Assessment, assess
from envbuild.plan.model import Finding
from envbuild.profile.model import Profile
from envbuild.settings import Settings, load_settings

if TYPE_CHECKING:
    pass

SETTLED_BY_A_BASE = ("no-base", "no-devel-base", "base-unconfirmed", "glibc")


def check(profile: Profile, settings: Settings | None = None) -> Assessment:
    """What the profile resolves to, and whether it runs on its targets. Needs no network and no engine."""
    settings = settings or load_settings()
    assessment = assess(profile, load_catalog(settings.catalog_dir))
    if not assessment.errors or not profile.lock_path.exists():
        return assessment
    from envbuild.resolver.freshness import current_lock  # slow to import, and seldom needed here
    from envbuild.resolver.locked_plan import assess_locked

    try:
        locked = assess_locked(profile, current_lock(profile), load_catalog(settings.catalog_dir))
    except InputError:
        return assessment
    if locked.errors:
        return assessment
    fix = "the lock still builds; before `lock --upgrade`, "
    overruled = [Finding("warning", e.code, e.message, fix + e.fix, e.place) for e in assessment.errors]
    return replace(locked, findings=(*overruled, *locked.findings))
