"""A host with stand-in GPUs: NVIDIA's container hook, and the driver that it puts in containers. See cuda/."""

import json
import subprocess
import sys
from pathlib import Path

SOURCES = Path(__file__).with_name("cuda")
NCCL_ERROR, NCCL_HANGS, NCCL_WRONG_SUM = 1, 2, 3
HEALTHY = {
    "cards": 2,
    "driver_cuda": 12080,
    "mig": False,
    "full_cards": 0,
    "nccl": 0,
    "wrong_convolution": False,
    "no_driver_link": False,
    "cudnn_needs_link": False,
    "refusal": "",
}


class GpuHost:
    """An engine that has `folder` on its PATH when it starts uses this hook."""

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir(parents=True)
        for part, name in (("DRIVER", "libcuda.so.1"), ("NVML", "libnvidia-ml.so.1"), ("RUNTIME", "runtime")):
            command = ["gcc", "-shared", "-fPIC", f"-D{part}", f"-Wl,-soname,{name}", SOURCES / "standin.c"]
            subprocess.run([*command, "-o", folder / f"{part}.so"], check=True)
        hook = folder / "nvidia-container-runtime-hook"
        hook.write_text(f"#!/bin/sh\nexec {sys.executable} -I -S {SOURCES}/hook.py {folder}\n")
        hook.chmod(0o755)
        self.has(cards=0)

    def has(self, **facts):
        """From now on, the host is healthy but for these facts."""
        assert set(facts) <= set(HEALTHY)
        (self.folder / "facts").write_text(json.dumps(HEALTHY | facts))

    def last_call(self):
        """The variables of the last container that asked for GPUs."""
        return json.loads((self.folder / "last-call").read_text())
