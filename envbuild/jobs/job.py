"""An sbatch script for a command in a SIF, and the record that the script leaves."""

import json
import re
import shlex
import shutil
import subprocess
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from envbuild.builders.dockerfile.quoting import template
from envbuild.common import documents
from envbuild.common.errors import InputError
from envbuild.common.files import display_path, read_document
from envbuild.common.progress import Progress
from envbuild.common.versions import numbers
from envbuild.common.yamltext import Node
from envbuild.operations.export_sif import SifRecord, identify
from envbuild.settings.cluster import READERS, VARIABLE_NAME, Cluster

_FORWARDED = (
    "SLURM_*",
    "SLURMD_NODENAME",
    "CUDA_VISIBLE_DEVICES",
    "CUDA_DEVICE_ORDER",
    "NCCL_*",
    "TORCH_NCCL_*",
    "GLOO_*",
    "MASTER_*",
)


@dataclass(frozen=True)
class Job:
    command: tuple[str, ...]
    name: str = "envbuild"
    nodes: int = 1
    gpus: int = 1
    array: str = ""
    torchrun: bool = False
    gpu_check: bool = True
    seed: int | None = None
    deterministic: bool = False
    signal: str = ""
    env: dict[str, str] = field(default_factory=dict)
    binds: tuple[str, ...] = ()
    # Asked for on the command line. These override the site's settings, and are kept for --again.
    resources: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class JobRecord:
    job: Job
    image: SifRecord
    sif: str
    workdir: str
    job_id: str = ""
    array_task: str = ""
    nodes: tuple[str, ...] = ()
    gpus: tuple[dict[str, str], ...] = ()
    git_commit: str = ""
    git_dirty: bool = False
    started: str = ""
    ended: str = ""
    exit_status: int | None = None
    format: int = field(default=1)


def job_again(path: Path, sif: Path | None, progress: Progress) -> tuple[Job, Path, SifRecord, Path]:
    """The recorded job, its SIF, which must be the very same file, and the folder to run in."""
    record = documents.load(JobRecord, read_document(path), display_path(path), "name a record from envbuild-jobs/")
    sif = sif or Path(record.sif)
    found = identify(sif, verify=True).sif_sha256
    if found != record.image.sif_sha256:
        raise InputError(
            f"{display_path(sif)} has sha256 {found[:12]}, and the job ran in {record.image.sif_sha256[:12]}",
            "name the original SIF after the record; an export of the same image is a different file",
        )
    workdir = Path(record.workdir)
    if not workdir.is_dir():
        progress.warn(f"{workdir} is gone, so the job runs in this folder")
        workdir = Path.cwd()
    if record.git_commit and (record.git_dirty or _code_differs(workdir, record.git_commit)):
        changes = ", with uncommitted changes" * record.git_dirty
        progress.warn(f"the code may not be what the job ran: commit {record.git_commit[:12]}{changes}")
    return replace(record.job, array=record.array_task), sif, record.image, workdir


def _code_differs(folder: Path, commit: str) -> bool:
    command = ["git", "diff", "--quiet", "--end-of-options", commit]
    return not shutil.which("git") or subprocess.run(command, cwd=folder, capture_output=True).returncode != 0


def _refuse_bad(job: Job, image: SifRecord) -> None:
    rules = (
        (job.command, "there is no command", "put it after --, as in `-- python train.py`"),
        (
            re.fullmatch(r"[\w.+-]+", job.name, re.ASCII),
            f"{job.name!r} cannot name a job",
            "use letters, digits and . _ + -",
        ),
        (
            re.fullmatch(r"|\d+(-\d+(:\d+)?)?(,\d+(-\d+(:\d+)?)?)*(%\d+)?", job.array),
            f"{job.array!r} is not an array",
            "write 0-9, 1,3,5 or 0-99%4",
        ),
        (
            re.fullmatch(r"|(USR1|USR2|TERM|INT)@\d+", job.signal),
            f"{job.signal!r} is not a warning signal",
            "write USR1@120",
        ),
        (
            all(re.fullmatch(VARIABLE_NAME, name, re.ASCII) for name in job.env),
            "--env takes NAME=VALUE",
            "use letters, digits and _",
        ),
        (job.torchrun or job.nodes == 1, "several nodes need torchrun", "leave out --no-torchrun"),
        (
            not (job.torchrun and image.torch and numbers(image.torch) < (1, 9)),
            "torchrun came in torch 1.9",
            "use one GPU, or --no-torchrun",
        ),
        (
            image.lock_hash or (job.seed is None and not job.deterministic),
            "only envbuild's own images take a seed",
            "seed in your code",
        ),
    )
    for holds, problem, fix in rules:
        if not holds:
            raise InputError(problem, fix)


def _directives(job: Job, cluster: Cluster, cpus: int) -> list[str]:
    kind = f"{cluster.gpu_type}:" if cluster.gpu_type else ""
    gpu = {"gres": f"--gres=gpu:{kind}{job.gpus}", "none": ""}.get(
        cluster.gpu_flag, f"--{cluster.gpu_flag}={kind}{job.gpus}"
    )
    options = {
        "job-name": job.name,
        "output": "%x-%A_%a.out" if job.array else "%x-%j.out",
        **{key: getattr(cluster, key) for key in ("account", "partition", "qos", "constraint", "time")},
        "mem": cluster.memory,
        "nodes": job.nodes,
        "ntasks-per-node": 1,
        "cpus-per-task": cpus,
        "array": job.array,
        "signal": job.signal,
    }
    return [
        *(f"--{key}={value}" for key, value in options.items() if value),
        *([gpu] if gpu and job.gpus else []),
        *cluster.directives,
    ]


def _with_variables(text: str) -> str:
    """For the site's paths: $SCRATCH and ~ are expanded on the cluster, and all else stays text."""
    if other_home := re.match(r"~[a-z_][\w.-]*/", text, re.ASCII):
        return other_home[0] + _with_variables(text[other_home.end() :])
    text = re.sub(r"(^|(?<=[:,]))~(?=[/:,]|$)", "${HOME}", text)
    parts = re.split(r"\$(?:\{([A-Za-z_]\w*)\}|([A-Za-z_]\w*))", text)
    return "".join(f'"${{{part}}}"' if index % 3 else shlex.quote(part) for index, part in enumerate(parts) if part)


def job_script(job: Job, sif: Path, image: SifRecord, cluster: Cluster, workdir: Path | None = None) -> str:
    """Without a `workdir` the job runs where it is submitted, so the script can be written on another machine."""
    _refuse_bad(job, image)
    overrides: dict[str, Any] = {
        key: READERS[key](Node(value, Path(f"--{key}"), 0)) for key, value in job.resources.items()
    }
    cluster = replace(cluster, **overrides)
    processes = max(job.gpus, 1)
    env = {"PYTHONUNBUFFERED": "1", **cluster.env, **job.env}
    seeding = {"ENVBUILD_SEED": str(job.seed), "PYTHONHASHSEED": str(job.seed)} if job.seed is not None else {}
    if job.deterministic:
        seeding |= {"ENVBUILD_DETERMINISTIC": "1", "CUBLAS_WORKSPACE_CONFIG": ":4096:8"}
    return template("job.sh.j2").render(
        job=job,
        directives=_directives(job, cluster, cluster.cpus_per_gpu * processes),
        processes=processes,
        sif=str(sif) if workdir else display_path(sif),
        image=image,
        workdir=str(workdir or ""),
        cluster=cluster,
        binds=[*map(_with_variables, cluster.binds), *map(shlex.quote, job.binds)],
        cache_dir=_with_variables(cluster.cache_dir),
        env=env,
        seeding=seeding,
        forwarded=[*_FORWARDED, *cluster.forward],
        description=f'"job": {json.dumps(asdict(job))},\n "image": {json.dumps(documents.as_fields(image))}',
    )
