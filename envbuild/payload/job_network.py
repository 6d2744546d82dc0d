"""Finds out which network NCCL takes between a job's nodes. One copy runs on each node, on the image's Python.

It prints one line of JSON. NCCL tells its choice only in its log, so a child does an all-reduce with the log turned on.
"""

from __future__ import annotations

import glob
import json
import os
import re
import subprocess
import sys

SECONDS = 180
ALL_REDUCE = """
import os, torch, torch.distributed as dist
value = torch.ones(1, device="cuda")
dist.init_process_group("nccl", rank=int(os.environ["SLURM_NODEID"]), world_size=int(os.environ["SLURM_NNODES"]))
dist.all_reduce(value)
value.item()
dist.destroy_process_group()
"""


def fabric() -> list[str]:
    """The adapters for InfiniBand, RoCE or EFA that have a port up, and Slingshot's."""
    adapters = {os.path.basename(path) for path in glob.glob("/sys/class/cxi/*")}
    for path in glob.glob("/sys/class/infiniband/*/ports/*/state"):
        with open(path) as stream:
            if "ACTIVE" in stream.read():
                adapters.add(path.split("/")[4])
    return sorted(adapters)


def log_of_nccl() -> str:
    env = dict(os.environ, NCCL_DEBUG="INFO", NCCL_DEBUG_SUBSYS="INIT,NET")
    env.pop("NCCL_DEBUG_FILE", None)
    env["MASTER_PORT"] = str(int(env["MASTER_PORT"]) + 1)  # the command's own must be free at once
    command = [sys.executable, "-c", ALL_REDUCE]
    try:
        log = subprocess.run(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=SECONDS).stdout
    except subprocess.TimeoutExpired as error:
        log = (error.stdout or b"") + f"\nit did not end in {SECONDS} s".encode()
    return log.decode(errors="replace")


def main() -> None:
    log = log_of_nccl()
    chosen = re.findall(r"Using network (.*\S)", log)
    reasons = re.findall(r"NCCL (?:INFO|WARN) (.*(?:libibverbs|NET/IB|NET/OFI).*\S)", log)
    found = {
        "node": os.environ["SLURMD_NODENAME"],
        "transport": chosen[-1] if chosen else "unknown",
        "fabric": " ".join(fabric()),
        "detail": (reasons[0] if chosen and reasons else "" if chosen else log.strip().rpartition("\n")[2])[:300],
    }
    print(json.dumps(found))


main()
