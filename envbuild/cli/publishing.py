"""Commands for registries: push, promote, inspect, diff and ci."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from envbuild.cli.console import Terminal, coloured, show_json, show_table
from envbuild.cli.options import (
    FILE,
    FOLDER,
    Command,
    emit,
    json_option,
    name_option,
    profile_or_name,
    profiles_argument,
    site,
)
from envbuild.common import layout
from envbuild.common.errors import InputError
from envbuild.common.files import human_size
from envbuild.profile.family import load_profiles
from envbuild.settings import Settings

if TYPE_CHECKING:
    from envbuild.operations.diff import Change


def push_options(command: Command) -> Command:
    command = click.option(
        "--candidate", is_flag=True, help="Let a static-only image through, under its immutable tag alone."
    )(command)
    command = click.option("--allow-unverified", is_flag=True, help="Let a static-only image through.")(command)
    return click.option("--to", metavar="REPOSITORY[:TAG]", help="Push here instead of to the profile's `image`.")(
        command
    )


@click.command("push")
@click.argument("target", metavar="PROFILE|IMAGE", type=click.Path())
@name_option
@push_options
@json_option
@site("cache_dir")
def push_command(
    target: str, name: str | None, as_json: bool, settings: Settings, progress: Terminal, **options: Any
) -> None:
    """Push the validated image, with its evidence."""
    from envbuild.operations.push import push

    pushed = push(profile_or_name(target, name), settings, progress=progress, **options)
    if as_json:
        show_json([asdict(pushed)])
    else:
        click.echo(f"{pushed.reference}\n  tags: {', '.join(pushed.tags)}\n  evidence: {coloured(pushed.verdict)}")


@click.command("promote")
@click.argument("reference")
@click.option(
    "--tag", "tags", multiple=True, default=["stable"], help="The tag to move: stable by default. May be repeated."
)
@click.option("--to", metavar="REPOSITORY", help="Another repository of the same registry.")
@click.option("--report", "reports", multiple=True, type=FILE, help="A report to attach first.")
@click.option("--require-targets", is_flag=True, help="Refuse unless it has passed on every target.")
@json_option
@site()
def promote_command(reference: str, as_json: bool, settings: Settings, progress: Terminal, **options: Any) -> None:
    """Move a tag to a digest that has passed on a GPU."""
    from envbuild.operations.promote import promote

    done = promote(reference, settings, **options)
    if as_json:
        show_json([asdict(done)])
        return
    click.echo(f"{', '.join(done.tags)} -> {done.reference}")
    lists = {"passed on": done.passed_on, "targets run": done.targets_run, "targets NOT run": done.targets_not_run}
    rows = [(label, ", ".join(names)) for label, names in lists.items() if names]
    show_table([*rows, *((f"{tag} was", digest) for tag, digest in done.previous.items())], "  ")


@click.command("inspect")
@click.argument("reference")
@click.option("--extract", "-o", "folder", type=FOLDER, help="Write the profile, the lock and the SBOM there.")
@json_option
@site()
def inspect_command(reference: str, folder: Path | None, as_json: bool, settings: Settings, progress: Terminal) -> None:
    """Show a published image's evidence, without pulling it."""
    from envbuild.publish.evidence import SBOM, PublishedImage
    from envbuild.validation.failures import overall_verdict

    image = PublishedImage.find(reference, settings)
    reports = image.reports()
    sbom = next((data for files in image.attachments(SBOM) for data in files.values()), None)
    if folder:
        for path in image.extract(folder):
            progress.step(f"wrote {path}")
    verdict, name = overall_verdict(reports), image.labels.get(layout.LABEL_NAME, reference)
    if as_json:
        described = {
            "name": name,
            "reference": str(image.reference),
            "digest": image.manifest.digest,
            "size": image.size,
        }
        evidence = {
            "verdict": verdict,
            "reports": list(map(asdict, reports)),
            "sbom": json.loads(sbom) if sbom else None,
        }
        show_json([{**described, "labels": image.labels, **evidence}])
        return
    kinds = Counter(
        part.get("purl", "pkg:other")[4:].partition("/")[0] for part in json.loads(sbom or "{}").get("components", ())
    )
    click.echo(image.reference)
    rows = [
        (key.removeprefix("org.opencontainers.image."), value) for key, value in sorted(image.labels.items()) if value
    ]
    rows += [
        ("size to pull", human_size(image.size)),
        ("SBOM", ", ".join(f"{n} {kind}" for kind, n in kinds.items()) or "none"),
    ]
    rows += [
        ("report", f"{r.verdict} on {r.hardware or 'no GPU'}, {r.partition or r.host}, {r.created}") for r in reports
    ]
    show_table([*rows, ("verdict", verdict or "no report")], "  ")


def show_changes(changes: Sequence["Change"], indent: str = "") -> None:
    show_table(
        [(change.kind, change.name, change.before or "absent", "->", change.after or "absent") for change in changes],
        indent,
    )


@click.command("diff")
@click.argument("before", type=click.Path())
@click.argument("after", type=click.Path())
@json_option
@site()
def diff_command(before: str, after: str, as_json: bool, settings: Settings, progress: Terminal) -> None:
    """Compare two locks or images."""
    from envbuild.operations.diff import compare, facts_of

    changes = compare(facts_of(before, settings, progress), facts_of(after, settings, progress))
    if as_json:
        show_json(list(map(asdict, changes)))
    else:
        show_changes(changes) if changes else click.echo("no differences")


@click.group("ci")
def ci_group() -> None:
    """Write a CI pipeline."""


@ci_group.command("gitlab")
@profiles_argument
@click.option(
    "--runner", "runners", multiple=True, default=["gpu"], metavar="TAG[=GPU]", help="A GPU runner. May be repeated."
)
@click.option("--engine", type=click.Choice(["dind", "runner"]), default="dind", help="Where build jobs find Docker.")
@click.option(
    "--install", default="", metavar="SPEC", help="What jobs pip-install to get envbuild: a git URL or a wheel."
)
@click.option("-o", "--output", type=FILE, help="Write the pipeline here instead of printing it.")
@site()
def gitlab_command(
    paths: tuple[str, ...],
    runners: tuple[str, ...],
    engine: str,
    install: str,
    output: Path | None,
    settings: Settings,
    progress: Terminal,
) -> None:
    """Check, build, validate on a GPU runner, and promote. Run it in the repository's root."""
    from envbuild.operations import gitlab
    from envbuild.profile.folders.recognition import head_of

    if output and output.is_file() and not head_of(output).startswith(gitlab.MARK.encode()):
        raise InputError(f"{output} exists, and envbuild did not write it", "write another file, and `include` it")
    parsed = [gitlab.parse_runner(runner, settings) for runner in runners]
    emit(gitlab.pipeline(paths, load_profiles(*paths), parsed, engine == "dind", install, settings, progress), output)


COMMANDS = (push_command, promote_command, inspect_command, diff_command, ci_group)
