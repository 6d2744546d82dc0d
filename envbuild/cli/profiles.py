"""Commands that need only the catalog: check, list, init and schema."""

import functools
import sys
from dataclasses import asdict, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from envbuild.cli.console import coloured, show, show_json, show_table
from envbuild.cli.options import (
    FILE,
    Command,
    json_option,
    name_option,
    print_or_write,
    profiles_argument,
    readable_profiles,
    with_context,
)
from envbuild.common.errors import InputError
from envbuild.common.platform import LINUX_AMD64
from envbuild.common.printable import printable
from envbuild.operations.check import check_profile
from envbuild.plan.advice import Assessment
from envbuild.session.context import Context

if TYPE_CHECKING:
    from envbuild.operations.init import Wishes
    from envbuild.plan.choose import Choice


@click.command("check")
@profiles_argument
@name_option
@json_option
@with_context()
def check_command(context: Context, paths: tuple[str, ...], name: str | None, as_json: bool) -> int:
    """Say what profiles resolve to, and whether they run on their targets."""
    profiles, status = readable_profiles(paths, name)
    assessments = [check_profile(context, profile) for profile in profiles]
    if not as_json:
        for assessment in assessments:
            _show_assessment(assessment)
    elif assessments:
        show_json([_assessment_as_json(assessment) for assessment in assessments])
    return InputError.status if any(assessment.errors for assessment in assessments) else status


def _assessment_as_json(assessment: Assessment) -> dict[str, Any]:
    plan = assessment.plan
    return {
        "name": plan.profile.name,
        "torch": plan.build.torch,
        "cuda": plan.build.cuda,
        "python": plan.profile.python,
        "variant": plan.build.variant,
        "platform": plan.build.platform,
        "base": plan.base or None,
        "cudnn": plan.build.cudnn or None,
        "architectures": plan.build.architectures,
        "targets": [asdict(target) for target in assessment.targets],
        "findings": [asdict(finding) for finding in assessment.findings],
    }


def _show_assessment(assessment: Assessment) -> None:
    plan, build = assessment.plan, assessment.plan.build
    versions = f"torch {build}, Python {plan.profile.python}, " if build.torch else ""
    if plan.platform != LINUX_AMD64:
        versions += f"{plan.platform}, "
    show(f"{plan.profile.name}: {versions}on {plan.base or 'no known base'}")
    if build.known:
        show(f"  cuDNN {build.cudnn or 'unknown'}; kernels for {' '.join(build.architectures) or 'unknown GPUs'}")
    show_table([(target.gpu, target.capability, target.verdict, target.reason) for target in assessment.targets], "  ")
    for finding in assessment.findings:
        place = f"{finding.place}: " if finding.place else ""
        text = printable(f"{place}{finding.message}\n    fix: {finding.fix}")
        click.echo(f"  {coloured(finding.level)}: {text}")


def _wish_options(command: Command) -> Command:
    """Give the command `wishes`."""

    @click.option("--gpu", "gpus", multiple=True, metavar="NAME", help="A GPU to run on. May be repeated.")
    @click.option("--torch", default="", metavar="VERSION", help="Such as 2.4.")
    @click.option("--cuda", default="", metavar="VERSION", help="Such as 12.1.")
    @click.option("--python", default="", metavar="VERSION", help="Such as 3.11.")
    @click.option("--driver", default="", metavar="VERSION", help="Such as 535.104.05.")
    @click.option("--platform", default="", metavar="PLATFORM", help="linux/amd64 or linux/arm64.")
    @functools.wraps(command)
    def wrapper(**arguments: Any) -> Any:
        from envbuild.operations.init import Wishes

        wishes = Wishes(**{field.name: arguments.pop(field.name) for field in fields(Wishes)})
        return command(wishes=wishes, **arguments)

    return wrapper


@click.command("list")
@_wish_options
@json_option
@with_context()
def list_command(context: Context, wishes: "Wishes", as_json: bool) -> None:
    """List the known torch builds."""
    from envbuild.operations.init import list_builds

    choices = list_builds(context, wishes)
    if as_json:
        show_json([{**asdict(choice.plan.build), "base": choice.plan.base or None} for choice in choices])
    elif choices:
        show_table([("torch", "CUDA", "Python", "cuDNN", "kernels", ""), *map(_build_row, choices)])
    else:
        context.progress.step("no known build matches")


def _build_row(choice: "Choice") -> tuple[str, ...]:
    build = choice.plan.build
    pythons = f"{build.pythons[0]}-{build.pythons[-1]}" if build.pythons else "unknown"
    kernels = " ".join(build.architectures) or "unknown"
    notes = ", ".join(dict.fromkeys(finding.code for finding in choice.findings))
    return build.torch, build.cuda, pythons, build.cudnn or "unknown", kernels, notes


@click.command("init")
@_wish_options
@click.option("--from", "source", type=click.Path(path_type=Path), help="A project's folder, or one of its files.")
@click.option("-o", "--output", type=FILE, help="Write the profile here instead of printing it.")
@click.option("--force", is_flag=True, help="Replace the file if it exists.")
@with_context()
def init_command(context: Context, wishes: "Wishes", source: Path | None, output: Path | None, force: bool) -> None:
    """Write the newest profile that fits; with no flags, for this host's GPUs."""
    from envbuild.operations.init import InitRequest, init

    if output and output.is_file() and not force:
        raise InputError(f"{output} exists", "name another file, or pass --force")
    ask = _ask if sys.stdin.isatty() and sys.stderr.isatty() else None
    result = init(context, InitRequest(wishes, source, output or InitRequest.path, ask))
    for finding in result.findings:
        context.progress.warn(finding.message, finding.fix)
    print_or_write(result.text, output)


def _ask(question: str) -> str:
    click.echo(f"{printable(question)}: ", nl=False, err=True)  # stdout may be where the profile goes
    return sys.stdin.readline()


@click.command("schema")
def schema_command() -> None:
    """Print the profile's JSON Schema, for editors."""
    from envbuild.profile.schema import profile_schema

    click.echo(profile_schema(), nl=False)


COMMANDS = (check_command, list_command, init_command, schema_command)
