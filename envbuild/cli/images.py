"""Commands that make an image: render, build and reproduce."""

from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from envbuild.cli.console import Terminal, show
from envbuild.cli.options import (
    ALL_SITE_FLAGS,
    FILE,
    FOLDER,
    gpu_options,
    json_option,
    junit_option,
    name_option,
    profiles_argument,
    push_options,
    readable_profiles,
    with_context,
)
from envbuild.cli.results import Output, Result, result_of, show_results
from envbuild.common.errors import InputError, worst_status
from envbuild.profile.family import load_one
from envbuild.profile.model import Profile
from envbuild.session.context import Context
from envbuild.session.targets import parse_target

if TYPE_CHECKING:
    from envbuild.operations.release import ReleaseRequest


@click.command("render")
@click.argument("path", metavar="PROFILE", type=click.Path())
@name_option
@click.option("-o", "--output", type=FOLDER, help="Write a context that `docker build DIR` builds.")
@with_context("builder", "registry_mirror")
def render_command(context: Context, path: str, name: str | None, output: Path | None) -> None:
    """Print a locked profile's Dockerfile."""
    from envbuild.operations.render import render

    dockerfile = render(context, load_one(path, name), output)
    if output:
        show(f"wrote {output}")
    else:
        click.echo(dockerfile, nl=False)


@dataclass(frozen=True)
class _BuildFlags:
    """The flags of `build`, as click passes them."""

    name: str | None
    gpus: str | bool
    locked: bool
    offline: bool
    no_validate: bool
    tags: tuple[str, ...]
    jobs: int
    push: bool
    to: str | None
    allow_unverified: bool
    candidate: bool
    sign: str | None
    skip_published: bool
    as_json: bool
    junit: Path | None
    dotenv: Path | None


@click.command("build")
@profiles_argument
@name_option
@gpu_options
@click.option("--locked", is_flag=True, help="Refuse to make a lock.")
@click.option("--offline", is_flag=True, help="Use no network. PROFILE may be a bundle.")
@click.option("--no-validate", is_flag=True, help="Give no verdict. The image can be pushed only with --candidate.")
@click.option("--tag", "-t", "tags", multiple=True, metavar="NAME:TAG", help="One more name for the image.")
@click.option("--jobs", "-j", type=click.IntRange(1), default=1, help="How many images to build at a time.")
@click.option("--push", is_flag=True, help="Push each image that passed.")
@push_options
@click.option("--skip-published", is_flag=True, help="Do not build what the registry has under the same input hash.")
@json_option
@junit_option
@click.option("--dotenv", type=FILE, help="Write the published digest as variables, for a later CI job.")
@with_context(*ALL_SITE_FLAGS)
def build_command(context: Context, paths: tuple[str, ...], **values: Any) -> int:
    """Check, lock, fetch, build and validate images."""
    from envbuild.operations.bundle.manifest import is_bundle
    from envbuild.operations.bundle.opening import opened_bundle

    flags = _BuildFlags(**values)
    profiles, status = readable_profiles([path for path in paths if not is_bundle(path)], flags.name)
    with ExitStack() as bundles:
        for path in filter(is_bundle, paths):
            profiles.append(bundles.enter_context(opened_bundle(context, Path(path))))
        results = _build_all(context, profiles, flags)
    output = Output(gpu_wanted=bool(flags.gpus), as_json=flags.as_json, junit=flags.junit)
    return worst_status([status, show_results(results, output)])


def _build_all(context: Context, profiles: list[Profile], flags: _BuildFlags) -> list[Result]:
    from concurrent.futures import ThreadPoolExecutor

    from envbuild.operations.build import BuildRequest
    from envbuild.operations.collisions import refuse_shared_tags
    from envbuild.operations.release import build_and_release

    several = len(profiles) > 1
    if several and (flags.tags or flags.dotenv):
        raise InputError("--tag and --dotenv are for one image", "choose the image with --name")
    build = BuildRequest(flags.gpus, flags.locked, flags.offline, flags.tags, validate=not flags.no_validate)
    release = _release_request(flags)
    if several and not flags.candidate:
        refuse_shared_tags(context, profiles, flags.to)

    def build_one(profile: Profile) -> Result:
        context.progress.check_cancelled()
        own = context
        if several and isinstance(context.progress, Terminal):  # its lines say which image they are about
            own = Context(context.settings, Terminal(verbose=context.progress.verbose, name=profile.name))
        return result_of(build_and_release(own, profile, build, release), among_several=several)

    if flags.jobs == 1:
        return [build_one(profile) for profile in profiles]
    with ThreadPoolExecutor(flags.jobs) as pool:
        return list(pool.map(build_one, profiles))


def _release_request(flags: _BuildFlags) -> "ReleaseRequest | None":
    from envbuild.operations.release import ReleaseRequest
    from envbuild.publish.gate import Policy

    if flags.push and flags.no_validate and not flags.candidate:
        raise InputError("an image that is not validated can be pushed only as a candidate", "add --candidate")
    if flags.push:
        policy = Policy(allow_unverified=flags.allow_unverified, candidate=flags.candidate)
        return ReleaseRequest(policy, flags.to, flags.skip_published, flags.dotenv, flags.sign)
    for flag in ("to", "allow_unverified", "candidate", "sign", "skip_published", "dotenv"):
        if getattr(flags, flag):
            raise InputError(f"--{flag.replace('_', '-')} has no effect without --push", "add --push")
    return None


@click.command("reproduce")
@click.argument("path", metavar="PROFILE", type=click.Path())
@name_option
@click.option("--against", metavar="IMAGE", help="Compare with this image instead of the profile's own.")
@with_context(*ALL_SITE_FLAGS)
def reproduce_command(context: Context, path: str, name: str | None, against: str | None) -> int:
    """Build again with no cache, and compare the digests, or every file under /opt."""
    from envbuild.operations.reproduce import reproduce

    comparison = reproduce(context, load_one(path, name), parse_target(against) if against else None)
    if comparison.digests:
        first, second = comparison.digests
        click.echo(f"both have the digest {first}" if first == second else f"the digests differ: {first}, {second}")
    for different in comparison.different:
        show(f"differs: {different}")
    if comparison.files:
        identical = comparison.files - len(comparison.different)
        click.echo(f"{identical} of {comparison.files} paths under /opt are identical")
    return 0 if comparison.is_same else 1


COMMANDS = (render_command, build_command, reproduce_command)
