"""Asking the engine for GPUs, and understanding its refusals."""

import os
import re
import subprocess
from dataclasses import dataclass

from docker.types import DeviceRequest

from envbuild.common.errors import InputError
from envbuild.engine.client import Engine

TOOLKIT_STEPS = (
    "install NVIDIA's driver and nvidia-container-toolkit, run `sudo nvidia-ctk runtime configure --runtime=docker`, "
    "and restart Docker"
)
CDI_STEPS = "run `sudo nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml`"
PODMAN_STEPS = f"Podman's socket silently ignores GPU requests before 5.4, and takes only CDI after; {CDI_STEPS}"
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
    ("version mismatch", "the driver was updated since the host started", "reboot"),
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
    ("unknown device", "there is no such GPU", "see `nvidia-smi -L`"),
    (
        "nvidia-container|nvidia-cdi-hook|nvidia-ctk|(prestart|createContainer|createRuntime) hook|CDI",
        "NVIDIA's container hook failed",
        "run `envbuild doctor`",
    ),
)


@dataclass(frozen=True)
class GpuSelection:
    """All cards, the first `count`, or `devices` in that order."""

    count: int = -1
    devices: tuple[str, ...] = ()

    @property
    def environment(self) -> dict[str, str]:
        """The toolkit renumbers the chosen cards from 0 in bus order, so the order asked for must be restored."""
        env = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
        if len(self.devices) < 2:  # the container has no other card
            return env
        # torch 1.13 counts no card at all if CUDA_VISIBLE_DEVICES holds a UUID, so numbers are used where known.
        numbered = [device if device.isdigit() else _index_of(device) for device in self.devices]
        if all(numbered):
            inside = sorted(numbered, key=int)
            env["CUDA_VISIBLE_DEVICES"] = ",".join(str(inside.index(device)) for device in numbered)
        elif all(device.startswith(("GPU-", "MIG-")) for device in self.devices):
            env["CUDA_VISIBLE_DEVICES"] = ",".join(self.devices)
        return env

    def host_name(self, index: int) -> str:
        """What the host calls the container's card number `index`."""
        return self.devices[index] if index < len(self.devices) else str(index)

    def requests(self, engine: Engine) -> list[DeviceRequest]:
        """What `--gpus` asks for; and the same by CDI, for engines that know only that."""
        names = self.devices or (["all"] if self.count < 0 else range(self.count))
        cdi = DeviceRequest(driver="cdi", device_ids=[f"nvidia.com/gpu={name}" for name in names])
        if engine.is_podman:
            return [cdi]
        usual = DeviceRequest(
            count=0 if self.devices else self.count, device_ids=list(self.devices), capabilities=[["gpu"]]
        )
        return [usual, cdi] if "nvidia.com/gpu" in str(engine.info.get("DiscoveredDevices")) else [usual]


def _index_of(uuid: str) -> str:
    """The host's number for a card, or "" if nvidia-smi does not give one."""
    command = ["nvidia-smi", "--query-gpu=index,uuid", "--format=csv,noheader"]
    try:
        listing = subprocess.run(command, capture_output=True, text=True, timeout=60).stdout
    except (OSError, subprocess.TimeoutExpired):
        return ""
    found = re.search(rf"^(\d+), {re.escape(uuid)}", listing, re.MULTILINE)
    return found[1] if found else ""


def nccl_variables() -> dict[str, str]:
    """The host's settings for NCCL, but for those that name its network, which validation does not use."""
    network = re.compile(r"NCCL_(SOCKET|IB|NET|OOB|COMM_ID)|.*_FILE$")
    return {name: value for name, value in os.environ.items() if name.startswith("NCCL_") and not network.match(name)}


def security_options(engine: Engine) -> list[str] | None:
    """SELinux keeps a labelled container from the host's GPUs and folders."""
    return ["label=disable"] if engine.uses_selinux else None


def select_gpus(spec: str | bool) -> GpuSelection | None:
    """Text is as for `docker run --gpus`. With True, CUDA_VISIBLE_DEVICES chooses. False is no GPU."""
    if not spec:
        return None
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if spec is True and visible is not None:
        if visible.strip() in ("", "-1", "NoDevFiles"):
            return GpuSelection(count=0)
        spec = f"device={visible}"
    text = re.sub(r"[\"' ]", "", "all" if spec is True else spec)
    if text in ("all", "device=all"):
        return GpuSelection()
    if re.fullmatch(r"(count=)?[1-9]\d*", text):
        return GpuSelection(count=int(text.removeprefix("count=")))
    devices = tuple(text.removeprefix("device=").split(","))
    known = all(re.fullmatch(r"\d+(:\d+)?|(GPU|MIG)-[\w/-]+", device) for device in devices)
    if not known or not text.startswith("device=") or len(set(devices)) < len(devices):
        raise InputError(f"{spec!r} does not choose GPUs", "write --gpus all, --gpus 2 (a count), or --gpus device=0,2")
    return GpuSelection(devices=devices)


def explain_refusal(text: str) -> tuple[str, str] | None:
    """The cause and the remedy, if the container did not start because of the GPU request."""
    for pattern, cause, fix in _REFUSALS:
        if re.search(pattern, text):
            return f"{cause} ({text.strip().splitlines()[-1][-200:]})", fix
    return None
