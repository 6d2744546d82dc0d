"""Whether a lock is up to date: it was made from today's profile, and still holds what that asks for."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from envbuild.catalog import TORCH_FAMILY
from envbuild.common.errors import InputError
from envbuild.common.files import absolute, display_path, sha256_of
from envbuild.common.urls import is_url
from envbuild.lock.inputs import stale_keys
from envbuild.lock.model import Lock, Package, SourceKind, hash_of_names, read_lock
from envbuild.plan.model import ALWAYS_INSTALLED
from envbuild.profile.conda import conda_name
from envbuild.profile.model import Profile
from envbuild.project.requirements.model import Requirement, admits, portable
from envbuild.resolve.locked_files import wrong_files
from envbuild.resolve.wheels.dependencies import parse_dependencies
from envbuild.resolve.wheels.selection import WheelPlatform

_FAULTS_SHOWN = 5


@dataclass(frozen=True)
class Fault:
    """Something that is wrong in a lock. `package` is a name, or "" if the fault is the whole lock's."""

    package: str
    problem: str


def current_lock(profile: Profile) -> Lock:
    """The profile's lock, which must exist and be up to date as far as files alone can tell."""
    lock = read_lock(profile.lock_path)
    if lock is None:
        raise InputError(
            f"there is no lock at {display_path(profile.lock_path)}",
            f"run `envbuild lock {display_path(profile.path)}`",
        )
    if stale := stale_keys(lock, profile):
        raise stale_error(profile, f"{', '.join(stale)} changed")
    if found := list(faults(lock, profile)):
        raise stale_error(profile, "; ".join(fault.problem for fault in found[:_FAULTS_SHOWN]))
    return lock


def stale_error(profile: Profile, cause: str) -> InputError:
    return InputError(
        f"{display_path(profile.lock_path)} is stale: {cause}",
        f"run `envbuild lock {display_path(profile.path)}`; it keeps the pins that fit",
    )


def faults(lock: Lock, profile: Profile) -> Iterator[Fault]:
    """What a bad merge, an edit or a rebuilt wheel leaves wrong in a lock whose inputs are right."""
    found = [*_unmet_requirements(lock, profile), *_broken_graph(lock, profile)]
    if not found and lock.names_hash and lock.names_hash != hash_of_names(lock.packages):
        found.append(Fault("", "a package was added to it or removed, as by a bad merge"))
    yield from found
    yield from rebuilt_files(lock, profile)
    yield from (Fault(name, problem) for name, problem in wrong_files(lock, profile))


def _unmet_requirements(lock: Lock, profile: Profile) -> Iterator[Fault]:
    platform = WheelPlatform.of(lock)
    by_name = {package.name: package for package in lock.packages}
    by_location = {package.location: package for package in lock.packages}
    always = [Requirement(name) for name in ALWAYS_INSTALLED]
    overridden = {override.name for override in profile.overrides}
    for requirement in (*profile.packages, *profile.extensions, *always):
        if not platform.satisfies(requirement.marker) or requirement.name in overridden:
            continue
        location = portable(requirement.location, profile.folder) if requirement.location else ""
        package = by_location.get(location) if location else by_name.get(requirement.name)
        if package is None:
            yield Fault(requirement.name, f"it lacks {location or requirement.name}")
        elif problem := _mismatch(requirement, package):
            yield Fault(package.name, problem)
    from_conda = {package.name for package in (*lock.interpreter, *lock.all_conda)}
    for name in sorted(set(map(conda_name, profile.conda)) - from_conda):
        yield Fault(name, f"it lacks conda's {name}")
    for constraint in (*profile.constraints, *profile.overrides):
        package = by_name.get(constraint.name)
        if package and platform.satisfies(constraint.marker) and (problem := _mismatch(constraint, package)):
            yield Fault(package.name, problem)


def _mismatch(requirement: Requirement, package: Package) -> str:
    """How the package fails the requirement, or "" if it meets it."""
    if package.name in TORCH_FAMILY:  # the keys `torch` and `cuda` choose these
        return ""
    if not admits(requirement.specifier, package.version):
        return f"it has {package.name} {package.version}, and not {requirement.specifier}"
    only_sha256 = all(len(digest) == len(package.sha256) for digest in requirement.hashes)
    if requirement.hashes and only_sha256 and package.sha256 not in requirement.hashes:
        return f"its {package.filename} is not among the --hash options"
    if requirement.no_index and package.source == SourceKind.PYPI:
        return f"it takes {package.name} from the default index, which {requirement.place} turns off"
    return ""


def _broken_graph(lock: Lock, profile: Profile) -> Iterator[Fault]:
    """Packages that are there twice, and dependencies that are not there at all."""
    platform = WheelPlatform.of(lock)
    counts = Counter(package.name for package in lock.packages)
    overridden = {override.name for override in profile.overrides}
    for package in lock.packages:
        if counts[package.name] > 1:
            yield Fault(package.name, f"it has {package.name} twice")
        for needed in parse_dependencies(package.requires):
            is_missing = needed.name not in counts and needed.name not in overridden
            if needed.is_valid and is_missing and platform.satisfies(needed.marker):
                yield Fault(needed.name, f"it lacks {needed.name}, which {package.name} needs")


def rebuilt_files(lock: Lock, profile: Profile) -> Iterator[Fault]:
    """The local files that are no longer what was locked. An absent one is no fault: the store may have it."""
    for package in (*lock.own_packages, *lock.build_tools):
        for path in _local_paths(package, profile.folder):
            if path.is_file() and (path.stat().st_size != package.size or sha256_of(path) != package.sha256):
                yield Fault(package.name, f"{display_path(path)} changed")


def _local_paths(package: Package, folder: Path) -> list[Path]:
    """Where a locked file may lie on this host, if it came from a path or from a folder of packages."""
    if not package.sha256 or is_url(package.location):
        return []
    if package.source == SourceKind.PATH:
        return [absolute(package.location, folder)]
    if package.source in (SourceKind.FIND_LINKS, SourceKind.INDEX):
        root = absolute(package.location, folder)
        return [root / package.filename, root / package.name / package.filename]
    return []
