"""Locks a profile with edits, to see whether they hold. A trial writes nothing, and says nothing."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from envbuild.common.errors import EnvbuildError, HostError, InputError
from envbuild.common.progress import Progress
from envbuild.fixing.edits import contradict, edited
from envbuild.lock.inputs import stale_keys
from envbuild.lock.model import Lock, read_lock
from envbuild.probe.fixes import Edit
from envbuild.profile.model import Profile
from envbuild.session.context import Context


class Quiet(Progress):
    """Shows only downloads, which may take long."""

    def __init__(self, outer: Progress) -> None:
        self.outer = outer

    @contextmanager
    def transfer(self, name: str, size: int | None) -> Iterator[Callable[[int], None]]:
        with self.outer.transfer(name, size) as advance:
            yield advance

    def check_cancelled(self) -> None:
        self.outer.check_cancelled()


def relocked(context: Context, profile: Profile, lock: Lock | None) -> Lock:
    """The lock for a profile that has been edited. An edit such as one of `apt` leaves it as it is."""
    from envbuild.session.locking import next_lock  # slow to import, and a build seldom needs it

    return lock if lock and not stale_keys(lock, profile) else next_lock(context, profile, lock)


class Trials:
    """`lock` is the profile's present one, if it has any."""

    def __init__(self, context: Context, profile: Profile, lock: Lock | None) -> None:
        self.context = Context(context.settings, Quiet(context.progress))
        self.profile = profile
        self.lock = lock
        self._results: dict[frozenset[Edit], Lock | EnvbuildError] = {}

    def result(self, edits: tuple[Edit, ...]) -> Lock | EnvbuildError:
        """The lock with these edits, or why there is none. A host's trouble shows nothing, and is raised."""
        key = frozenset(edits)
        if key not in self._results:
            self.context.progress.check_cancelled()
            try:
                self._results[key] = self._locked(edits)
            except EnvbuildError as error:
                self._results[key] = error
        result = self._results[key]
        if isinstance(result, HostError):
            raise result
        return result

    def _locked(self, edits: tuple[Edit, ...]) -> Lock:
        if contradict(edits):
            raise EnvbuildError("another fix changes the same line")
        return relocked(self.context, edited(self.profile, edits), self.lock)


def fresh_lock(profile: Profile) -> Lock | None:
    """The profile's lock, unless it is missing, damaged or stale."""
    try:
        lock = read_lock(profile.lock_path)
    except InputError:
        return None
    return lock if lock and not stale_keys(lock, profile) else None
