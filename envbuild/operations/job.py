"""`job`: the sbatch script for a command in an image, or for a recorded job again."""

import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from envbuild.apptainer.record import Sif, read_record
from envbuild.common.errors import InputError
from envbuild.common.files import absolute, display_path, real_path, relative
from envbuild.common.platform import Platform, find_platform, host_platform, platform_named
from envbuild.common.processes import run_program
from envbuild.jobs import slurm
from envbuild.jobs.job import Job, JobRecord, read_job_record
from envbuild.jobs.script import job_script
from envbuild.jobs.secrets import not_in_environment, refuse_secret_arguments, without_secrets
from envbuild.operations.export_sif import sif_for
from envbuild.profile.model import Profile, image_name
from envbuild.recipe.checkouts import checkout_variable
from envbuild.session.context import Context
from envbuild.session.failures import failure_of_sif, refuse_failure
from envbuild.session.targets import SifFile


@dataclass(frozen=True)
class JobRequest:
    """What the user gave. `fields` replace those of the Job, and the others add to what it has."""

    fields: Mapping[str, Any] = field(default_factory=dict)
    env: Mapping[str, str] = field(default_factory=dict)
    binds: tuple[str, ...] = ()
    resources: Mapping[str, str] = field(default_factory=dict)
    forward: tuple[str, ...] = ()
    allow_failed: bool = False
    public_env: Mapping[str, str] = field(default_factory=dict)

    def applied_to(self, job: Job) -> Job:
        public = [name for name in job.public_env if name not in self.env]
        return replace(
            job,
            env={**job.env, **self.env, **self.public_env},
            public_env=tuple(dict.fromkeys([*public, *self.public_env])),
            binds=job.binds + self.binds,
            resources={**job.resources, **self.resources},
            forward=tuple(dict.fromkeys(job.forward + self.forward)),
            **self.fields,
        )


@dataclass(frozen=True)
class Script:
    """An sbatch script, and the folder to submit it from.

    The script lacks the values of its `secrets`. `values` has those that are known here.
    """

    text: str
    folder: Path
    secrets: tuple[str, ...] = ()
    values: Mapping[str, str] = field(default_factory=dict, repr=False)

    def submit(self) -> str:
        """Return the job's ID."""
        for name in self.secrets:
            if not (self.values.get(name) or os.environ.get(name)):
                raise InputError(f"the job needs {name}, and its record keeps no secrets", f"export {name}")
        return slurm.submit(self.text, self.folder, self.values)

    def prepare_for_sbatch(self, context: Context, request: JobRequest) -> None:
        """For a script that the user submits: refuse a typed secret that would be lost, and name the others."""
        for name in not_in_environment(self.values):
            if name in request.env:
                fix = (
                    f"pass --submit; or export {name}, and pass `-e {name}`. "
                    f"If it is no secret, pass `--public-env {name}=VALUE`"
                )
                raise InputError(f"{name} holds a secret, which the script and the job's record must not keep", fix)
        if self.secrets:
            context.progress.step(f"the script keeps no secrets: export {', '.join(self.secrets)} before `sbatch`")


def aim_at_the_cluster(context: Context, partition: str | None, *, asks_slurm: bool) -> Platform:
    """Unless the command names a platform, take the site's, or else that of the partition's nodes."""
    cluster = context.settings.cluster
    if context.platform is None and cluster.platform and not partition:
        context.platform = platform_named(cluster.platform)
    if context.platform is None and asks_slurm:
        context.platform = slurm.platform_of_partition(partition or cluster.partition)
    return context.platform or find_platform(cluster.platform) or host_platform()


def new_job(context: Context, target: Profile | SifFile, command: tuple[str, ...], request: JobRequest) -> Script:
    refuse_secret_arguments(request.applied_to(Job(command)))
    sif = _sif_for(context, target, request)
    checkouts = context.locked(target).checkouts if isinstance(target, Profile) else {}
    editable = {checkout_variable(name): relative(real_path(folder), Path.cwd()) for name, folder in checkouts.items()}
    has_several_processes = request.fields.get("nodes", 1) > 1 or request.fields.get("gpus", 1) > 1
    job = request.applied_to(
        Job(command, image_name(sif.record.name), torchrun=has_several_processes, editable=editable)
    )
    return _script(context, job, sif, request, workdir=None)


def job_again(context: Context, record_path: Path, target: Profile | SifFile | None, request: JobRequest) -> Script:
    """Repeat a recorded job, or that one task of its array. `target` says where its SIF is now, if it has moved."""
    record = read_job_record(record_path)
    workdir = _folder_of(context, record, record_path)
    path = _sif_for(context, target, request).path if target else _sif_of(record, workdir)
    found = read_record(path, verify=True).sif_sha256
    if found != record.image.sif_sha256:
        raise InputError(
            f"{display_path(path)} has sha256 {found[:12]}, and the job ran in {record.image.sif_sha256[:12]}",
            "name the original SIF after the record; an export of the same image is a different file",
        )
    _warn_of_other_code(context, record, workdir)
    job = request.applied_to(replace(record.job, array=record.array_task))
    return _script(context, job, Sif(path, record.image), request, workdir)


def _sif_for(context: Context, target: Profile | SifFile, request: JobRequest) -> Sif:
    """The job itself verifies the file."""
    return sif_for(context, target, verify=False, to_work_in=True, allow_failed=request.allow_failed)


def _folder_of(context: Context, record: JobRecord, record_path: Path) -> Path:
    """The folder that holds the record's envbuild-jobs, which may have been moved or copied since."""
    recorded, holder = Path(record.workdir), absolute(record_path).parent
    if holder.name == "envbuild-jobs":
        if real_path(holder.parent) != real_path(recorded):
            context.progress.step(f"the job ran in {recorded}, and now runs where its record is, in {holder.parent}")
        return holder.parent
    if recorded.is_dir():
        return recorded
    fix = "put the record in envbuild-jobs/, below the folder that the job is to run in, and name it there"
    raise InputError(f"the job ran in {recorded}, which is gone", fix)


def _sif_of(record: JobRecord, workdir: Path) -> Path:
    """A SIF that lay below the job's folder has moved with it."""
    recorded = Path(record.sif)
    moved = workdir / recorded.relative_to(record.workdir) if recorded.is_relative_to(record.workdir) else recorded
    for path in (moved, recorded):
        if path.is_file():
            return path
    fix = f"name that very file after the record; its sha256 starts with {record.image.sif_sha256[:12]}"
    raise InputError(f"the job's SIF is no longer at {display_path(moved)}", fix)


def _script(context: Context, job: Job, sif: Sif, request: JobRequest, workdir: Path | None) -> Script:
    refuse_failure(context, sif.record.name, failure_of_sif(context, sif.record), allow_failed=request.allow_failed)
    job, cluster, values = without_secrets(job, context.settings.cluster)
    return Script(job_script(job, sif, cluster, workdir), workdir or Path.cwd(), job.secrets, values)


def _warn_of_other_code(context: Context, record: JobRecord, workdir: Path) -> None:
    commit = record.git_commit
    if commit and (record.git_dirty or not _is_at_commit(workdir, commit)):
        changes = ", with uncommitted changes" if record.git_dirty else ""
        context.progress.warn(
            f"the code may not be what the job ran: commit {commit[:12]}{changes}", f"check out {commit[:12]}"
        )


def _is_at_commit(folder: Path, commit: str) -> bool:
    if not shutil.which("git"):
        return False
    command = ["git", "diff", "--quiet", "--end-of-options", commit]
    return run_program(command, folder=folder).returncode == 0
