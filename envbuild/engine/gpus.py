"""Which GPUs a container gets, and how to ask the engine for them."""

import os
import re
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, field

from docker.types import DeviceRequest

from envbuild.common.errors import InputError
from envbuild.common.processes import run_program
from envbuild.common.versions import numbers
from envbuild.engine.client import Engine

_ALL = -1
_RUNTIME = "nvidia"
# From this release on, `--gpus` tries CDI first, and this driver asks for the hook alone.
_HOOK_DRIVER, _FIRST_WITH_HOOK_DRIVER = "nvidia.runtime-hook", (29, 2)


@dataclass(frozen=True)
class GpuRequest:
    """One way to ask an engine for GPUs: as devices, or of a `runtime` that reads them from `env`."""

    devices: DeviceRequest | None = None
    runtime: str | None = None
    env: Mapping[str, str] = field(default_factory=dict)

    @property
    def host_configuration(self) -> dict[str, object]:
        return {"device_requests": [self.devices] if self.devices else None, "runtime": self.runtime}


@dataclass(frozen=True)
class GpuSelection:
    """All cards, the first `count`, or `devices` in that order."""

    count: int = _ALL
    devices: tuple[str, ...] = ()

    @property
    def environment(self) -> dict[str, str]:
        """The variables that put the cards in the order asked for. The toolkit numbers them in bus order."""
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

    def requests(self, engine: Engine) -> list[GpuRequest]:
        """The ways to ask that this engine knows, best first."""
        if self.devices:
            names = list(self.devices)
        elif self.count == _ALL:
            names = ["all"]
        else:
            names = [str(number) for number in range(self.count)]
        by_cdi = GpuRequest(DeviceRequest(driver="cdi", device_ids=[f"nvidia.com/gpu={name}" for name in names]))
        if engine.is_podman:
            return [by_cdi]
        ways = [GpuRequest(self._as_gpus_flag(driver=""))]
        if "nvidia.com/gpu" in str(engine.info.get("DiscoveredDevices")):
            ways.append(by_cdi)
        runtime = _RUNTIME if _RUNTIME in (engine.info.get("Runtimes") or {}) else None
        if runtime:  # Docker from snap, and Jetson, give GPUs in no other way
            by_runtime = GpuRequest(runtime=runtime, env={"NVIDIA_VISIBLE_DEVICES": ",".join(names)})
            ways.insert(0 if engine.is_from_snap else len(ways), by_runtime)
        if numbers(engine.info.get("ServerVersion", "")) >= _FIRST_WITH_HOOK_DRIVER:
            ways.append(GpuRequest(self._as_gpus_flag(driver=_HOOK_DRIVER), runtime))
        return ways

    def _as_gpus_flag(self, driver: str) -> DeviceRequest:
        count = 0 if self.devices else self.count
        return DeviceRequest(driver=driver, count=count, device_ids=list(self.devices), capabilities=[["gpu"]])

    @property
    def is_all(self) -> bool:
        return self.count == _ALL and not self.devices


def _index_of(uuid: str) -> str:
    """The host's number for a card, or "" if nvidia-smi does not give one."""
    command = ["nvidia-smi", "--query-gpu=index,uuid", "--format=csv,noheader"]
    try:
        listing = run_program(command, timeout=60).stdout
    except (OSError, subprocess.TimeoutExpired):
        return ""
    found = re.search(rf"^(\d+), {re.escape(uuid)}", listing, re.MULTILINE)
    return found[1] if found else ""


def nccl_variables() -> dict[str, str]:
    """The host's settings for NCCL, but for those that name its network, which validation does not use."""
    network = re.compile(r"NCCL_(SOCKET|IB|NET|OOB|COMM_ID)|.*_FILE$")
    return {name: value for name, value in os.environ.items() if name.startswith("NCCL_") and not network.match(name)}


def security_options(engine: Engine) -> list[str] | None:
    """Turn off labels under SELinux, which keeps a labelled container from the host's GPUs and folders."""
    return ["label=disable"] if engine.uses_selinux else None


def select_gpus(spec: str | bool) -> GpuSelection | None:
    """Read a choice of GPUs: text as for `docker run --gpus`, False for none, or True for CUDA_VISIBLE_DEVICES'."""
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
