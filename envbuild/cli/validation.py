"""Commands that start an image: validate and run."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from envbuild.cli.console import Terminal, show_error, show_table
from envbuild.cli.options import (
    FILE,
    FOLDER,
    assignments,
    gpu_options,
    json_option,
    name_option,
    profile_or_name,
    readable_profiles,
    site,
)
from envbuild.cli.results import Result, finish
from envbuild.common.errors import EnvbuildError, InputError, worst_status
from envbuild.common.files import write_text
from envbuild.profile.family import looks_like_profile
from envbuild.profile.model import Profile, image_name
from envbuild.settings import Settings

if TYPE_CHECKING:
    from envbuild.publish.evidence import PublishedImage
    from envbuild.validation.report import Report


@click.command("validate")
@click.argument("target", type=click.Path())
@name_option
@gpu_options
@click.option("--slurm", is_flag=True, help="Validate in a Slurm job.")
@click.option("--partition", "-p", "partitions", multiple=True, help="With --slurm. May be repeated.")
@click.option("--attach", is_flag=True, help="Attach the report to the image in its registry.")
@click.option("--reports", "folder", type=FOLDER, help="Also write each report there, for `promote --report`.")
@json_option
@click.option("--junit", type=FILE, help="Also write JUnit XML.")
@site("cache_dir")
def validate_command(
    target: str,
    name: str | None,
    gpus: str | bool,
    slurm: bool,
    partitions: tuple[str, ...],
    attach: bool,
    folder: Path | None,
    as_json: bool,
    junit: Path | None,
    settings: Settings,
    progress: Terminal,
) -> int:
    """Validate a profile's image, any image by name, or a SIF."""
    from envbuild.common import documents
    from envbuild.operations.targets import is_sif, validate
    from envbuild.operations.validate import published_image_of
    from envbuild.validation.failures import with_retests

    if partitions and not slurm:
        raise InputError("--partition has no effect without --slurm", "add --slurm")

    def keep(result: Result, published: "PublishedImage | None", earlier: list["Report"]) -> None:
        if result.report and published:
            result.report = with_retests(result.report, earlier)
        if result.report and folder:
            write_text(folder / f"{image_name(result.name)}.json", documents.dump(result.report))
        if result.report and published:
            published.attach_report(result.report)
            result.published = {"reference": str(published.reference), "digest": published.manifest.digest}

    def one(subject: Profile | str, result: Result) -> None:
        published = published_image_of(subject, settings, progress) if attach else None
        earlier = published.known_reports() if published else []
        # A tag may have moved since this engine pulled it, so the registry's own digest is what gets validated.
        exact = str(published.reference) if published and not is_sif(subject) else subject
        result.report = validate(exact, settings, gpus=gpus, progress=progress)
        keep(result, published, earlier)

    status = 0
    if slurm:
        subject = profile_or_name(target, name)
        published = published_image_of(subject, settings, progress) if attach else None
        earlier = published.known_reports() if published else []
        results = _on_slurm(subject, [p for typed in partitions for p in typed.split(",")], gpus, settings, progress)
        for result in results:
            result.attempt(lambda result: keep(result, published, earlier), named=True)
    elif looks_like_profile(target):
        profiles, status = readable_profiles([target], name)
        results = [Result(p.name).attempt(partial(one, p), len(profiles) > 1) for p in profiles]
    else:
        results = [Result(target).attempt(partial(one, target), named=False)]
    status = worst_status([status, finish(results, bool(gpus), as_json, junit, summary=not slurm)])
    if slurm and not as_json:
        click.echo()
        show_table([("partition", "GPU", "driver", "verdict"), *map(_partition_row, results)])
    return status


def _on_slurm(
    subject: Profile | str, partitions: list[str], gpus: str | bool, settings: Settings, progress: Terminal
) -> list[Result]:
    from envbuild.engine.gpus import select_gpus
    from envbuild.operations.export_sif import sif_of
    from envbuild.validation.sif import validate_on_slurm

    sif = sif_of(subject, settings, progress) if isinstance(subject, Profile) else Path(subject)
    outcomes = validate_on_slurm(sif, partitions, settings, select_gpus("1" if gpus is True else gpus), progress)
    return [
        Result(partition, error=show_error(outcome, partition))
        if isinstance(outcome, EnvbuildError)
        else Result(partition, outcome)
        for partition, outcome in outcomes.items()
    ]


def _partition_row(result: Result) -> tuple[str, ...]:
    if not result.report:
        return result.name, "", "", "error"
    names = ", ".join(sorted({card.name for card in result.report.gpus}))
    return result.name, names or "none", result.report.facts.get("driver") or "none", result.report.verdict


@click.command("run")
@click.argument("target", metavar="PROFILE", type=click.Path())
@click.argument("command", nargs=-1)
@name_option
@gpu_options
@click.option("--env", "-e", multiple=True, metavar="NAME[=VALUE]", help="A variable for the command.")
@click.option("--volume", multiple=True, metavar="HOST:CONTAINER", help="One more folder to mount.")
@site()
def run_command(
    target: str,
    command: tuple[str, ...],
    name: str | None,
    gpus: str | bool,
    env: tuple[str, ...],
    volume: tuple[str, ...],
    settings: Settings,
    progress: Terminal,
) -> int:
    """Run a command in the image, with GPUs, as you, in this folder."""
    from envbuild.engine.client import connect
    from envbuild.engine.gpus import select_gpus
    from envbuild.engine.interactive import run_interactive
    from envbuild.operations.known_failures import failure_of, published_places, warn_of_failure
    from envbuild.operations.targets import find_image

    subject, selection = profile_or_name(target, name), select_gpus(gpus)
    engine = connect(settings)
    image, shown_as = find_image(subject, engine, progress)
    warn_of_failure(shown_as, failure_of(image.id, published_places(image), settings), progress)
    return run_interactive(engine, image.id, list(command) or ["bash"], selection, assignments(env), volume)


COMMANDS = (validate_command, run_command)
