"""Commands that make an image: lock, render, build and reproduce."""

from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from envbuild.cli.console import Terminal, show_error
from envbuild.cli.options import (
    FILE,
    FOLDER,
    gpu_options,
    json_option,
    name_option,
    profiles_argument,
    readable_profiles,
    site,
)
from envbuild.cli.publishing import push_options, show_changes
from envbuild.cli.results import Result, finish
from envbuild.common.errors import InputError, worst_status
from envbuild.common.files import display_path, write_text
from envbuild.profile.family import load_one, looks_like_profile
from envbuild.profile.model import Profile
from envbuild.settings import Settings


@click.command("lock")
@click.argument("paths", metavar="PROFILE...", nargs=-1, type=click.Path())
@name_option
@click.option("--check", "only_check", is_flag=True, help="Only say whether the locks are up to date.")
@click.option(
    "--upgrade",
    multiple=True,
    is_flag=False,
    flag_value="",
    metavar="[PACKAGE]",
    help="Upgrade one package, python, base, or everything.",
)
@click.option("--dry-run", is_flag=True, help="Show what would change, and write nothing.")
@site("all")
def lock_command(
    paths: tuple[str, ...],
    name: str | None,
    only_check: bool,
    upgrade: tuple[str, ...],
    dry_run: bool,
    settings: Settings,
    progress: Terminal,
) -> int:
    """Write NAME.lock beside each profile, keeping the pins that still fit."""
    from envbuild.resolver.local_projects import check_lock

    # In `lock --upgrade a.yaml`, the file is no package.
    paths += tuple(value for value in upgrade if value and looks_like_profile(value))
    packages = [value for value in upgrade if value and value not in paths]
    if not paths or (only_check and upgrade):
        raise click.UsageError("Name a profile." if not paths else "--check and --upgrade do not go together.")
    profiles, status = readable_profiles(paths, name)
    for profile in profiles:
        try:
            if only_check:
                check_lock(profile, settings, progress)
                click.echo(f"{display_path(profile.lock_path)} is up to date")
            else:
                _lock(profile, len(packages) < len(upgrade) or packages, dry_run, settings, progress)
        except Exception as error:
            status = worst_status([status, show_error(error, profile.name if len(profiles) > 1 else "").status])
    return status


def _lock(profile: Profile, upgrade: bool | list[str], dry_run: bool, settings: Settings, progress: Terminal) -> None:
    from envbuild.lock.model import read_lock
    from envbuild.operations.diff import compare, lock_facts
    from envbuild.resolver.locker import lock_profile

    try:
        before = read_lock(profile.lock_path)
    except InputError:
        before = None  # lock_profile says so, unless everything is upgraded
    lock = lock_profile(profile, settings, upgrade=upgrade, write=not dry_run, progress=progress)
    state = (
        "is up to date" if before and lock.ordered() == before.ordered() else "would change" if dry_run else "written"
    )
    contents = f"torch {lock.torch}+{lock.variant}, Python {lock.python}, {len(lock.packages)} packages"
    click.echo(f"{display_path(profile.lock_path)} {state}: {contents}")
    if before:
        show_changes(compare(lock_facts(before), lock_facts(lock)), "  ")


@click.command("render")
@click.argument("path", metavar="PROFILE", type=click.Path())
@name_option
@click.option("-o", "--output", type=FOLDER, help="Write a context that `docker build DIR` builds.")
@site("builder", "registry_mirror")
def render_command(path: str, name: str | None, output: Path | None, settings: Settings, progress: Terminal) -> None:
    """Print a locked profile's Dockerfile."""
    from envbuild.operations.render import render_profile

    dockerfile = render_profile(load_one(path, name), settings, folder=output, progress=progress)
    click.echo(f"wrote {output}\n" if output else dockerfile, nl=False)


@click.command("build")
@profiles_argument
@name_option
@gpu_options
@click.option("--locked", is_flag=True, help="Refuse to make a lock.")
@click.option("--offline", is_flag=True, help="Use no network. PROFILE may be a bundle.")
@click.option("--tag", "-t", "tags", multiple=True, metavar="NAME:TAG", help="One more name for the image.")
@click.option("--jobs", "-j", type=click.IntRange(1), default=1, help="How many images to build at a time.")
@click.option("--push", is_flag=True, help="Push each image that passed.")
@push_options
@click.option("--skip-published", is_flag=True, help="Do not build what the registry has under the same input hash.")
@json_option
@click.option("--junit", type=FILE, help="Also write JUnit XML.")
@click.option("--dotenv", type=FILE, help="Write the published digest as variables, for a later CI job.")
@site("all")
def build_command(
    paths: tuple[str, ...],
    name: str | None,
    jobs: int,
    as_json: bool,
    junit: Path | None,
    settings: Settings,
    progress: Terminal,
    **options: Any,
) -> int:
    """Check, lock, fetch, build and validate images."""
    from concurrent.futures import ThreadPoolExecutor

    from envbuild.operations.bundle import is_bundle, opened_bundle

    with ExitStack() as bundles:
        files = [path for path in paths if not is_bundle(path)]
        profiles, status = readable_profiles(files, name)
        profiles += [
            bundles.enter_context(opened_bundle(Path(path), settings, progress)) for path in paths if is_bundle(path)
        ]
        _refuse_contradictions(profiles, options, settings)
        several = len(profiles) > 1

        def one(profile: Profile) -> Result:
            own = Terminal(progress.verbose, profile.name if several else "")
            own.check_cancelled()
            return Result(profile.name).attempt(
                lambda result: _build(result, profile, settings, own, **options), several
            )

        with ThreadPoolExecutor(jobs) as pool:
            results = list(pool.map(one, profiles) if jobs > 1 else map(one, profiles))
    return worst_status([status, finish(results, bool(options["gpus"]), as_json, junit)])


def _refuse_contradictions(profiles: list[Profile], options: dict[str, Any], settings: Settings) -> None:
    if len(profiles) > 1 and (options["tags"] or options["dotenv"]):
        raise InputError("--tag and --dotenv are for one image", "choose it with --name")
    for flag in ("to", "allow_unverified", "candidate", "skip_published", "dotenv"):
        if options[flag] and not options["push"]:
            raise InputError(f"--{flag.replace('_', '-')} has no effect without --push", "add --push")
    if not options["candidate"] and len(profiles) > 1:
        from envbuild.operations.collisions import refuse_shared_tags

        refuse_shared_tags(profiles, options["to"], settings)


def _build(
    result: Result,
    profile: Profile,
    settings: Settings,
    progress: Terminal,
    push: bool,
    to: str | None,
    allow_unverified: bool,
    candidate: bool,
    skip_published: bool,
    dotenv: Path | None,
    **options: Any,
) -> None:
    from envbuild.operations.build import build
    from envbuild.operations.release import Release, ci_variables
    from envbuild.publish.gate import Policy

    if not push:
        result.report = build(profile, settings, progress=progress, **options)
        return
    policy = Policy(allow_unverified=allow_unverified, candidate=candidate)
    release = Release(profile, to, options["tags"], policy, settings, progress)
    existing = release.existing(options["locked"]) if skip_published else []
    if existing:
        result.report = release.judge_existing(existing, options["gpus"])
    else:
        result.report = build(profile, settings, progress=progress, **options)
    if result.report.verdict == "failed":
        return
    pushed = release.tag_existing(existing, result.report) if existing else release.push(result.report)
    result.published = asdict(pushed)
    if dotenv:
        write_text(dotenv, ci_variables(pushed, settings))


@click.command("reproduce")
@click.argument("path", metavar="PROFILE", type=click.Path())
@name_option
@click.option("--against", metavar="IMAGE", help="Compare with this image instead of the profile's own.")
@site("all")
def reproduce_command(path: str, name: str | None, against: str | None, settings: Settings, progress: Terminal) -> int:
    """Build again with no cache, and compare every file under /opt."""
    from envbuild.operations.reproduce import reproduce

    comparison = reproduce(load_one(path, name), against, settings, progress)
    for different in comparison.different:
        click.echo(f"differs: {different}")
    click.echo(f"{comparison.files - len(comparison.different)} of {comparison.files} paths under /opt are identical")
    return 1 if comparison.different else 0


COMMANDS = (lock_command, render_command, build_command, reproduce_command)
