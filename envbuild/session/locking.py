"""Makes a lock with what a context has. It writes nothing.

What reads a base or a parent is imported only when one is looked up, so most changes to a lock need no Docker SDK.
"""

from collections.abc import Collection
from functools import partial

from envbuild.common.platform import Platform
from envbuild.lock.inputs import stale_keys
from envbuild.lock.model import Lock, LockedBase
from envbuild.profile.model import Profile
from envbuild.resolve.locker import make_lock
from envbuild.resolve.settled import NO_PARENT, Parent
from envbuild.session.context import Context


def next_lock(context: Context, profile: Profile, previous: Lock | None, upgrade: Collection[str] = ()) -> Lock:
    """What still fits of the `previous` lock stays, except for the names in `upgrade`."""
    return make_lock(
        profile,
        context.catalog,
        context.sources(profile),
        partial(_lock_base, context),
        previous,
        upgrade,
        parent=_parent_of(context, profile, previous, upgrade),
        apt_snapshot=context.settings.apt_snapshot,
    )


def _lock_base(context: Context, name: str, platform: Platform, glibc: str, *, custom: bool) -> LockedBase:
    from envbuild.resolve.base import lock_base

    return lock_base(context.bases, name, platform, glibc, custom=custom)


def _parent_of(context: Context, profile: Profile, previous: Lock | None, upgrade: Collection[str]) -> Parent:
    """The parent stays at its locked digest, until it is upgraded or the profile names another."""
    if not profile.parent:
        return NO_PARENT
    is_upgraded = "from" in upgrade or "base" in upgrade
    if previous and previous.parent and not is_upgraded and "from" not in stale_keys(previous, profile):
        return Parent.of(previous.parent, previous)
    from envbuild.session.parent import read_parent

    return read_parent(context, profile)
