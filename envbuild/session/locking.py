"""Makes a lock with what a context has. It writes nothing."""

from collections.abc import Collection
from functools import partial

from envbuild.lock.inputs import stale_keys
from envbuild.lock.model import Lock
from envbuild.profile.model import Profile
from envbuild.resolve.base import lock_base
from envbuild.resolve.locker import make_lock
from envbuild.resolve.settled import NO_PARENT, Parent
from envbuild.session.context import Context
from envbuild.session.parent import read_parent


def next_lock(context: Context, profile: Profile, previous: Lock | None, upgrade: Collection[str] = ()) -> Lock:
    """What still fits of the `previous` lock stays, except for the names in `upgrade`."""
    return make_lock(
        profile,
        context.catalog,
        context.sources(profile),
        partial(lock_base, context.bases),
        previous,
        upgrade,
        parent=_parent_of(context, profile, previous, upgrade),
        apt_snapshot=context.settings.apt_snapshot,
    )


def _parent_of(context: Context, profile: Profile, previous: Lock | None, upgrade: Collection[str]) -> Parent:
    """The parent stays at its locked digest, until it is upgraded or the profile names another."""
    if not profile.parent:
        return NO_PARENT
    is_upgraded = "from" in upgrade or "base" in upgrade
    if previous and previous.parent and not is_upgraded and "from" not in stale_keys(previous, profile):
        return Parent.of(previous.parent, previous)
    return read_parent(context, profile)
