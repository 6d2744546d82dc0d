"""`lock`: writes a profile's lock, or says whether it is up to date."""

from collections.abc import Collection
from functools import partial

from packaging.utils import canonicalize_name

from envbuild.common import documents
from envbuild.common.arguments import one_or_several
from envbuild.common.errors import InputError, did_you_mean
from envbuild.common.files import display_path, write_text
from envbuild.common.progress import SILENT, Progress
from envbuild.lock.inputs import stale_keys
from envbuild.lock.model import Lock, read_lock, refuse_anothers_file
from envbuild.lock.requirements_file import requirements_file
from envbuild.operations.parent import read_parent, wanted_platform
from envbuild.plan.advice import accepted_plan
from envbuild.profile.model import Profile
from envbuild.profile.project_key import follows_the_profile
from envbuild.project.locks import read_pins
from envbuild.resolve.base import lock_base
from envbuild.resolve.child_locker import bare_child, make_child_lock
from envbuild.resolve.freshness import current_lock, faults, stale_error
from envbuild.resolve.local_projects import changed_projects
from envbuild.resolve.locked_plan import assess_locked
from envbuild.resolve.locker import compiler_fits, make_lock, named_gpus
from envbuild.resolve.system import with_apt_dates
from envbuild.session.context import Context
from envbuild.session.locked import LockedProfile
from envbuild.settings import Settings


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
    names = upgrade if isinstance(upgrade, bool) else one_or_several(upgrade)
    return update_lock(Context(settings, progress), profile, upgrade=names, write=write)


def update_lock(
    context: Context, profile: Profile, *, upgrade: bool | Collection[str] = False, write: bool = True
) -> Lock:
    previous = None if upgrade is True else read_lock(profile.lock_path)
    refuse_anothers_file(profile.lock_path)
    names: set[str] = set() if isinstance(upgrade, bool) else {canonicalize_name(name) for name in upgrade}
    wanted = wanted_platform(context, profile)
    if previous and wanted not in (None, previous.target):  # none of its files is of use
        previous = None
    _refuse_the_projects_pins(names, profile)
    if previous and not stale_keys(previous, profile):
        _require_locked(names, previous)
        if not names and _still_fits(context, profile, previous):
            return previous
    pin_base = partial(lock_base, context.bases)
    catalog, sources = context.catalog, context.sources(profile)
    if profile.parent:
        bare = _parent_of(context, profile, previous, names)
        lock = make_child_lock(profile, bare, catalog, sources, pin_base, previous, names)
    else:
        lock = make_lock(profile, catalog, sources, pin_base, None if previous and previous.parent else previous, names)
    # A name may be new in this lock, or have just left it.
    _require_locked(names - set(_upgradable(previous) if previous else ()), lock)
    lock = with_apt_dates(lock, profile, context.settings.apt_snapshot, previous, names)
    if write:
        write_text(profile.lock_path, documents.dump(lock))
    return lock


def lock_if_missing(context: Context, profile: Profile) -> LockedProfile:
    if not profile.lock_path.exists():
        update_lock(context, profile)
    return context.locked(profile)


def _parent_of(context: Context, profile: Profile, previous: Lock | None, upgrade: Collection[str]) -> Lock:
    """The parent stays at its locked digest, until it is upgraded or the profile names another."""
    is_kept = previous and "from" not in stale_keys(previous, profile) and not {"from", "base"} & set(upgrade)
    if previous and previous.parent and is_kept:
        return bare_child(previous, previous.parent)
    return read_parent(context, profile)


def previous_lock(profile: Profile) -> Lock | None:
    """The lock as it is now, to show what changes. None if there is none, or if it cannot be read."""
    try:
        return read_lock(profile.lock_path)
    except InputError:
        return None


def check_lock(context: Context, profile: Profile) -> None:
    """Raise unless the lock is known to be up to date."""
    lock = current_lock(profile)
    if (wanted := wanted_platform(context, profile)) not in (None, lock.target):
        raise stale_error(profile, f"it is for {lock.target}, and the profile's targets mean {wanted}")
    if _has_local_projects(lock):
        plan = assess_locked(profile, lock, context.catalog).plan
        if found := list(changed_projects(plan, lock, context.sources(profile))):
            raise stale_error(profile, "; ".join(fault.problem for fault in found))


def export_requirements(profile: Profile) -> str:
    """The lock as a file for `pip install --require-hashes -r`."""
    return requirements_file(current_lock(profile))


def _has_local_projects(lock: Lock) -> bool:
    return any(not build.package.sha256 for build in lock.builds)


def _upgradable(lock: Lock) -> list[str]:
    known = ["base", "from" if lock.parent else "python", "compiler", *(package.name for package in lock.own_packages)]
    known += ["rdma", "apt"]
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
    for pin in read_pins(project.lock_file, project.path, project.extras, project.groups):
        if pin.name in names and (pin.commit or not pin.location) and not follows_the_profile(pin.name):
            message = f"{pin.name} is pinned by {display_path(project.lock_file)}"
            raise InputError(message, "upgrade it there, and run `envbuild lock`")


def _still_fits(context: Context, profile: Profile, lock: Lock) -> bool:
    plan = accepted_plan(assess_locked(profile, lock, context.catalog), context.progress)
    if list(faults(lock, profile)) or context.settings.apt_snapshot not in ("", lock.apt_snapshot):
        return False
    # Neither of these stops a build, but a fresh lock would differ. One with no `names_hash` lists no GPUs.
    has_other_targets = lock.names_hash and set(lock.gpus) != set(named_gpus(plan, {*context.catalog.gpus, *lock.gpus}))
    if has_other_targets or not compiler_fits(plan, lock):
        return False
    return not list(changed_projects(plan, lock, context.sources(profile)))
