"""What a check can say, and what the checks add up to. A check passes by returning its detail."""

from __future__ import annotations

import re
from typing import Any, Dict, Iterable

from .fixes import Finding, Fix

Json = Dict[str, Any]

LINK_REMEDY = (
    "this host gives the container libcuda.so.1 but no libcuda.so, as CDI does under WSL2. Update "
    "nvidia-container-toolkit and run `nvidia-ctk cdi generate` again, or mount the driver under that name too"
)
NCCL_REMEDY = (
    "NCCL does not work between this host's cards, which is not the image's fault. Run again with NCCL_DEBUG=INFO; "
    "NCCL_P2P_DISABLE=1 avoids a faulty IOMMU or ACS setting, and /dev/shm must have room"
)
COMPILE_REMEDY = (
    "torch.compile cannot be used here. Triton needs the host's libcuda.so, and a card and a driver that it knows; "
    "if you need it, try a newer driver or a newer torch"
)
# What torch says of a host's trouble, and the remedy.
_HOST_FAULTS = {
    "out of memory|_ALLOC_FAILED|busy or unavailable": (
        "the host's card is busy or full. Stop what runs there (`nvidia-smi`), or choose another card with --gpus"
    ),
    "ECC error": "the host's card has a memory fault. Reset it, or have it replaced",
    "driver on your system is too old|driver version is insufficient|unsupported toolchain": (
        "the host's driver is too old for this build. Upgrade it, or choose an older `cuda`"
    ),
    "system not yet initialized": "the host is not ready. Start nvidia-fabricmanager there",
    "No space left on device": "the host's disk or shared memory is full. Free some space there",
    r"libcuda\.so: cannot open": LINK_REMEDY,
}
# What torch raises for want of a driver or a device.
NO_GPU = re.compile(
    r"(RuntimeError|AssertionError|ValueError|torch\.\w*Error): (CUDA error: )?("
    r"Found no NVIDIA driver|No CUDA GPUs are available|no CUDA-capable device is detected"
    r"|The NVIDIA driver on your system is too old|CUDA driver version is insufficient"
    r"|CUDA driver initialization failed|Unexpected error from cudaGetDeviceCount"
    r"|Attempting to deserialize object on a CUDA device but torch\.cuda\.is_available\(\) is False"
    r"|ProcessGroupNCCL is only supported with GPUs, no GPUs found)"
)


class CheckOutcome(Exception):
    """Raised by a check that does not simply pass. `status` is its word in the report."""

    status = ""

    def __init__(self, problem: str = "", fix: Fix | None = None, cause: Json | None = None) -> None:
        super().__init__(problem)
        self.fix = fix
        self.cause = cause

    def findings(self, problem: str) -> list[Finding]:
        """The outcome as findings, if it has a fix. `problem` is its text as the report is to have it."""
        return [Finding(problem, self.fix, self.status == "fail", self.cause)] if self.fix else []


class Failure(CheckOutcome):
    """The image is at fault."""

    status = "fail"


class CheckWarning(CheckOutcome):
    """Worth knowing, but the verdict stays as it is."""

    status = "warn"


class NotApplicable(CheckOutcome):
    """There is nothing to check here."""

    status = "skip"


class HostFault(CheckOutcome):
    """The card or its driver is at fault, not the image."""

    status = "skip"


class CheckContext:
    """What the image should be, what earlier checks found, and the card under test."""

    def __init__(self, expected: Json, facts: Json, card: Json | None = None) -> None:
        self.expected = expected
        self.facts = facts
        self.card = card or {}

    @property
    def built_by_envbuild(self) -> bool:
        return "packages" in self.expected

    def failure_or_warning(self, problem: str, fix: Fix | None = None) -> CheckOutcome:
        """For what envbuild promises of its own images: there it fails. Other images only get a warning."""
        return Failure(problem, fix) if self.built_by_envbuild else CheckWarning(problem, fix)


def require(condition: object, problem: str) -> None:
    if not condition:
        raise Failure(problem)


def host_remedy(error: str) -> str:
    """The remedy if an error on a GPU names a host's trouble, and else ""."""
    return next((remedy for pattern, remedy in _HOST_FAULTS.items() if re.search(pattern, error)), "")


def verdict_of(statuses: Iterable[str], kernels_ran: bool) -> str:
    """The verdict on an image. It is `passed` only if kernels ran on a GPU."""
    if "fail" in statuses:
        return "failed"
    return "passed" if kernels_ran else "static-only"


def exit_status(verdict: str, gpu_wanted: bool) -> int:
    """0 if all is well, 1 if a check failed, and 3 if GPU checks were wanted but this host could not run them."""
    if verdict == "static-only":
        return 3 if gpu_wanted else 0
    return {"passed": 0, "failed": 1}[verdict]


def last_lines(text: str, count: int = 3) -> str:
    """The end of a command's output, on one line of at most 600 characters."""
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    return " | ".join(lines[-count:])[-600:]
