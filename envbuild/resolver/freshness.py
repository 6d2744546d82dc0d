"""Whether a lock is up to date: it was made from today's profile, and still holds what that asks for."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from packaging.requirements import InvalidRequirement
from packaging.requirements import Requirement as Pep508
from packaging.utils import canonicalize_name

from envbuild.catalog import TORCH_FAMILY
from envbuild.common.errors import InputError
from envbuild.common.files import absolute, display_path, sha256_of
from envbuild.common.urls import is_url
from envbuild.lock.inputs import stale_keys
from envbuild.lock.model import Lock, Package, hash_of_names, read_lock
from envbuild.plan.contents import admits
from envbuild.plan.model import ALWAYS_INSTALLED
from envbuild.profile.model import Profile, Requirement, portable
from envbuild.resolver.selection import WheelPlatform

# A package's name, or "" if the fault is the whole lock's, and what is wrong.
Fault = tuple[str, str]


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
        raise stale_error(profile, "; ".join(problem for _, problem in found[:5]))
    return lock


def stale_error(profile: Profile, cause: str) -> InputError:
    return InputError(
        f"{display_path(profile.lock_path)} is stale: {cause}",
        f"run `envbuild lock {display_path(profile.path)}`; it keeps the pins that fit",
    )


def faults(lock: Lock, profile: Profile) -> Iterator[Fault]:
    """What a bad merge, an edit or a rebuilt wheel leaves wrong in a lock whose inputs are right."""
    found = [*_unmet_requirements(lock, profile), *_broken_graph(lock)]
    if not found and lock.names_hash not in ("", hash_of_names(lock.packages)):
        found.append(("", "a package was added to it or removed, as by a bad merge"))
    yield from found
    yield from rebuilt_files(lock, profile)


def _unmet_requirements(lock: Lock, profile: Profile) -> Iterator[Fault]:
    platform = WheelPlatform(lock.python, lock.base.glibc)
    by_name = {package.name: package for package in lock.packages}
    by_location = {package.location: package for package in lock.packages}
    for requirement in (*profile.packages, *profile.extensions, *map(Requirement, ALWAYS_INSTALLED)):
        if not platform.satisfies(requirement.marker):
            continue
        location = portable(requirement.location, profile.folder) if requirement.location else ""
        package = by_location.get(location) if location else by_name.get(requirement.name)
        if package is None:
            yield requirement.name, f"it lacks {location or requirement.name}"
        elif problem := _mismatch(requirement, package):
            yield package.name, problem
    for constraint in profile.constraints:
        package = by_name.get(constraint.name)
        if package and platform.satisfies(constraint.marker) and (problem := _mismatch(constraint, package)):
            yield package.name, problem


def _mismatch(requirement: Requirement, package: Package) -> str:
    if package.name in TORCH_FAMILY:  # the keys `torch` and `cuda` choose these
        return ""
    if not admits(requirement.specifier, package.version):
        return f"it has {package.name} {package.version}, and not {requirement.specifier}"
    only_sha256 = all(len(digest) == len(package.sha256) for digest in requirement.hashes)
    if requirement.hashes and only_sha256 and package.sha256 not in requirement.hashes:
        return f"its {package.filename} is not among the --hash options"
    if requirement.no_index and package.source == "pypi":
        return f"it takes {package.name} from the default index, which {requirement.place} turns off"
    return ""


def _broken_graph(lock: Lock) -> Iterator[Fault]:
    platform = WheelPlatform(lock.python, lock.base.glibc)
    counts = Counter(package.name for package in lock.packages)
    for package in lock.packages:
        if counts[package.name] > 1:
            yield package.name, f"it has {package.name} twice"
        for line in package.requires:
            try:
                needed = Pep508(line)
            except InvalidRequirement:  # old packages have lines that only uv repairs
                continue
            if canonicalize_name(needed.name) not in counts and platform.satisfies(str(needed.marker or "")):
                yield canonicalize_name(needed.name), f"it lacks {needed.name}, which {package.name} needs"


def rebuilt_files(lock: Lock, profile: Profile) -> Iterator[Fault]:
    """A file that is absent is no fault: the store or a bundle may have it."""
    tools = [tool for build in lock.builds for tool in build.build_requires]
    for package in (*lock.packages, *tools):
        if package.source in ("find-links", "index", "path") and package.sha256 and not is_url(package.location):
            place = absolute(package.location, profile.folder)
            places = [place / package.filename, place / package.name / package.filename]
            for path in filter(Path.is_file, [place] if package.source == "path" else places):
                if path.stat().st_size != package.size or sha256_of(path) != package.sha256:
                    yield package.name, f"{display_path(path)} changed"
