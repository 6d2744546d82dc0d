"""The few Slurm commands that envbuild runs."""

import os
import re
import shutil
import subprocess
import time
from collections.abc import Mapping
from pathlib import Path

from envbuild.common.errors import HostError, InputError
from envbuild.common.platform import Platform, find_platform
from envbuild.common.processes import run_program
from envbuild.probe.outcomes import last_lines

_LONGEST_PAUSE = 30  # seconds between two looks at the queue
_LONGEST_SILENCE = 900  # a busy controller fails some calls, and a restart takes minutes
_VARIABLE_OF_OPTION = {"time": "TIMELIMIT", "mem": "MEM_PER_NODE", "array": "ARRAY_INX", "requeue": "NO_REQUEUE"}


def _run(
    command: list[str], folder: Path | None = None, script: str = "", variables: Mapping[str, str] | None = None
) -> subprocess.CompletedProcess[str]:
    env = {**_environment(script), **(variables or {})}
    try:
        return run_program(command, stdin=script, folder=folder, env=env)
    except FileNotFoundError as error:
        raise HostError(
            f"{command[0]} is not installed here", "run this on a login node, or copy the script there"
        ) from error


def _environment(script: str) -> dict[str, str]:
    """Ours, without the variables that would outrank one of the script's #SBATCH lines, or filter squeue's list."""
    options = re.findall(r"^#SBATCH --([\w-]+)", script, re.MULTILINE)
    outranking = {"SBATCH_" + _VARIABLE_OF_OPTION.get(option, option.upper().replace("-", "_")) for option in options}
    return {
        name: value for name, value in os.environ.items() if name not in outranking and not name.startswith("SQUEUE_")
    }


def submit(script: str, folder: Path, variables: Mapping[str, str] | None = None) -> str:
    """Submit the script from the folder, with these variables beside our own. Return the job's ID."""
    done = _run(["sbatch", "--parsable"], folder, script, variables)
    if "Unable to contact" in done.stderr or "configuration source" in done.stderr:
        raise HostError(f"Slurm does not answer: {last_lines(done.stderr)}", "run this on a login node")
    if done.returncode:
        raise InputError(
            f"Slurm refuses the job: {last_lines(done.stderr)}", "correct the flags or the `cluster` settings"
        )
    return done.stdout.strip().splitlines()[-1].partition(";")[0]


def platform_of_partition(partition: str) -> Platform | None:
    """That of its nodes, or of the default partition's. None if Slurm is not here to ask, or if they differ."""
    if not (shutil.which("sinfo") and shutil.which("scontrol")):
        return None
    rows = [line.split() for line in _run(["sinfo", "--noheader", "--format=%P %N"]).stdout.splitlines()]
    wanted = partition.split(",")
    nodes = [row[1] for row in rows if len(row) == 2 and (row[0].rstrip("*") in wanted if partition else "*" in row[0])]
    if not nodes:
        return None
    machines = set(re.findall(r"\bArch=(\S+)", _run(["scontrol", "show", "node", ",".join(nodes)]).stdout))
    return find_platform(machines.pop()) if len(machines) == 1 else None


def wait_for(job_ids: list[str]) -> None:
    """Wait until the jobs have ended. They are cancelled if the wait is interrupted."""
    pause, last_answer = 1.0, time.monotonic()
    try:
        while job_ids:
            done = _run(["squeue", "--noheader", "--format=%i", "--jobs", ",".join(job_ids)])
            if not done.returncode or "Invalid job id" in done.stderr:
                last_answer = time.monotonic()
                if not done.stdout.strip():
                    return
            elif time.monotonic() - last_answer > _LONGEST_SILENCE:
                raise HostError(f"Slurm does not answer: {last_lines(done.stderr)}", "try again later")
            pause = min(pause * 1.2, _LONGEST_PAUSE)
            time.sleep(pause)
    except BaseException:
        _run(["scancel", *job_ids])
        raise
