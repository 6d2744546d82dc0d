"""Commands that need only the catalog: check, list, init and schema."""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from envbuild.catalog import load_catalog
from envbuild.cli.console import Terminal, coloured, show_json, show_table
from envbuild.cli.options import (
    FILE,
    Command,
    emit,
    json_option,
    name_option,
    profiles_argument,
    readable_profiles,
    site,
)
from envbuild.common.errors import InputError
from envbuild.common.files import absolute
from envbuild.common.versions import cuda_of_variant
from envbuild.common.yamltext import Node
from envbuild.operations.check import check
from envbuild.plan.advice import Assessment
from envbuild.plan.choose import matching_builds, newest_profile
from envbuild.profile import keys
from envbuild.profile.model import Profile
from envbuild.settings import Settings


@click.command("check")
@profiles_argument
@name_option
@json_option
@site()
def check_command(
    paths: tuple[str, ...], name: str | None, as_json: bool, settings: Settings, progress: Terminal
) -> int:
    """Say what profiles resolve to, and whether they run on their targets."""
    profiles, status = readable_profiles(paths, name)
    assessments = [check(profile, settings) for profile in profiles]
    if as_json and assessments:
        show_json([_as_json(assessment) for assessment in assessments])
    for assessment in [] if as_json else assessments:
        _show(assessment)
    return InputError.status if any(assessment.errors for assessment in assessments) else status


def _as_json(assessment: Assessment) -> dict[str, Any]:
    plan = assessment.plan
    return {
        "name": plan.profile.name,
        "torch": plan.build.torch,
        "cuda": plan.build.cuda,
        "python": plan.profile.python,
        "variant": plan.build.variant,
        "base": plan.base or None,
        "cudnn": plan.build.cudnn or None,
        "architectures": plan.build.architectures,
        "targets": [asdict(target) for target in assessment.targets],
        "findings": [asdict(finding) for finding in assessment.findings],
    }


def _show(assessment: Assessment) -> None:
    plan, build = assessment.plan, assessment.plan.build
    click.echo(f"{plan.profile.name}: torch {build}, Python {plan.profile.python}, on {plan.base or 'no known base'}")
    if build.known:
        click.echo(f"  cuDNN {build.cudnn or 'unknown'}; kernels for {' '.join(build.architectures) or 'unknown GPUs'}")
    show_table([(target.gpu, target.capability, target.verdict, target.reason) for target in assessment.targets], "  ")
    for finding in assessment.findings:
        place = f"{finding.place}: " if finding.place else ""
        click.echo(f"  {coloured(finding.level)}: {place}{finding.message}\n    fix: {finding.fix}")


def _wish_options(command: Command) -> Command:
    for flag, text in (("driver", "535.104.05"), ("python", "3.11"), ("cuda", "12.1"), ("torch", "2.4")):
        command = click.option(f"--{flag}", metavar="VERSION", help=f"Such as {text}.")(command)
    return click.option("--gpu", "gpus", multiple=True, metavar="NAME", help="A GPU to run on. May be repeated.")(
        command
    )


def _wishes(path: Path, gpus: tuple[str, ...], **flags: str | None) -> Profile:
    readers: dict[str, Callable[[Node], str]] = {
        "torch": keys.read_torch,
        "cuda": keys.read_cuda,
        "python": keys.read_python,
        "driver": keys.read_driver,
    }
    values = {key: readers[key](Node(text, Path(f"--{key}"), 0)) if text else "" for key, text in flags.items()}
    torch, _, variant = values["torch"].partition("+")
    cuda = values["cuda"] or (cuda_of_variant(variant) if variant else "")
    names = tuple(name.strip() for typed in gpus for name in typed.split(","))
    return Profile(absolute(path), path.stem, torch, cuda, values["python"], gpus=names, driver=values["driver"])


@click.command("list")
@_wish_options
@json_option
@site()
def list_command(
    gpus: tuple[str, ...], as_json: bool, settings: Settings, progress: Terminal, **flags: str | None
) -> None:
    """List the known torch builds."""
    choices = matching_builds(_wishes(Path("list"), gpus, **flags), load_catalog(settings.catalog_dir))
    if as_json:
        show_json([{**asdict(choice.plan.build), "base": choice.plan.base or None} for choice in choices])
        return
    rows = [("torch", "CUDA", "Python", "cuDNN", "kernels", "")]
    for choice in choices:
        build = choice.plan.build
        notes = ", ".join(dict.fromkeys(finding.code for finding in choice.findings))
        pythons = f"{build.pythons[0]}-{build.pythons[-1]}" if build.pythons else "unknown"
        rows.append(
            (
                build.torch,
                build.cuda,
                pythons,
                build.cudnn or "unknown",
                " ".join(build.architectures) or "unknown",
                notes,
            )
        )
    show_table(rows) if choices else progress.step("no known build matches")


@click.command("init")
@_wish_options
@click.option("--from", "source", type=FILE, help="A requirements.txt, pip freeze output or environment.yml.")
@click.option("-o", "--output", type=FILE, help="Write the profile here instead of printing it.")
@click.option("--force", is_flag=True, help="Replace the file if it exists.")
@site()
def init_command(
    gpus: tuple[str, ...],
    source: Path | None,
    output: Path | None,
    force: bool,
    settings: Settings,
    progress: Terminal,
    **flags: str | None,
) -> None:
    """Write the newest profile that fits; with no flags, for this host's GPUs."""
    from envbuild.operations.host import targeting_this_host
    from envbuild.plan.importer import import_profile
    from envbuild.profile.writer import dump_profile

    if output and output.is_file() and not force:
        raise InputError(f"{output} exists", "name another file, or pass --force")
    catalog, wishes = load_catalog(settings.catalog_dir), _wishes(output or Path("profile.yaml"), gpus, **flags)
    if source:
        profile, notes = import_profile(absolute(source), wishes, catalog)
    else:
        asked = gpus or any(flags.values())
        profile, notes = newest_profile(wishes if asked else targeting_this_host(wishes, catalog, progress), catalog)
    for note in notes:
        progress.step(note)
    for finding in check(profile, settings).findings:
        progress.warn(finding.message)
    emit(dump_profile(profile, named=False), output)


@click.command("schema")
def schema_command() -> None:
    """Print the profile's JSON Schema, for editors."""
    from envbuild.profile.schema import profile_schema

    click.echo(profile_schema(), nl=False)


COMMANDS = (check_command, list_command, init_command, schema_command)
