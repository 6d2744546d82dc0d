"""This host's own GPUs, from nvidia-smi."""

import shutil
import subprocess
from dataclasses import dataclass, replace

from envbuild.catalog import Catalog
from envbuild.catalog.gpus import Gpu, find_gpu
from envbuild.common.errors import HostError
from envbuild.common.progress import Progress
from envbuild.common.versions import numbers
from envbuild.probe.outcomes import last_lines
from envbuild.profile.model import Profile


@dataclass(frozen=True)
class HostGpu:
    name: str
    driver: str
    capability: str = ""


def host_gpus() -> list[HostGpu]:
    """Empty if there is no nvidia-smi; an error if there is one and it fails."""
    if not shutil.which("nvidia-smi"):
        return []
    for fields in ("name,driver_version,compute_cap", "name,driver_version"):  # older drivers lack compute_cap
        command = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader"]
        try:
            done = subprocess.run(command, capture_output=True, text=True, timeout=60)
        except subprocess.TimeoutExpired as error:
            raise HostError("nvidia-smi hangs", "reboot, or reload the driver") from error
        if not done.returncode:
            rows = [[cell.strip() for cell in line.split(",")] for line in done.stdout.splitlines()]
            return [HostGpu(*(cell if "N/A" not in cell else "" for cell in row)) for row in rows if len(row) in (2, 3)]
    raise HostError(
        f"nvidia-smi fails: {last_lines(done.stdout + done.stderr)}",
        "reboot if the driver was updated; else reinstall it",
    )


def targeting_this_host(wishes: Profile, catalog: Catalog, progress: Progress) -> Profile:
    found = host_gpus()
    if not found:
        progress.step("this host has no GPU, so this is the newest build; name your targets with --gpu and --driver")
        return wishes
    names = [gpu.name if isinstance(find_gpu(gpu.name, catalog), Gpu) else gpu.capability or gpu.name for gpu in found]
    return replace(wishes, gpus=tuple(dict.fromkeys(names)), driver=min((gpu.driver for gpu in found), key=numbers))
