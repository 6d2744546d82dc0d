"""Whether the local projects still say of themselves what the lock says of them.

A version or a list of requirements may come from any file, so only the project's build backend can tell.
"""

from collections.abc import Iterator

from packaging.version import Version

from envbuild.common.errors import HostError
from envbuild.common.files import absolute
from envbuild.lock.model import Lock, Package, SourceKind
from envbuild.plan.model import Plan
from envbuild.profile.model import Requirement
from envbuild.resolver.dependencies import parse_dependencies
from envbuild.resolver.freshness import Fault, stale_error
from envbuild.resolver.resolved import Resolved
from envbuild.resolver.selection import WheelPlatform
from envbuild.resolver.source_trees import SourceTreeReader
from envbuild.sources.indexes import Sources


def require_current_projects(plan: Plan, lock: Lock, sources: Sources) -> None:
    """Raise if a local project has changed so that the lock is stale."""
    if found := list(changed_projects(plan, lock, sources)):
        raise stale_error(plan.profile, "; ".join(fault.problem for fault in found))


def changed_projects(plan: Plan, lock: Lock, sources: Sources) -> Iterator[Fault]:
    """Read each local folder's metadata again, and yield how it differs from the lock."""
    reader = SourceTreeReader(plan, WheelPlatform.of(lock), sources)
    for build in lock.builds:
        locked = build.package
        if locked.sha256:  # an archive or a commit, which cannot change
            continue
        folder = Requirement("", location=str(absolute(locked.location, plan.profile.folder)))
        try:
            current = reader.folder(folder, extension=build.extension, locked=build)
        except HostError as error:
            sources.progress.warn(f"whether {locked.location} still fits the lock is unknown: {error.message}")
            continue
        yield from _differences(locked, current, lock)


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
