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
    "geforce": False,
    "gke": False,
    "wsl": False,
    "snap": False,
    "mig": False,
    "full_cards": 0,
    "nccl": 0,
    "wrong_convolution": False,
    "wrong_compile": False,
    "no_driver_link": False,
    "cudnn_needs_link": False,
    "refusal": "",
}
# The driver that offers each `driver_cuda`.
DRIVERS = {11040: "470.256.02", 12000: "525.147.05", 12020: "535.230.02", 12080: "570.124.06"}
_ON_EACH_CARD = ["device", "tensor", "cudnn", "convolution", "matmul", "training", "mixed-precision", "seed"]
_ON_EACH_CARD += ["data-loader", "memory"]
# The checks that real torch passes on a healthy host.
ON_TWO_CARDS = [f"gpu{card}:{name}" for card in (0, 1) for name in _ON_EACH_CARD] + ["set-device", "nccl"]


def compile_part(part, folder):
    """One of the libraries that standin.c describes."""
    name = {"DRIVER": "libcuda.so.1", "COMPAT": "libcuda.so.1", "NVML": "libnvidia-ml.so.1"}.get(part, "runtime")
    command = ["gcc", "-shared", "-fPIC", f"-D{part}", f"-Wl,-soname,{name}", SOURCES / "standin.c"]
    subprocess.run([*command, "-o", folder / f"{part}.so"], check=True)
    return folder / f"{part}.so"


class GpuHost:
    """An engine that has `folder` on its PATH when it starts uses this hook. `engine_flags` give it the runtime."""

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir(parents=True)
        for part in ("DRIVER", "NVML", "RUNTIME"):
            compile_part(part, folder)
        hook, runtime = folder / "nvidia-container-runtime-hook", folder / "nvidia-container-runtime"
        for program, script in ((hook, f"hook.py {folder}"), (runtime, f"runtime.py {hook}")):
            program.write_text(f'#!/bin/sh\nexec {sys.executable} -I -S {SOURCES}/{script} "$@"\n')
            program.chmod(0o755)
        self.engine_flags = [f"--add-runtime=nvidia={runtime}"]
        self.has(cards=0)

    def has(self, **facts):
        """From now on, the host is healthy but for these facts."""
        assert set(facts) <= set(HEALTHY)
        facts = HEALTHY | facts
        (self.folder / "facts").write_text(json.dumps({**facts, "driver": DRIVERS[facts["driver_cuda"]]}))

    def last_call(self):
        """The variables of the last container that asked for GPUs."""
        return json.loads((self.folder / "last-call").read_text())
