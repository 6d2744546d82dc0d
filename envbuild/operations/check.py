"""`check`: the catalog's judgement of a profile. Where a lock has settled a question, the lock's answer stands."""

from dataclasses import replace

from envbuild.common.errors import InputError
from envbuild.plan.advice import OPEN_QUESTIONS, Assessment, assess
from envbuild.plan.model import Level, Plan
from envbuild.plan.parent import assess_unlocked
from envbuild.profile.model import Profile
from envbuild.session.context import Context
from envbuild.settings import Settings


def check(profile: Profile, settings: Settings | None = None) -> Assessment:
    """What the profile resolves to, and whether it runs on its targets. Needs no network and no engine."""
    return check_profile(Context(settings), profile)


def check_profile(context: Context, profile: Profile) -> Assessment:
    if profile.parent:
        return assess_with_lock(context, profile) or assess_unlocked(profile)
    assessment = assess(profile, context.catalog)
    if not assessment.errors and not any(finding.code in OPEN_QUESTIONS for finding in assessment.findings):
        return assessment
    locked = assess_with_lock(context, profile)
    if locked is None or locked.errors:
        return assessment
    overruled = [
        replace(error, level=Level.WARNING, fix=f"the lock still builds; before `lock --upgrade`, {error.fix}")
        for error in assessment.errors
    ]
    return replace(locked, findings=(*overruled, *locked.findings))


def plan_of(context: Context, profile: Profile) -> Plan:
    """What the profile would be built as, right or wrong: by its lock, if that is up to date."""
    return (assess_with_lock(context, profile) or check_profile(context, profile)).plan


def assess_with_lock(context: Context, profile: Profile) -> Assessment | None:
    """The judgement of what the profile's lock builds. None if it has no lock that is up to date."""
    if not profile.lock_path.exists():
        return None
    # These are slow to import, and `check` seldom needs them.
    from envbuild.resolve.freshness import current_lock
    from envbuild.resolve.locked_plan import assess_locked

    try:
        lock = current_lock(profile)
    except InputError:
        return None
    return assess_locked(profile, lock, context.catalog)
