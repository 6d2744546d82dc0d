"""Commands for registries: push, promote, inspect, diff and ci."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from envbuild.cli.console import coloured, show, show_json, show_table
from envbuild.cli.options import (
    FILE,
    FOLDER,
    force_option,
    json_option,
    name_option,
    platform_option,
    print_or_write,
    profiles_argument,
    push_options,
    with_context,
)
from envbuild.common.files import human_size
from envbuild.oci.reference import Reference
from envbuild.session.context import Context
from envbuild.session.targets import parse_target

if TYPE_CHECKING:
    from envbuild.operations.diff import Change


@click.command("push")
@click.argument("target", metavar="PROFILE|IMAGE", type=click.Path())
@name_option
@push_options
@json_option
@with_context("cache_dir")
def push_command(context: Context, target: str, name: str | None, as_json: bool, **flags: Any) -> None:
    """Push the validated image, with its evidence.

    Needs the registry.
    """
    from envbuild.operations.push import PushRequest, push_target

    pushed = push_target(context, parse_target(target, name), PushRequest(**flags))
    if as_json:
        show_json([asdict(pushed)])
    else:
        show(f"{pushed.reference}\n  tags: {', '.join(pushed.tags)}")
        click.echo(f"  evidence: {coloured(pushed.verdict or 'not validated')}")


@click.command("promote")
@click.argument("reference")
@click.option(
    "--tag", "tags", multiple=True, default=["stable"], help="The tag to move: stable by default. May be repeated."
)
@click.option("--to", metavar="REPOSITORY", help="Another repository of the same registry.")
@click.option("--report", "reports", multiple=True, type=FILE, help="A report to attach first.")
@click.option("--require-targets", is_flag=True, help="Refuse unless it has passed on every target.")
@click.option("--verify", metavar="KEY", help="Count only the passes that are signed with this public key.")
@click.option(
    "--sequence", type=click.IntRange(1), help="A pipeline's number. A later one's tag, or a roll-back, then stays."
)
@click.option("--sign", metavar="KEY", help="Sign the tag's index, if it holds several platforms.")
@json_option
@with_context()
def promote_command(context: Context, reference: str, as_json: bool, **options: Any) -> None:
    """Move a tag to a digest that has passed on a GPU.

    Needs the registry, and no engine.
    """
    from envbuild.operations.promote import PromoteRequest, promote_image

    done = promote_image(context, Reference.parse(reference), PromoteRequest(**options))
    if as_json:
        show_json([asdict(done)])
        return
    show(f"{', '.join(done.tags) or 'no tag'} -> {done.reference}")
    lists = {"passed on": done.passed_on, "targets run": done.targets_run, "targets NOT run": done.targets_not_run}
    rows = [(label, ", ".join(names)) for label, names in lists.items() if names]
    if len(done.platforms) > 1:
        rows += done.platforms.items()
    rows += [(f"{tag} was", digest) for tag, digest in done.previous.items()]
    rows += [(f"{tag} stays", reason) for tag, reason in done.kept.items()]
    show_table(rows, "  ")


@click.command("inspect")
@click.argument("reference")
@click.option("--extract", "-o", "folder", type=FOLDER, help="Write the profile, the lock and the SBOM there.")
@json_option
@with_context()
@platform_option
def inspect_command(context: Context, reference: str, folder: Path | None, as_json: bool) -> None:
    """Show a published image's evidence, without pulling it.

    Needs the registry, and no engine.
    """
    from envbuild.operations.inspect import inspect

    found = inspect(context, Reference.parse(reference), folder)
    if as_json:
        show_json([asdict(found)])
        return
    labels = sorted(found.labels.items())
    rows = [(key.removeprefix("org.opencontainers.image."), value) for key, value in labels if value]
    rows.append(("platform", found.platform))
    for platform, other in found.platforms.items():
        if platform != found.platform:
            rows.append((f"also {platform}", f"{other['verdict'] or 'no report'}, {other['digest']}"))
    rows += [("size to pull", human_size(found.size)), ("SBOM", _count_components(found.sbom or {}))]
    for report in found.reports:
        place = (report.partition or report.host) + (", under emulation" if report.emulated else "")
        rows.append(("report", f"{report.verdict} on {report.hardware or 'no GPU'}, {place}, {report.created}"))
    rows.append(("verdict", found.verdict or "no report"))
    show(found.reference)
    show_table(rows, "  ")


def _count_components(sbom: dict[str, Any]) -> str:
    """Such as `102 deb, 27 pypi`."""
    urls = [component.get("purl", "pkg:other") for component in sbom.get("components", ())]
    kinds = Counter(url.removeprefix("pkg:").partition("/")[0] for url in urls)
    return ", ".join(f"{count} {kind}" for kind, count in kinds.items()) or "none"


def show_changes(changes: Sequence["Change"], indent: str = "") -> None:
    rows = [(change.kind, change.name, change.before or "absent", "->", change.after or "absent") for change in changes]
    show_table(rows, indent)


@click.command("diff")
@click.argument("before", type=click.Path())
@click.argument("after", type=click.Path())
@json_option
@with_context()
def diff_command(context: Context, before: str, after: str, as_json: bool) -> None:
    """Compare two locks or images.

    Needs the registry for a published image.
    """
    from envbuild.operations.diff import diff

    changes = diff(context, before, after)
    if as_json:
        show_json([asdict(change) for change in changes])
    elif changes:
        show_changes(changes)
    else:
        click.echo("no differences")


@click.group("ci")
def ci_group() -> None:
    """Write a CI pipeline."""


@ci_group.command("gitlab")
@profiles_argument
@click.option(
    "--runner", "runners", multiple=True, default=["gpu"], metavar="TAG[=GPU]", help="A GPU runner. May be repeated."
)
@click.option(
    "--engine",
    type=click.Choice(["auto", "dind", "runner"]),
    default="auto",
    help="Where build jobs find Docker. auto uses none where the profile allows, and else dind.",
)
@click.option("--build-runner", "build_tags", multiple=True, metavar="TAG", help="A tag for the build jobs.")
@click.option("--needs", multiple=True, metavar="JOB", help="A job of your own that promotion waits for.")
@click.option("--verify", "public_key", default="", metavar="KEY", help="Sign, and promote only what this key signed.")
@click.option(
    "--install", default="", metavar="SPEC", help="What jobs pip-install to get envbuild: a git URL or a wheel."
)
@click.option("-o", "--output", type=FILE, help="Write the pipeline here instead of printing it.")
@force_option
@with_context()
def gitlab_command(context: Context, output: Path | None, force: bool, **options: Any) -> None:
    """Check, build, validate on a GPU runner, and promote. Run it in the repository's root.

    The pipeline needs a registry.
    """
    from envbuild.ci.pipeline import PipelineRequest
    from envbuild.operations.ci import pipeline
    from envbuild.project.folders.overwriting import require_replaceable

    if output and not force:
        require_replaceable(output, "write another file, and `include` it; or pass --force to replace it")
    print_or_write(pipeline(context, PipelineRequest(**options)), output)


COMMANDS = (push_command, promote_command, inspect_command, diff_command, ci_group)
