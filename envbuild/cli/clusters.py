"""Commands for clusters and air gaps: export and job."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from envbuild.cli.console import show
from envbuild.cli.options import (
    ALL_SITE_FLAGS,
    FILE,
    assignments,
    force_option,
    name_option,
    platform_option,
    print_or_write,
    protect,
    with_context,
)
from envbuild.common.errors import InputError
from envbuild.common.files import absolute, human_size
from envbuild.profile.family import load_one, looks_like_profile
from envbuild.session.context import Context
from envbuild.session.targets import parse_cluster_target, parse_target

if TYPE_CHECKING:
    from envbuild.operations.job import JobRequest

# The flags of `job` that override the site's `cluster` settings.
_RESOURCES = ("partition", "account", "time", "memory", "cpus_per_gpu", "gpu_type")
_allow_failed_option = click.option("--allow-failed", is_flag=True, help="Take an image that has failed validation.")


@click.group("export")
def export_group() -> None:
    """Write a SIF, a bundle, a devcontainer.json, or the lock in another format."""


@export_group.command("sif")
@click.argument("target", metavar="PROFILE|IMAGE", type=click.Path())
@name_option
@click.option("-o", "--output", type=FILE, required=True, help="The SIF. Its record is written beside it.")
@force_option
@_allow_failed_option
@with_context("cache_dir")
@platform_option
def sif_command(context: Context, target: str, name: str | None, output: Path, force: bool, allow_failed: bool) -> None:
    """An Apptainer image, from the engine or from a registry.

    Needs Apptainer.
    """
    from envbuild.operations.export_sif import export_sif, require_replaceable_sif
    from envbuild.operations.job import aim_at_the_cluster

    if not force:
        require_replaceable_sif(output)
    platform = aim_at_the_cluster(context, None, asks_slurm=False)
    record = export_sif(context, parse_target(target, name, platform), absolute(output), allow_failed=allow_failed)
    show(f"{output}\n  sha256: {record.sif_sha256}\n  image:  {record.reference or record.image_digest}")


@export_group.command("bundle")
@click.argument("path", metavar="PROFILE", type=click.Path())
@name_option
@click.option("-o", "--output", type=FILE, help="Default: NAME.bundle.tar.")
@force_option
@with_context(*ALL_SITE_FLAGS)
def bundle_command(context: Context, path: str, name: str | None, output: Path | None, force: bool) -> None:
    """Everything that `build --offline` needs, in one file.

    Needs an engine.
    """
    from envbuild.operations.export_bundle import export_bundle

    profile = load_one(path, name)
    output = output or Path(f"{profile.name}.bundle.tar")
    protect(output, force=force)
    export_bundle(context, profile, absolute(output))
    show(f"{output} ({human_size(output.stat().st_size)})")


@export_group.command("requirements")
@click.argument("path", metavar="PROFILE", type=click.Path())
@name_option
@click.option("-o", "--output", type=FILE, help="Write the file instead of printing it.")
@force_option
@with_context()
def requirements_command(context: Context, path: str, name: str | None, output: Path | None, force: bool) -> None:
    """The lock as a hashed requirements file.

    Needs the lock.
    """
    from envbuild.operations.lock import export_requirements

    protect(output, force=force)
    print_or_write(export_requirements(load_one(path, name)), output)


@export_group.command("pylock")
@click.argument("path", metavar="PROFILE", type=click.Path())
@name_option
@click.option("-o", "--output", type=FILE, help="Write the file, such as pylock.toml, instead of printing it.")
@force_option
@with_context("index_url", "torch_index_url")
def pylock_command(context: Context, path: str, name: str | None, output: Path | None, force: bool) -> None:
    """The lock as a pylock.toml, for `uv pip sync`.

    Needs the lock, and the indexes.
    """
    from envbuild.operations.export_pylock import export_pylock, require_usable_name

    profile = load_one(path, name)
    if output:
        require_usable_name(absolute(output), profile)
    protect(output, force=force)
    print_or_write(export_pylock(context, profile, output), output)


@export_group.command("devcontainer")
@click.argument("target", metavar="PROFILE|IMAGE", type=click.Path())
@name_option
@click.option("--no-gpu", is_flag=True, help="For a host without a GPU.")
@click.option("-o", "--output", type=FILE, help="Write the file, such as .devcontainer/devcontainer.json.")
@force_option
@with_context()
def devcontainer_command(
    context: Context, target: str, name: str | None, no_gpu: bool, output: Path | None, force: bool
) -> None:
    """A devcontainer.json, for VS Code and its like.

    A profile that has no lock is locked first.
    """
    from envbuild.operations.export_devcontainer import export_devcontainer, is_as_exported

    protect(output, force=force, is_as_written=is_as_exported)
    print_or_write(export_devcontainer(context, parse_target(target, name), output, with_gpus=not no_gpu), output)


@click.command("job")
@click.argument("target", metavar="PROFILE|SIF", required=False, type=click.Path())
@click.argument("command", nargs=-1)
@name_option
@click.option("--submit", is_flag=True, help="Submit the script, and print the job's ID.")
@click.option("--again", "record", type=FILE, help="Run a recorded job again, in the same image.")
@click.option("-o", "--output", type=FILE, help="Write the script instead of printing it.")
@force_option
@_allow_failed_option
@click.option("--job-name", help="Default: the image's name.")
@click.option("--nodes", "-N", type=click.IntRange(1), help="Default: 1.")
@click.option("--gpus", "--gpus-per-node", type=click.IntRange(0), help="GPUs on each node. Default: 1.")
@click.option(
    "--torchrun/--no-torchrun", default=None, help="One process for each GPU. Default: when there are several."
)
@click.option("--array", metavar="RANGE", help="A job array, such as 0-9%2.")
@click.option("--gpu-check/--no-gpu-check", default=None, help="Run kernels on every card first. Default: on.")
@click.option("--no-network-check", "skip_network_check", is_flag=True, default=None, help="Do not try NCCL first.")
@click.option("--requeue/--no-requeue", default=None, help="Start again if the command ends after its warning signal.")
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), help="Seed random, numpy and torch.")
@click.option("--deterministic", is_flag=True, default=None, help="Use deterministic kernels only.")
@click.option("--signal", metavar="SIG@SECONDS", help="Warn the command before the time limit, as USR1@120.")
@click.option(
    "--env",
    "-e",
    multiple=True,
    metavar="NAME=VALUE",
    help="A variable for the command. It is recorded, unless it is a secret.",
)
@click.option("--public-env", multiple=True, metavar="NAME=VALUE", help="A variable that only looks like a secret.")
@click.option(
    "--forward", multiple=True, metavar="NAME", help="A variable of yours, such as a token. It is not recorded."
)
@click.option("--bind", "binds", multiple=True, metavar="PATH[:PATH]", help="One more folder to mount.")
@click.option("--partition", "-p", help="Overrides the setting cluster.partition.")
@click.option("--account", help="Overrides the setting cluster.account.")
@click.option("--time", help="Overrides the setting cluster.time.")
@click.option("--memory", "--mem", help="Overrides the setting cluster.memory.")
@click.option("--cpus-per-gpu", help="Overrides the setting cluster.cpus_per_gpu.")
@click.option("--gpu-type", help="Overrides the setting cluster.gpu_type.")
@with_context()
@platform_option
def job_command(
    context: Context,
    target: str | None,
    command: tuple[str, ...],
    name: str | None,
    submit: bool,
    record: Path | None,
    output: Path | None,
    force: bool,
    **values: Any,
) -> None:
    """Print an sbatch script that runs a command in the image.

    Needs Apptainer and Slurm.
    """
    from envbuild.operations.job import aim_at_the_cluster, job_again, new_job

    protect(output, force=force)
    parsed, request = None, _job_request(values)
    if target:  # a SIF leaves no choice, and the job itself compares it with its node
        platform = aim_at_the_cluster(context, values["partition"], asks_slurm=looks_like_profile(target))
        parsed = parse_cluster_target(target, name, platform)
    if record and command:
        raise InputError("--again takes its command from the record", "leave the command out")
    if record:
        script = job_again(context, record, parsed, request)
    elif parsed:
        script = new_job(context, parsed, command, request)
    else:
        raise click.UsageError("Name a profile or a SIF, or pass --again.")
    if not submit:
        script.prepare_for_sbatch(context, request)
    if output or not submit:
        print_or_write(script.text, output)
    if submit:
        click.echo(script.submit())


def _job_request(values: dict[str, Any]) -> "JobRequest":
    from envbuild.jobs.secrets import MAY_NAME_A_SECRET
    from envbuild.operations.job import JobRequest

    given = {flag: value for flag, value in values.items() if value is not None}
    # `-e HF_TOKEN` is how `run` takes a secret, so here too its value is not written down.
    secrets = [typed for typed in given["env"] if "=" not in typed and MAY_NAME_A_SECRET.search(typed)]
    env = assignments([typed for typed in given.pop("env") if typed not in secrets])
    binds, forward = given.pop("binds"), (*given.pop("forward"), *secrets)
    resources = {flag: given.pop(flag) for flag in _RESOURCES if flag in given}
    if "job_name" in given:
        given["name"] = given.pop("job_name")
    allow_failed, public_env = given.pop("allow_failed"), assignments(given.pop("public_env"))
    resources = {flag: value for flag, value in resources.items() if value}
    return JobRequest(given, env, binds, resources, forward, allow_failed, public_env)


COMMANDS = (export_group, job_command)
