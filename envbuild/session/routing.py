"""The route that a profile's image takes on this host."""

from collections.abc import Sequence

from envbuild.building.routes.protocol import Order, Route
from envbuild.common.platform import Platform, platform_named
from envbuild.lock.model import read_lock
from envbuild.plan.platforms import wanted_platform
from envbuild.profile.model import Profile
from envbuild.session.context import Context
from envbuild.session.parent import find_parent


def route_for(context: Context, profile: Profile, names: Sequence[str] = (), *, will_probe: bool = False) -> Route:
    """Raises if no route can build the profile here, give its image these names, and run the probe if it will."""
    order = Order(profile, _platform_to_build(context, profile), names, will_probe)
    return context.routes.choose(order, context.progress)


def _platform_to_build(context: Context, profile: Profile) -> Platform:
    """The profile's platform, also before it has a lock."""
    if platform := wanted_platform(profile, context.catalog):
        return platform
    lock = read_lock(profile.lock_path)
    return lock.target if lock else platform_named(find_parent(context, profile).architecture)
