"""What a lock was made from, to tell when it is stale.

These are the profile's values as typed, so a newer catalog never makes a lock stale.
"""

from pathlib import Path

from envbuild.common.files import sha256_of
from envbuild.lock.model import Lock
from envbuild.lock.twins import stand_ins
from envbuild.profile.declaration import InLock
from envbuild.profile.keys import FIELD_KEYS
from envbuild.profile.kinds import OVERRIDES, PACKAGES
from envbuild.profile.model import Profile
from envbuild.project.requirements.model import portable

BASE_INPUTS = ("cuda", "base", "devel_base", "flavor", "os")
_RECORDED_KEYS = [key for key in FIELD_KEYS if key.in_lock is InLock.RECORDED]
# `from` decides these, whether or not the profile repeats them.
_GIVEN_BY_A_PARENT = ("torch", "python", "cuda", "base", "flavor", "os")


def lock_inputs(profile: Profile) -> dict[str, tuple[str, ...]]:
    """The profile's values that decide what a lock holds, by key. Empty ones are left out."""
    inputs = {key.name: key.kind.record(getattr(profile, key.attribute), profile.folder) for key in _RECORDED_KEYS}
    if profile.parent:
        inputs = {name: values for name, values in inputs.items() if name not in _GIVEN_BY_A_PARENT}
    inputs["local files"] = tuple(
        f"{portable(path, profile.folder)} {_fingerprint(Path(path))}" for path in _local_packages(profile)
    )
    return {name: values for name, values in inputs.items() if values}


def _local_packages(profile: Profile) -> list[str]:
    """The files and folders on this host that the profile names as packages."""
    lists = (getattr(profile, key.attribute) for key in _RECORDED_KEYS if key.kind in (PACKAGES, OVERRIDES))
    return sorted({entry.location for entries in lists for entry in entries if entry.local_path})


def _fingerprint(path: Path) -> str:
    """A short hash of a file, or of the files that declare a folder's requirements. Editing code needs no relock."""
    if path.is_file():
        return sha256_of(path)[:16]
    from envbuild.project.project import Project  # slow to import, and most profiles have no local package

    return Project(path).fingerprint


def stale_keys(lock: Lock, profile: Profile) -> list[str]:
    """The keys whose values in the profile are not those that the lock was made from."""
    current = lock_inputs(profile)
    locked = dict(lock.inputs)
    if lock.fits_any_index_order and any(requirement.no_index for requirement in profile.packages):
        for inputs in (current, locked):
            inputs["indexes"] = tuple(sorted(inputs.get("indexes", ())))
    return [key for key in current | locked if current.get(key) != locked.get(key)]


def requested_names(profile: Profile, lock: Lock) -> list[str]:
    """The locked packages that the profile itself asks for, by name or by location."""
    entries = (*profile.packages, *profile.extensions)
    names = {entry.name for entry in entries}
    names |= {twin.name for name, twin in stand_ins(lock.packages).items() if name in names}
    locations = {portable(entry.location, profile.folder) for entry in entries if entry.location}
    return [package.name for package in lock.packages if package.name in names or package.location in locations]
