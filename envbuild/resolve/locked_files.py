"""Whether a lock's files are those that the project's lock and pip's options ask for."""

from collections.abc import Iterator
from contextlib import suppress

from packaging.version import Version

from envbuild.common.errors import InputError
from envbuild.lock.model import Lock, SourceKind
from envbuild.profile.model import Profile
from envbuild.profile.project_key import follows_the_profile
from envbuild.project.requirements.pip_options import prereleases
from envbuild.resolve.wheels.project_pins import ProjectPins
from envbuild.resolve.wheels.requested import Requested
from envbuild.resolve.wheels.selection import WheelPlatform, is_allowed_kind

_FROM_INDEXES = (SourceKind.PYPI, SourceKind.SITE, SourceKind.INDEX, SourceKind.FIND_LINKS)


def wrong_files(lock: Lock, profile: Profile) -> Iterator[tuple[str, str]]:
    """Each such package's name, and what is wrong with it."""
    extensions = {build.package.name for build in lock.builds if build.extension}
    from_indexes = [package for package in lock.own_packages if package.source in _FROM_INDEXES]
    for package in from_indexes if profile.pip_options else ():
        name = package.name
        if name not in extensions and not is_allowed_kind(package.filename, name, profile.pip_options):
            yield name, f"--no-binary or --only-binary rules out its {package.filename}"
        elif prereleases(profile.pip_options).is_off(name) and Version(package.version).is_prerelease:
            yield name, f"--only-final rules out its {name} {package.version}"
    if profile.project and profile.project.overrides:
        excluded = Requested(profile, WheelPlatform.of(lock)).dropped
        for package in lock.own_packages:
            if package.name in excluded:
                yield package.name, f"it has {package.name}, which is excluded"
    # A lock that lists departures was held against the project's lock when it was made.
    if profile.project and profile.project.lock_file and not lock.departures:
        with suppress(InputError):  # a bundle may hold too little of a workspace for uv to read its lock
            pins = ProjectPins(profile, WheelPlatform.of(lock))
            for package in from_indexes:
                if not follows_the_profile(package.name) and pins.names_another_file(package):
                    yield package.name, f"its {package.filename} is not the file that {pins.place} names"
