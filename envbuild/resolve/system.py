"""The parts of a lock that concern the image's system: the dates for apt, and the RDMA libraries."""

import time
from collections.abc import Collection
from dataclasses import replace

from envbuild.common.errors import InputError
from envbuild.lock.model import Lock, Package
from envbuild.profile.model import Profile
from envbuild.resolve.conda.interpreter import RDMA_SPECS, CondaChoice
from envbuild.sources.indexes import Sources


def with_apt_dates(
    lock: Lock, profile: Profile, snapshot: str, previous: Lock | None, upgrade: Collection[str]
) -> Lock:
    """`snapshot` is the site's setting. A site without one keeps what the lock has."""
    kept = previous if previous and "apt" not in upgrade else None
    snapshot = snapshot or (kept.apt_snapshot if kept else "")
    if not profile.apt_upgrade:
        date = ""
    elif snapshot:
        date = snapshot
    elif kept and kept.apt_upgrade and kept.start == lock.start:
        date = kept.apt_upgrade
    else:
        date = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    return replace(lock, apt_snapshot=snapshot, apt_upgrade=date)


def wants_rdma(profile: Profile, previous: Lock | None, upgrade: Collection[str]) -> bool:
    """Unless the profile says, a new lock gets the libraries, and an earlier one goes on as it was."""
    if profile.rdma is not None:
        return profile.rdma
    return previous is None or bool(previous.rdma) or "rdma" in upgrade or "rdma" in previous.inputs


def rdma_of(choice: CondaChoice, profile: Profile, sources: Sources) -> tuple[Package, ...]:
    """The libraries that were solved for. A mirror may lack them, which is an error only if the profile asks."""
    if not choice.rdma:
        fix = f"mirror {', '.join(RDMA_SPECS)}, and run `envbuild lock --upgrade rdma`; or set `rdma: false`"
        if profile.rdma:
            raise InputError("the conda-forge channel lacks the RDMA libraries", fix, profile.place("rdma"))
        sources.progress.warn(f"the conda-forge channel lacks the RDMA libraries, so NCCL will use TCP\n  fix: {fix}")
    return choice.rdma
