"""Commands for clusters and air gaps: export and job."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from envbuild.cli.console import Terminal
from envbuild.cli.options import FILE, assignments, emit, name_option, profile_or_name, site
from envbuild.common.errors import InputError
from envbuild.common.files import absolute, human_size
from envbuild.profile.family import load_one
from envbuild.profile.model import Profile, image_name
from envbuild.settings import Settings

_RESOURCES = ("partition", "account", "time", "memory", "cpus_per_gpu", "gpu_type")


@click.group("export")
def export_group() -> None:
    """Write a SIF, a bundle or a requirements file."""


@export_group.command("sif")
@click.argument("target", metavar="PROFILE|IMAGE", type=click.Path())
@name_option
@click.option("-o", "--output", type=FILE, required=True, help="The SIF. Its record is written beside it.")
@site("cache_dir")
def sif_command(target: str, name: str | None, output: Path, settings: Settings, progress: Terminal) -> None:
    """An Apptainer image, from the engine or from a registry."""
    from envbuild.operations.export_sif import export_sif

    if output.suffix != ".sif":
        raise InputError(f"{output} does not end in .sif", "`validate` and `job` know a SIF by that ending")
    record = export_sif(profile_or_name(target, name), absolute(output), settings, progress)
    click.echo(f"{output}\n  sha256: {record.sif_sha256}\n  image:  {record.reference or record.image_digest}")


@export_group.command("bundle")
@click.argument("path", metavar="PROFILE", type=click.Path())
@name_option
@click.option("-o", "--output", type=FILE, help="Default: NAME.bundle.tar.")
@site("all")
def bundle_command(path: str, name: str | None, output: Path | None, settings: Settings, progress: Terminal) -> None:
    """Everything that `build --offline` needs, in one file."""
    from envbuild.operations.bundle import export_bundle, is_bundle

    profile = load_one(path, name)
    output = output or Path(f"{profile.name}.bundle.tar")
    if not is_bundle(output.name):
        raise InputError(f"{output} does not end in .tar or .bundle", "`build` knows a bundle by that ending")
    export_bundle(profile, absolute(output), settings, progress)
    click.echo(f"{output} ({human_size(output.stat().st_size)})")


@export_group.command("requirements")
@click.argument("path", metavar="PROFILE", type=click.Path())
@name_option
@click.option("-o", "--output", type=FILE, help="Write the file instead of printing it.")
@site()
def requirements_command(
    path: str, name: str | None, output: Path | None, settings: Settings, progress: Terminal
) -> None:
    """The lock as a hashed requirements file."""
    from envbuild.lock.requirements_file import requirements_file
    from envbuild.resolver.freshness import current_lock

    emit(requirements_file(current_lock(load_one(path, name))), output)


@click.command("job")
@click.argument("target", metavar="PROFILE|SIF", required=False, type=click.Path())
@click.argument("command", nargs=-1)
@name_option
@click.option("--submit", is_flag=True, help="Submit the script, and print the job's ID.")
@click.option("--again", "record", type=FILE, help="Run a recorded job again, in the same image.")
@click.option("-o", "--output", type=FILE, help="Write the script instead of printing it.")
@click.option("--job-name", help="Default: the image's name.")
@click.option("--nodes", "-N", type=click.IntRange(1), help="Default: 1.")
@click.option("--gpus", "--gpus-per-node", type=click.IntRange(0), help="GPUs on each node. Default: 1.")
@click.option(
    "--torchrun/--no-torchrun", default=None, help="One process for each GPU. Default: when there are several."
)
@click.option("--array", metavar="RANGE", help="A job array, such as 0-9%2.")
@click.option("--gpu-check/--no-gpu-check", default=None, help="Run kernels on every card first. Default: on.")
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), help="Seed random, numpy and torch.")
@click.option("--deterministic", is_flag=True, default=None, help="Use deterministic kernels only.")
@click.option("--signal", metavar="SIG@SECONDS", help="Warn the command before the time limit, as USR1@120.")
@click.option("--env", "-e", multiple=True, metavar="NAME=VALUE", help="A variable for the command. It is recorded.")
@click.option("--bind", "binds", multiple=True, metavar="PATH[:PATH]", help="One more folder to mount.")
@click.option("--partition", "-p", help="This and the next five override the `cluster` settings.")
@click.option("--account")
@click.option("--time")
@click.option("--memory", "--mem")
@click.option("--cpus-per-gpu")
@click.option("--gpu-type")
@site()
def job_command(
    target: str | None,
    command: tuple[str, ...],
    name: str | None,
    submit: bool,
    record: Path | None,
    output: Path | None,
    settings: Settings,
    progress: Terminal,
    **flags: Any,
) -> None:
    """Print an sbatch script that runs a command in the image."""
    from envbuild.jobs import slurm
    from envbuild.jobs.job import Job, job_again, job_script
    from envbuild.operations.export_sif import identify, sif_of, warn_if_failed

    subject = profile_or_name(target, name) if target else None
    sif = (
        sif_of(subject, settings, progress) if isinstance(subject, Profile) else absolute(subject) if subject else None
    )
    workdir = None
    if record:
        if command:
            raise InputError("--again takes its command from the record", "leave the command out")
        job, sif, image, workdir = job_again(record, sif, progress)
    elif sif:
        image = identify(sif, verify=False)  # the job itself verifies it
        several = (flags["nodes"] or 1) > 1 or (flags["gpus"] or 1) > 1
        job = Job(command, image_name(image.name), torchrun=several)
    else:
        raise click.UsageError("Name a profile or a SIF, or pass --again.")
    resources = {key: value for key in _RESOURCES if (value := flags.pop(key))}
    flags |= {
        "name": flags.pop("job_name"),
        "env": job.env | assignments(flags["env"]),
        "binds": job.binds + flags["binds"],
    }
    job = replace(
        job, resources=job.resources | resources, **{key: value for key, value in flags.items() if value is not None}
    )
    warn_if_failed(image, settings, progress)
    script = job_script(job, sif, image, settings.cluster, workdir)
    if output or not submit:
        emit(script, output)
    if submit:
        click.echo(slurm.submit(script, workdir or Path.cwd()))


COMMANDS = (export_group, job_command)
