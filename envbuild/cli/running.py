"""The `run` command, whose flags are partly the engine's."""

from typing import Any

import click

from envbuild.cli.options import assignments, gpu_options, name_option, platform_option, with_context
from envbuild.profile.family import looks_like_profile
from envbuild.session.context import Context
from envbuild.session.targets import parse_target

_ENGINE_FLAGS = "engine flags"
# People type these out of habit, and `run` does what they ask for anyway.
_ALREADY_SO = ("--rm", "-i", "-t", "-it", "-ti", "--interactive", "--tty")


class _RunCommand(click.Command):
    """Sets aside the flags before `--` that are not its own, each with the words that follow it."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if "--" not in args:
            return super().parse_args(ctx, _with_long_volumes(args))
        end = args.index("--")
        waiting = _with_long_volumes([word for word in args[:end] if word not in _ALREADY_SO])
        options = [param for param in self.get_params(ctx) if isinstance(param, click.Option)]
        takes_value = {name: not option.is_flag for option in options for name in option.opts}
        ours: list[str] = []
        engines: list[str] = []
        has_target = False
        while waiting:
            word = waiting.pop(0)
            name = word.partition("=")[0] if word.startswith("--") else word[:2]
            if name in takes_value:
                ours.append(word)
                if takes_value[name] and word == name and waiting:
                    ours.append(waiting.pop(0))
            elif word.startswith("-") or (engines and (has_target or not _is_target(word, waiting))):
                engines.append(word)
            else:
                ours.append(word)
                has_target = True
        ctx.meta[_ENGINE_FLAGS] = engines
        return super().parse_args(ctx, [*ours, *args[end:]])


def _is_target(word: str, after_it: list[str]) -> bool:
    """Whether a word that follows one of the engine's flags is the profile or the image, and not that flag's value."""
    return not after_it or (word.lower().endswith((".yaml", ".yml")) and looks_like_profile(word))


def _with_long_volumes(words: list[str]) -> list[str]:
    """-v is --verbose here, but -v FOLDER:/PATH can only mean Docker's."""
    spelled_out = list(words)
    for index, word in enumerate(words[:-1]):
        if word == "-v" and ":/" in words[index + 1]:
            spelled_out[index] = "--volume"
    return spelled_out


@click.command("run", cls=_RunCommand)
@click.argument("target", metavar="PROFILE", type=click.Path())
@click.argument("command", nargs=-1)
@name_option
@gpu_options
@click.option("--env", "-e", multiple=True, metavar="NAME[=VALUE]", help="A variable for the command.")
@click.option("--volume", multiple=True, metavar="FOLDER[:/PATH]", help="One more folder to mount.")
@click.option(
    "--publish", "-p", multiple=True, metavar="[[ADDRESS:]PORT:]PORT", help="A port to reach, by default on 127.0.0.1."
)
@with_context()
@platform_option
def run_command(
    context: Context, target: str, command: tuple[str, ...], name: str | None, gpus: str | bool, **flags: Any
) -> int:
    """Run a command in the image, with GPUs, as you, in this folder.

    Any other flag before -- goes to `docker create`, such as --network host. Needs an engine.
    """
    from envbuild.engine.gpus import select_gpus
    from envbuild.engine.invocation import Invocation, read_ports, read_volume
    from envbuild.operations.run import run
    from envbuild.session.caches import hugging_face_token

    env = assignments(flags["env"])
    if "HF_TOKEN" in flags["env"]:  # the name alone takes the caller's own, which a login keeps in a file
        env["HF_TOKEN"] = hugging_face_token()
    invocation = Invocation(
        command=command,
        gpus=select_gpus(gpus),
        env=env,
        volumes=[read_volume(typed) for typed in flags["volume"]],
        ports=[port for typed in flags["publish"] for port in read_ports(typed)],
        engine_flags=click.get_current_context().meta.get(_ENGINE_FLAGS, ()),
    )
    return run(context, parse_target(target, name, context.preferred_platform), invocation)


COMMANDS = (run_command,)
