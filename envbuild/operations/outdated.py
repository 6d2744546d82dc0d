"""`outdated`: what a new lock would have that the present one does not."""

from dataclasses import replace

from envbuild.lock.model import Lock
from envbuild.operations.diff import FILE_SIZES, Change, compare, summarize
from envbuild.operations.lock import LockRequest, update_lock
from envbuild.profile.model import Profile
from envbuild.resolve.freshness import current_lock
from envbuild.session.context import Context


def outdated(context: Context, profile: Profile) -> list[Change]:
    """What `lock --upgrade` would move. It writes nothing."""
    lock = current_lock(profile)
    newest = update_lock(context, LockRequest(profile, upgrade_all=True, write=False)).lock
    changes = compare(summarize(_comparable(lock)), summarize(_comparable(newest)))
    return [change for change in changes if change.name != FILE_SIZES]


def _comparable(lock: Lock) -> Lock:
    """Without what differs whenever a lock is made: apt's date, and the user's own folders with their commits."""
    builds = tuple(build for build in lock.builds if build.package.sha256)
    return replace(lock, apt_upgrade="", builds=builds)
