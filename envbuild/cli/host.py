"""Commands about this host: doctor, cache and completion."""

from dataclasses import asdict

import click

from envbuild.cli.console import is_verbose, show, show_json, show_table
from envbuild.cli.options import ALL_SITE_FLAGS, json_option, with_context
from envbuild.cli.results import Output, show_results
from envbuild.common.errors import HostError
from envbuild.common.files import human_size
from envbuild.operations.outcome import Outcome
from envbuild.session.context import Context


@click.command("doctor")
@click.option(
    "--python", metavar="PATH", type=click.Path(), help="Probe this venv, conda environment or interpreter instead."
)
@click.option("--no-gpu", is_flag=True, help="With --python: run only the checks that need no GPU.")
@click.option("--offline", is_flag=True, help="Do not try the mirrors.")
@json_option
@with_context(*ALL_SITE_FLAGS)
def doctor_command(context: Context, python: str | None, no_gpu: bool, offline: bool, as_json: bool) -> int:
    """Examine this host, or a Python environment on it.

    It examines the engine, NVIDIA's toolkit, the driver, the disks and the mirrors.
    """
    from envbuild.operations.doctor import examine_host
    from envbuild.operations.validate import validate_environment
    from envbuild.validation.report import Status

    if python:
        report = validate_environment(context, python, with_gpus=not no_gpu)
        output = Output(gpu_wanted=not no_gpu, as_json=as_json, verbose=is_verbose(context.progress))
        return show_results([Outcome(python, report)], output)
    found = examine_host(context, offline=offline)
    rows: list[tuple[str, str, str]] = []
    for diagnosis in found:
        rows.append((diagnosis.status, diagnosis.name, diagnosis.detail))
        if diagnosis.fix:
            rows.append(("", "", f"fix: {diagnosis.fix}"))
    if as_json:
        show_json([asdict(diagnosis) for diagnosis in found])
    else:
        show_table(rows)
    return HostError.status if any(diagnosis.status == Status.FAIL for diagnosis in found) else 0


@click.group("cache", invoke_without_command=True)
@with_context()
def cache_group(context: Context) -> None:
    """Show or prune the store of downloads."""
    from envbuild.store.pruning import store_size

    if click.get_current_context().invoked_subcommand is None:
        show(f"{human_size(store_size(context.cache_dir))} in {context.cache_dir}")


@cache_group.command("dir")
@with_context()
def dir_command(context: Context) -> None:
    """Print its folder."""
    click.echo(context.cache_dir)


@cache_group.command("size")
@with_context()
def size_command(context: Context) -> None:
    """Print its size."""
    from envbuild.store.pruning import store_size

    click.echo(human_size(store_size(context.cache_dir)))


@cache_group.command("prune")
@click.option(
    "--older-than", "days", type=click.FloatRange(0), default=30, metavar="DAYS", help="Days unused. Default: 30."
)
@click.option("--all", "everything", is_flag=True, help="Remove every download.")
@click.option("--images", is_flag=True, help="Also remove the engine's images that no named image uses.")
@with_context()
def prune_command(context: Context, days: float, everything: bool, images: bool) -> None:
    """Remove downloads that have not been used lately. Reports stay."""
    from envbuild.engine.pruning import prune_images
    from envbuild.store.claims import claimed
    from envbuild.store.pruning import prune_files

    pruned = prune_files(context.cache_dir, 0 if everything else days)
    click.echo(f"freed {human_size(pruned.freed)}")
    if pruned.left:
        folders = ", ".join(sorted({str(path.parent) for path in pruned.left}))
        context.progress.step(f"left {len(pruned.left)} entries that envbuild cannot show that it made, in {folders}")
    if pruned.in_use:
        context.progress.step(f"left {len(pruned.in_use)} entries that a running command uses")
    if images:
        engine = context.engine
        with claimed(context.cache_dir) as in_use:
            click.echo(f"removed {prune_images(engine, in_use)} images")


@click.command("completion")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion_command(shell: str) -> None:
    """Print a shell's completion script.

    Load it with `eval "$(envbuild completion bash)"`.
    """
    from click.shell_completion import BashComplete, FishComplete, ZshComplete

    kind = {"bash": BashComplete, "zsh": ZshComplete, "fish": FishComplete}[shell]
    root = click.get_current_context().find_root().command
    click.echo(kind(root, {}, "envbuild", "_ENVBUILD_COMPLETE").source())


COMMANDS = (doctor_command, cache_group, completion_command)
