"""Why an engine would not give a container its GPUs, and what to do about it."""

import re
from dataclasses import dataclass

TOOLKIT_STEPS = (
    "install NVIDIA's driver and nvidia-container-toolkit, run `sudo nvidia-ctk runtime configure --runtime=docker`, "
    "and restart Docker"
)
CDI_STEPS = "run `sudo nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml`"
PODMAN_STEPS = f"Podman's socket silently ignores GPU requests before 5.4, and takes only CDI after; {CDI_STEPS}"
# What the engine or the toolkit says, the cause, and the remedy. The first that matches counts.
_REFUSALS = (
    (
        "could not select device driver|no known GPU vendor|failed to discover GPU vendor",
        "the engine has no GPU support",
        TOOLKIT_STEPS,
    ),
    ("unresolvable CDI devices", "the CDI specification lacks that GPU", CDI_STEPS),
    (
        "load library failed|driver not loaded",
        "NVIDIA's driver is not installed or not loaded",
        "make `nvidia-smi` work on the host",
    ),
    (
        "failed to stat CDI host device|(libcuda|libnv|[/_]nvidia).*(?i:no such file)",
        "the CDI specification names a file that is gone, as after a driver update",
        CDI_STEPS,
    ),
    ("version mismatch", "the driver was updated since the host started", "reboot the host"),
    (
        "unsatisfied condition: cuda",
        "the driver is too old for the base's NVIDIA_REQUIRE_CUDA",
        "upgrade the driver, or choose an older `cuda`",
    ),
    (
        "invoking the NVIDIA Container Runtime Hook directly",
        "this host needs the nvidia runtime",
        "make it the engine's default-runtime",
    ),
    ("unknown device", "there is no such GPU", "choose one from `nvidia-smi -L`"),
    (
        "nvidia-container|nvidia-cdi-hook|nvidia-ctk|(prestart|createContainer|createRuntime) hook|CDI",
        "NVIDIA's container hook failed",
        "run `envbuild doctor`",
    ),
)


@dataclass(frozen=True)
class Refusal:
    cause: str
    fix: str


def explain_refusal(text: str) -> Refusal | None:
    """Explain why a container did not start. None if that was not because of the GPU request."""
    for pattern, cause, fix in _REFUSALS:
        if re.search(pattern, text):
            last_line = text.strip().splitlines()[-1]
            return Refusal(f"{cause} ({last_line[-200:]})", fix)
    return None
