"""Options that several commands share."""

import functools
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from envbuild.cli.console import Terminal, show_error
from envbuild.common.errors import InputError
from envbuild.common.files import write_text
from envbuild.profile.family import load_each, load_one, looks_like_profile
from envbuild.profile.model import Profile
from envbuild.settings import load_settings

Command = Callable[..., Any]

_SITE_FLAGS = {
    "cache_dir": ("DIR", "Where downloads and reports are kept."),
    "catalog_dir": ("DIR", "The site's own catalog rows."),
    "index_url": ("URL", "A mirror of PyPI."),
    "torch_index_url": ("URL", "A mirror of the torch index: the folder above cu115/."),
    "conda_url": ("URL", "A mirror of the conda-forge channel."),
    "registry_mirror": ("HOST", "A mirror of Docker Hub."),
    "apt_mirror": ("URL", "A mirror of the base's apt archive."),
    "apt_snapshot": ("TIME", "Pin apt to a snapshot, as 20260131T000000Z."),
    "ca_bundle": ("FILE", "The certificates to trust."),
    "builder": ("NAME", "auto, buildkit or classic."),
    "build_network": ("NAME", "The network of build steps, such as host."),
}

FILE = click.Path(dir_okay=False, path_type=Path)
FOLDER = click.Path(file_okay=False, path_type=Path)
profiles_argument = click.argument("paths", metavar="PROFILE...", nargs=-1, required=True, type=click.Path())
name_option = click.option("--name", help="One image of a matrix or a folder.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def site(*listed: str) -> Callable[[Command], Command]:
    """Every command takes every site flag, and gets `settings` and `progress`. Help lists only those named here."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def wrapper(verbose: bool, **arguments: Any) -> Any:
            # A flag may also stand before a subcommand, as in `cache --cache-dir X prune`.
            parent = click.get_current_context().parent
            inherited = parent.params if parent else {}
            settings = load_settings(**{key: arguments.pop(key) or inherited.get(key) for key in _SITE_FLAGS})
            return command(settings=settings, progress=Terminal(verbose), **arguments)

        wrapper = click.option("--debug", is_flag=True, expose_value=False, hidden=True)(wrapper)
        wrapper = click.option("-v", "--verbose", is_flag=True, hidden=not listed, help="Show every tool's output.")(
            wrapper
        )
        for key, (metavar, text) in reversed(_SITE_FLAGS.items()):
            hidden = key not in listed and "all" not in listed
            wrapper = click.option(f"--{key.replace('_', '-')}", metavar=metavar, help=text, hidden=hidden)(wrapper)
        return wrapper

    return decorate


def gpu_options(command: Command) -> Command:
    """The command gets `gpus`: False, True, or the text of --gpus."""

    @click.option("--no-gpu", is_flag=True, help="Do without a GPU.")
    @click.option("--gpus", metavar="SPEC", help="all (the default), a count, or device=0,2.")
    @functools.wraps(command)
    def wrapper(no_gpu: bool, gpus: str | None, **arguments: Any) -> Any:
        if no_gpu and gpus:
            raise InputError("--no-gpu and --gpus contradict each other", "keep one")
        return command(gpus=gpus or not no_gpu, **arguments)

    return wrapper


def readable_profiles(paths: Sequence[str], name: str | None = None) -> tuple[list[Profile], int]:
    """The profiles that can be read, and status 2 if any other was reported."""
    profiles, errors = load_each(paths)
    for error in errors:
        show_error(error)
    chosen = [profile for profile in profiles if name in (None, profile.name)]
    if profiles and not chosen:
        raise InputError(f"there is no image named {name}", "choose one of " + ", ".join(p.name for p in profiles[:20]))
    return chosen, InputError.status if errors else 0


def profile_or_name(target: str, name: str | None) -> Profile | str:
    return load_one(target, name) if looks_like_profile(target) else target


def assignments(pairs: Sequence[str]) -> dict[str, str]:
    """NAME=VALUE, or NAME for the caller's own value."""
    split = (pair.partition("=") for pair in pairs)
    return {name: value if equals else os.environ.get(name, "") for name, equals, value in split}


def emit(text: str, output: Path | None) -> None:
    if output:
        write_text(output, text)
        click.echo(f"wrote {output}", err=True)
    else:
        click.echo(text, nl=False)
