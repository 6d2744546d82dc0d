"""Whether the local projects still say of themselves what the lock says of them.

A version or a list of requirements may come from any file, so only the project's build backend can tell.
"""

from collections.abc import Iterator

from packaging.requirements import InvalidRequirement
from packaging.requirements import Requirement as Pep508
from packaging.utils import canonicalize_name
from packaging.version import Version

from envbuild.common.errors import HostError
from envbuild.common.files import absolute
from envbuild.lock.model import Lock, Package
from envbuild.plan.model import Plan
from envbuild.profile.model import Requirement
from envbuild.resolver.direct import DirectReader, Found
from envbuild.resolver.freshness import Fault, stale_error
from envbuild.resolver.selection import WheelPlatform
from envbuild.sources.indexes import Sources


def require_current_projects(plan: Plan, lock: Lock, sources: Sources) -> None:
    if found := list(changed_projects(plan, lock, sources)):
        raise stale_error(plan.profile, "; ".join(problem for _, problem in found))


def changed_projects(plan: Plan, lock: Lock, sources: Sources) -> Iterator[Fault]:
    reader = DirectReader(plan, WheelPlatform(lock.python, lock.base.glibc), sources)
    for build in lock.builds:
        locked = build.package
        if locked.sha256:
            continue
        folder = Requirement("", location=str(absolute(locked.location, plan.profile.folder)))
        try:
            found = reader.folder(folder, build.extension, scm_version=locked.version)
        except HostError as error:
            sources.progress.warn(f"whether {locked.location} still fits the lock is unknown: {error.message}")
            continue
        yield from _differences(locked, found, lock)


def _differences(locked: Package, found: Found, lock: Lock) -> Iterator[Fault]:
    now = found.package
    if (now.name, Version(now.version).public) != (locked.name, Version(locked.version).public):
        yield locked.name, f"{locked.location} is now {now.name} {now.version}, and was {locked.name} {locked.version}"
    elif _spelled_alike(now.requires) != _spelled_alike(locked.requires):
        yield locked.name, f"the requirements of {locked.location} changed"
    for package in lock.packages:
        if package.name in found.redirects and package.source in ("pypi", "site"):
            yield package.name, f"{locked.location} names a source for {package.name}, and the lock has the index's"


def _spelled_alike(lines: tuple[str, ...]) -> set[str]:
    """Releases of a backend differ in spaces, quotes and case."""
    spellings = set()
    for line in lines:
        try:
            parsed = Pep508(line)
        except InvalidRequirement:
            spellings.add(line)
        else:
            parsed.name = canonicalize_name(parsed.name)
            spellings.add(str(parsed))
    return spellings
