"""Several images that would take one tag, so that the last would win."""

from collections.abc import Iterable

from envbuild.common.errors import InputError
from envbuild.oci.reference import Reference
from envbuild.operations.check import assess_locked, check
from envbuild.plan.model import Plan
from envbuild.profile.model import Profile
from envbuild.recipe.metadata import local_name, readable_tag
from envbuild.resolver.freshness import current_lock
from envbuild.settings import Settings


def refuse_shared_tags(profiles: Iterable[Profile], to: str | None, settings: Settings) -> None:
    """`to` is where all of them are pushed, if not each to its own `image`."""
    owners: dict[str, Profile] = {}
    for profile in profiles:
        plan = _plan(profile, settings)
        names = [local_name(plan)]
        if to:
            where = Reference.parse(to)
            names.append(f"{where.repository}:{readable_tag(plan)}")
            names += [to] if where.tag else []
        for name in names:
            owner = owners.setdefault(name, profile)
            if owner is not profile:
                raise InputError(
                    f"{owner.name} and {profile.name} would be given one readable tag, {name}",
                    "give each an `image` or a `tag_suffix` of its own, or push them with --candidate",
                    profile.place("image"),
                )


def _plan(profile: Profile, settings: Settings) -> Plan:
    try:
        return assess_locked(profile, current_lock(profile), settings).plan
    except InputError:
        return check(profile, settings).plan
