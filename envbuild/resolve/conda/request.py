"""All that one lock needs from conda-forge."""

from dataclasses import dataclass

from envbuild.common.platform import Platform
from envbuild.lock.model import Lock, LockedParent, Package
from envbuild.profile.model import Profile

Packages = tuple[Package, ...]


@dataclass(frozen=True)
class LockedPython:
    """A release of Python, and the tools that are locked for that release. The fields are those of a lock."""

    version: str
    interpreter: Packages
    installers: Packages
    cross_tools: Packages

    @classmethod
    def of(cls, lock: Lock) -> "LockedPython":
        return cls(lock.python, lock.interpreter, lock.installers, lock.cross_tools)


@dataclass(frozen=True)
class CondaRequest:
    """`python`, `compiler` and `rdma` are None if they are to be solved, and empty if the image does without."""

    profile: Profile
    platform: Platform
    glibc: str
    parent: LockedParent | None = None
    python: LockedPython | None = None
    compiler: Packages | None = ()
    rdma: Packages | None = ()
    # For the profile's `conda`: the packages that stay if they can, and the earlier lock if it had the same entries.
    staying: Packages = ()
    with_same_entries: Lock | None = None
