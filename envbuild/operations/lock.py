"""`lock`: writes a profile's lock, or says whether it is up to date."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from packaging.utils import canonicalize_name

from envbuild.common import documents
from envbuild.common.arguments import one_or_several
from envbuild.common.errors import InputError, did_you_mean
from envbuild.common.files import display_path, write_text
from envbuild.common.progress import SILENT, Progress
from envbuild.lock.inputs import stale_keys
from envbuild.lock.model import Lock, read_lock, refuse_anothers_file
from envbuild.lock.requirements_file import requirements_file
from envbuild.plan.advice import accepted_plan
from envbuild.plan.platforms import wanted_platform
from envbuild.profile.model import Profile
from envbuild.profile.project_key import follows_the_profile
from envbuild.recipe.locked import LockedProfile
from envbuild.resolve.freshness import changed_projects, current_lock, require_kernels, stale_error, still_fits
from envbuild.resolve.locked_plan import assess_locked
from envbuild.session.context import Context
from envbuild.settings import Settings


@dataclass(frozen=True)
class LockRequest:
    """`upgrade` names what may move. With `upgrade_all`, nothing stays of the present lock."""

    profile: Profile
    upgrade: Collection[str] = ()
    upgrade_all: bool = False
    write: bool = True


@dataclass(frozen=True)
class LockResult:
    """`previous` is the lock that was there before. It is None if there was none, or if it could not be read."""

    lock: Lock
    previous: Lock | None

    @property
    def has_changed(self) -> bool:
        return self.previous is None or self.lock.ordered() != self.previous.ordered()


def lock_profile(
    profile: Profile,
    settings: Settings | None = None,
    *,
    upgrade: bool | str | Collection[str] = False,
    write: bool = True,
    progress: Progress = SILENT,
) -> Lock:
    """Write NAME.lock beside the profile. `upgrade` is True for everything, or names: packages, `python`, `base`.

    `compiler`, `conda`, `rdma`, `apt` and `from` are names too.
    """
    names = () if isinstance(upgrade, bool) else one_or_several(upgrade)
    request = LockRequest(profile, upgrade=names, upgrade_all=upgrade is True, write=write)
    return update_lock(Context(settings, progress), request).lock


def update_lock(context: Context, request: LockRequest) -> LockResult:
    from envbuild.session.locking import next_lock  # slow to import, and a build seldom needs it

    profile = request.profile
    found = _present_lock(request)
    previous = None if request.upgrade_all else found
    names: set[str] = set() if request.upgrade_all else {canonicalize_name(name) for name in request.upgrade}
    wanted = wanted_platform(profile, context.catalog)
    if previous and wanted not in (None, previous.target):  # none of its files is of use
        previous = None
    _refuse_the_projects_pins(names, profile)
    if previous and not stale_keys(previous, profile):
        _require_locked(names, previous)
        if not names and _can_stay(context, profile, previous):
            return LockResult(previous, found)
    lock = next_lock(context, profile, previous, names)
    # A name may be new in this lock, or have just left it.
    _require_locked(names - set(_upgradable(previous) if previous else ()), lock)
    if request.write:
        write_text(profile.lock_path, documents.dump(lock))
    return LockResult(lock, found)


def names_for_each(profiles: Sequence[Profile], names: Sequence[str]) -> list[list[str]]:
    """Which of the names to upgrade in each profile. One that no lock has goes to them all, which then say so."""
    known: list[Collection[str]] = []
    for profile in profiles if names else ():
        try:
            lock = read_lock(profile.lock_path)
        except InputError:  # which is said when its turn comes
            lock = None
        known.append(_upgradable(lock) if lock else ["from"] if profile.parent else [])
    anywhere = {name for each in known for name in each}
    return [
        [name for name in names if canonicalize_name(name) in known[index] or canonicalize_name(name) not in anywhere]
        for index in range(len(profiles))
    ]


def lock_if_missing(context: Context, profile: Profile) -> LockedProfile:
    if not profile.lock_path.exists():
        update_lock(context, LockRequest(profile))
    return context.locked(profile)


def _present_lock(request: LockRequest) -> Lock | None:
    """A damaged lock is made anew if everything is upgraded. Another tool's file is never replaced."""
    path, lock = request.profile.lock_path, None
    try:
        lock = read_lock(path)
    except InputError:
        if not request.upgrade_all:
            raise
    refuse_anothers_file(path)
    return lock


def _can_stay(context: Context, profile: Profile, lock: Lock) -> bool:
    plan = accepted_plan(assess_locked(profile, lock, context.catalog), context.progress)
    has_the_snapshot = context.settings.apt_snapshot in ("", lock.apt_snapshot)
    return has_the_snapshot and still_fits(profile, plan, lock, context.catalog, context.sources(profile))


def check_lock(context: Context, profile: Profile) -> None:
    """Raise unless the lock is known to be up to date."""
    lock = current_lock(profile)
    if (wanted := wanted_platform(profile, context.catalog)) not in (None, lock.target):
        raise stale_error(profile, f"it is for {lock.target}, and the profile's targets mean {wanted}")
    plan = assess_locked(profile, lock, context.catalog).plan
    require_kernels(plan, lock)
    if lock.local_builds and (found := list(changed_projects(plan, lock, context.sources(profile)))):
        raise stale_error(profile, "; ".join(fault.problem for fault in found))


def export_requirements(profile: Profile) -> str:
    """The lock as a file for `pip install --require-hashes -r`."""
    return requirements_file(current_lock(profile))


def _upgradable(lock: Lock) -> list[str]:
    known = ["base", "from" if lock.parent else "python", "compiler", *(package.name for package in lock.own_packages)]
    known += ["rdma", "apt", *(wheel.ready_for for wheel in lock.ready_wheels)]
    if lock.conda:
        known += ["conda", *(canonicalize_name(package.name) for package in lock.conda)]
    return known


def _require_locked(names: Collection[str], lock: Lock) -> None:
    known = _upgradable(lock)
    for name in sorted(names):
        if lock.parent and name in ("python", *(package.name for package in lock.inherited)):
            raise InputError(f"{name} comes from {lock.parent.name}", "upgrade it there, and run `--upgrade from` here")
        if name not in known:
            raise InputError(f"the lock has no {name} to upgrade", did_you_mean(name, known, "name a locked package"))


def _refuse_the_projects_pins(names: Collection[str], profile: Profile) -> None:
    project = profile.project
    if not (names and project and project.lock_file):
        return
    for pin in project.pins():
        if pin.name in names and (pin.commit or not pin.location) and not follows_the_profile(pin.name):
            message = f"{pin.name} is pinned by {display_path(project.lock_file)}"
            raise InputError(message, "upgrade it there, and run `envbuild lock`")
