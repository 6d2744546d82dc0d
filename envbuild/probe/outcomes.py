"""What a check can say, and what the checks add up to. A check passes by returning its detail."""

from __future__ import annotations

from typing import Any, Dict, Iterable

Json = Dict[str, Any]

LINK_REMEDY = (
    "this host gives the container libcuda.so.1 but no libcuda.so, as CDI does under WSL2. Update "
    "nvidia-container-toolkit and run `nvidia-ctk cdi generate` again, or mount the driver under that name too"
)
NCCL_REMEDY = (
    "NCCL does not work between this host's cards, which is not the image's fault. Run again with NCCL_DEBUG=INFO; "
    "NCCL_P2P_DISABLE=1 avoids a faulty IOMMU or ACS setting, and /dev/shm must have room"
)


class Outcome(Exception):
    status = ""


class Failure(Outcome):
    status = "fail"


class CheckWarning(Outcome):
    status = "warn"


class NotApplicable(Outcome):
    status = "skip"


class HostFault(Outcome):
    """The card or its driver is at fault, not the image."""

    status = "skip"


class Context:
    """What the image should be, what earlier checks found, and the card under test."""

    def __init__(self, expected: Json, facts: Json, card: Json | None = None) -> None:
        self.expected = expected
        self.facts = facts
        self.card = card or {}

    @property
    def built_by_envbuild(self) -> bool:
        return "packages" in self.expected


def require(condition: object, problem: str) -> None:
    if not condition:
        raise Failure(problem)


def verdict_of(statuses: Iterable[str], kernels_ran: bool) -> str:
    if "fail" in statuses:
        return "failed"
    return "passed" if kernels_ran else "static-only"


def exit_status(verdict: str, gpu_wanted: bool) -> int:
    return {"passed": 0, "failed": 1, "static-only": 3 if gpu_wanted else 0}[verdict]


def last_lines(text: str, count: int = 3) -> str:
    return " | ".join([line.strip() for line in text.splitlines() if line.strip()][-count:])[-600:]
