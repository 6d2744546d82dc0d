"""The sbatch script that runs a job in a SIF."""

import json
import re
import shlex
from dataclasses import replace
from pathlib import Path
from typing import Any

from envbuild.apptainer.record import Sif
from envbuild.common import documents
from envbuild.common.platform import find_platform
from envbuild.common.shipped import PAYLOAD, load_template
from envbuild.common.yamltext import Node
from envbuild.jobs.job import Job, require_valid
from envbuild.jobs.launchers import Way, launch_of
from envbuild.settings.cluster import CLUSTER_SETTINGS, Cluster, require_known_runtime

# The host's variables that every container gets.
_FORWARDED = (
    "SLURM_*",
    "SLURMD_NODENAME",
    "CUDA_VISIBLE_DEVICES",
    "CUDA_DEVICE_ORDER",
    "NCCL_*",
    "TORCH_NCCL_*",
    "GLOO_*",
    "MASTER_*",
    "FI_*",
    "OFI_NCCL_*",
    "UCX_*",
    "PYTORCH_*",
    "TORCH_DISTRIBUTED_DEBUG",
    "HF_HUB_OFFLINE",
    "HF_DATASETS_OFFLINE",
    "TRANSFORMERS_OFFLINE",
)
_VARIABLE = re.compile(r"(\$\{[A-Za-z_]\w*\}|\$[A-Za-z_]\w*)")


def job_script(job: Job, sif: Sif, cluster: Cluster, workdir: Path | None = None) -> str:
    """Write the script. With no `workdir` it runs where it is submitted, so it can be written on another machine."""
    require_valid(job, sif.record)
    cluster = _with_overrides(cluster, job)
    require_known_runtime(cluster.runtime)
    launch = launch_of(job.command, nodes=job.nodes, each_gpu=job.torchrun)
    has_launcher = launch.is_users_launcher or launch.way is Way.EACH_GPU
    job_fields, image_fields = documents.as_fields(job), documents.as_fields(sif.record)
    description = f'"job": {json.dumps(job_fields)},\n "image": {json.dumps(image_fields)}'
    return load_template("job.sh.j2", {}).render(
        job=job,
        directives=_directives(job, cluster, cpus=cluster.cpus_per_gpu * max(job.gpus, 1)),
        processes=max(job.gpus, 1) if has_launcher else 1,
        launch=launch,
        has_launcher=has_launcher,
        launcher=(PAYLOAD / "job_launcher.py").read_text(),
        checks_network=job.nodes > 1 and job.gpus > 0 and not job.skip_network_check,
        network_check=(PAYLOAD / "job_network.py").read_text(),
        network_libraries=[_site_path(folder) for folder in cluster.network_libraries],
        warning=job.warning.partition("@")[0],
        sif=str(sif.path) if workdir else _from_here(sif.path),
        image=sif.record,
        platform=find_platform(sif.record.platform),
        workdir=str(workdir or ""),
        cluster=cluster,
        binds=[*map(_site_path, cluster.binds), *map(shlex.quote, job.binds)],
        cache_dir=_site_path(cluster.cache_dir),
        env={"PYTHONUNBUFFERED": "1", **cluster.env, **job.env},
        seeding=_seeding_variables(job),
        forwarded=[*_FORWARDED, *cluster.forward, *job.forward, *job.secrets],
        description=description,
    )


def _from_here(path: Path) -> str:
    """A file below the current folder is named from there, so that it can move with that folder."""
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def _with_overrides(cluster: Cluster, job: Job) -> Cluster:
    """The site's settings, changed by the job's flags, which are read by the same rules."""
    overrides: dict[str, Any] = {}
    for key, value in job.resources.items():
        overrides[key] = CLUSTER_SETTINGS[key].read(Node(value, Path(f"--{key}"), 0))
    return replace(cluster, **overrides)


def _seeding_variables(job: Job) -> dict[str, str]:
    variables: dict[str, str] = {}
    if job.seed is not None:
        variables |= {"ENVBUILD_SEED": str(job.seed), "PYTHONHASHSEED": str(job.seed)}
    if job.deterministic:
        variables |= {"ENVBUILD_DETERMINISTIC": "1", "CUBLAS_WORKSPACE_CONFIG": ":4096:8"}
    return variables


def _directives(job: Job, cluster: Cluster, cpus: int) -> list[str]:
    options = {
        "job-name": job.name,
        "output": "%x-%A_%a.out" if job.array else "%x-%j.out",
        "account": cluster.account,
        "partition": cluster.partition,
        "qos": cluster.qos,
        "constraint": cluster.constraint,
        "time": cluster.time,
        "mem": cluster.memory,
        "nodes": job.nodes,
        "ntasks-per-node": 1,
        "cpus-per-task": cpus,
        "array": job.array,
        "signal": job.warning,
        "open-mode": "append",  # or a requeue would erase the log
    }
    if job.gpus and cluster.gpu_flag != "none":
        wanted = f"{cluster.gpu_type}:{job.gpus}" if cluster.gpu_type else str(job.gpus)
        options[cluster.gpu_flag] = f"gpu:{wanted}" if cluster.gpu_flag == "gres" else wanted
    flags = ["--requeue"] if job.requeue else []
    return [*(f"--{key}={value}" for key, value in options.items() if value), *flags, *cluster.directives]


def _site_path(text: str) -> str:
    """Quote a path of the site's settings. Variables and ~ are expanded on the cluster, and all else stays text."""
    if other_home := re.match(r"~[a-z_][\w.-]*/", text, re.ASCII):
        return other_home[0] + _site_path(text[other_home.end() :])
    text = re.sub(r"(^|(?<=[:,]))~(?=[/:,]|$)", "${HOME}", text)
    words = []
    for part in filter(None, _VARIABLE.split(text)):
        if _VARIABLE.fullmatch(part):
            words.append('"${' + part.strip("${}") + '}"')
        else:
            words.append(shlex.quote(part))
    return "".join(words)
