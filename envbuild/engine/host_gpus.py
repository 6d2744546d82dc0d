"""This host's own GPUs, from nvidia-smi."""

import shutil
import subprocess
from dataclasses import dataclass

from envbuild.common.errors import HostError
from envbuild.common.processes import run_program
from envbuild.probe.outcomes import last_lines


@dataclass(frozen=True)
class HostGpu:
    name: str
    driver: str
    capability: str = ""


def host_gpus() -> list[HostGpu]:
    """The host's GPUs, or none if it has no nvidia-smi. Raises if nvidia-smi is there and fails."""
    if not shutil.which("nvidia-smi"):
        return []
    done = _query("name,driver_version,compute_cap")
    if done.returncode:  # older drivers lack compute_cap
        done = _query("name,driver_version")
    if done.returncode:
        fix = "reboot if the driver was updated, and otherwise reinstall it"
        raise HostError(f"nvidia-smi fails: {last_lines(done.stdout + done.stderr)}", fix)
    gpus = []
    for line in done.stdout.splitlines():
        cells = ["" if "N/A" in cell else cell.strip() for cell in line.split(",")]
        if len(cells) in (2, 3):
            gpus.append(HostGpu(*cells))
    return gpus


def _query(fields: str) -> subprocess.CompletedProcess[str]:
    command = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader"]
    try:
        return run_program(command, timeout=60)
    except subprocess.TimeoutExpired as error:
        raise HostError("nvidia-smi hangs", "reboot, or reload the driver") from error
