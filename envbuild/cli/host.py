"""Commands about this host: doctor, cache and completion."""

from dataclasses import asdict

import click

from envbuild.cli.console import Terminal, show_json, show_table
from envbuild.cli.options import json_option, site
from envbuild.cli.results import Result, finish
from envbuild.common.errors import HostError
from envbuild.common.files import human_size
from envbuild.settings import Settings


@click.command("doctor")
@click.option(
    "--python", metavar="PATH", type=click.Path(), help="Probe this venv, conda environment or interpreter instead."
)
@click.option("--no-gpu", is_flag=True, help="With --python: run only the checks that need no GPU.")
@click.option("--offline", is_flag=True, help="Do not try the mirrors.")
@json_option
@site("all")
def doctor_command(
    python: str | None, no_gpu: bool, offline: bool, as_json: bool, settings: Settings, progress: Terminal
) -> int:
    """Examine this host, or a Python environment on it."""
    from envbuild.operations.doctor import examine_host
    from envbuild.validation.environment import validate_python

    if python:
        return finish([Result(python, validate_python(python, settings, not no_gpu))], not no_gpu, as_json, None)
    found = examine_host(settings, offline)
    if as_json:
        show_json(list(map(asdict, found)))
    else:
        rows = [
            [(item.status, item.name, item.detail), *[("", "", f"fix: {item.fix}")] * bool(item.fix)] for item in found
        ]
        show_table([row for pair in rows for row in pair])
    return HostError.status if any(item.status == "fail" for item in found) else 0


@click.group("cache", invoke_without_command=True)
@site()
def cache_group(settings: Settings, progress: Terminal) -> None:
    """Show or prune the store of downloads."""
    from envbuild.store.pruning import store_size

    if click.get_current_context().invoked_subcommand is None:
        click.echo(f"{human_size(store_size(settings.cache_dir))} in {settings.cache_dir}")


@cache_group.command("dir")
@site()
def dir_command(settings: Settings, progress: Terminal) -> None:
    """Print its folder."""
    click.echo(settings.cache_dir)


@cache_group.command("size")
@site()
def size_command(settings: Settings, progress: Terminal) -> None:
    """Print its size."""
    from envbuild.store.pruning import store_size

    click.echo(human_size(store_size(settings.cache_dir)))


@cache_group.command("prune")
@click.option(
    "--older-than", "days", type=click.FloatRange(0), default=30, metavar="DAYS", help="Days unused. Default: 30."
)
@click.option("--all", "everything", is_flag=True, help="Remove every download.")
@click.option("--images", is_flag=True, help="Also remove the engine's images that no named image uses.")
@site()
def prune_command(days: float, everything: bool, images: bool, settings: Settings, progress: Terminal) -> None:
    """Remove downloads that have not been used lately. Reports stay."""
    from envbuild.engine.client import connect
    from envbuild.store.pruning import prune_files, prune_images

    pruned = prune_files(settings.cache_dir, 0 if everything else days)
    click.echo(f"freed {human_size(pruned.freed)}")
    if pruned.left:
        folders = ", ".join(sorted({str(path.parent) for path in pruned.left}))
        progress.step(f"left {len(pruned.left)} entries that envbuild cannot show that it made, in {folders}")
    if images:
        click.echo(f"removed {prune_images(connect(settings))} images")


@click.command("completion")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion_command(context: click.Context, shell: str) -> None:
    """Print a shell's completion script."""
    from click.shell_completion import BashComplete, FishComplete, ZshComplete

    kind = {"bash": BashComplete, "zsh": ZshComplete, "fish": FishComplete}[shell]
    click.echo(kind(context.find_root().command, {}, "envbuild", "_ENVBUILD_COMPLETE").source())


COMMANDS = (doctor_command, cache_group, completion_command)
