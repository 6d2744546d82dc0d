"""Whether the local projects still say of themselves what the lock says of them.

A version or a list of requirements may come from any file, so only the project's build backend can tell.
"""

from collections.abc import Iterator

from packaging.version import Version

from envbuild.common.errors import HostError
from envbuild.common.files import absolute
from envbuild.lock.model import Lock, Package, SourceBuild, SourceKind
from envbuild.plan.model import Plan
from envbuild.project.requirements.model import Requirement
from envbuild.resolve.freshness import Fault, stale_error
from envbuild.resolve.source.source_trees import SourceTreeReader
from envbuild.resolve.wheels.dependencies import parse_dependencies
from envbuild.resolve.wheels.resolved import Resolved
from envbuild.resolve.wheels.selection import WheelPlatform
from envbuild.sources.indexes import Sources


def require_current_projects(plan: Plan, lock: Lock, sources: Sources) -> None:
    """Before a build: raise if a local project has changed so that the lock is stale.

    A backend that cannot be asked does not stop the build. Validation holds the built package against the lock.
    """
    found: list[Fault] = []
    for build in _local_builds(lock):
        try:
            found += _changes(build, plan, lock, sources)
        except HostError as error:
            sources.progress.warn(f"{error.message}\n  fix: {error.fix}")
    if found:
        raise stale_error(plan.profile, "; ".join(fault.problem for fault in found))


def changed_projects(plan: Plan, lock: Lock, sources: Sources) -> Iterator[Fault]:
    """Read each local folder's metadata again, and yield how it differs from the lock. Raises if it cannot tell."""
    for build in _local_builds(lock):
        yield from _changes(build, plan, lock, sources)


def _local_builds(lock: Lock) -> list[SourceBuild]:
    """The others are archives and commits, which cannot change."""
    return [build for build in lock.builds if not build.package.sha256]


def _changes(build: SourceBuild, plan: Plan, lock: Lock, sources: Sources) -> list[Fault]:
    locked = build.package
    reader = SourceTreeReader(plan, WheelPlatform.of(lock), sources)
    folder = Requirement("", location=str(absolute(locked.location, plan.profile.folder)))
    try:
        current = reader.folder(folder, extension=build.extension, locked=build)
    except HostError as error:
        message = f"whether {locked.location} still fits the lock is unknown: {error.message}"
        raise HostError(message, error.fix) from error
    found = list(_differences(locked, current, lock))
    gets_a_compiler = plan.compiler or build.compiles or build.extension
    if current.build and current.build.compiles and not gets_a_compiler:
        found.append(Fault(locked.name, f"{locked.location} has code to compile, and the lock gives it no compiler"))
    return found


def _differences(locked: Package, current: Resolved, lock: Lock) -> Iterator[Fault]:
    now = current.package
    folder = locked.location
    if now.name != locked.name or Version(now.version).public != Version(locked.version).public:
        yield Fault(locked.name, f"{folder} is now {now.name} {now.version}, and was {locked.name} {locked.version}")
    elif _normalized_requires(now) != _normalized_requires(locked):
        yield Fault(locked.name, f"the requirements of {folder} changed")
    for package in lock.packages:
        if package.name in current.redirects and package.source in (SourceKind.PYPI, SourceKind.SITE):
            yield Fault(package.name, f"{folder} names a source for {package.name}, and the lock has the index's")


def _normalized_requires(package: Package) -> set[str]:
    """The package's requirements in one spelling. Releases of a build backend differ in spaces, quotes and case."""
    return {dependency.normalized for dependency in parse_dependencies(package.requires)}
