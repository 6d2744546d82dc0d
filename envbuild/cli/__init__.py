"""The command line. It parses and prints; commands import what they need only when they run."""

import gc
import io
import os
import signal
import sys
from contextlib import suppress
from typing import NoReturn

import click

from envbuild.cli import (
    ci,
    console,
    exports,
    host,
    images,
    job,
    jobs,
    locks,
    profiles,
    publishing,
    repositories,
    running,
    validation,
)
from envbuild.common.errors import HostError
from envbuild.common.version import __version__

# With Python's own 700, the garbage collector takes a fifth of a short command's time. The first objects are those of
# the imported modules, among which there is little garbage.
_OBJECTS_BEFORE_COLLECTING = 300_000
_OBJECTS_BETWEEN_COLLECTIONS = 50_000


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="envbuild")
@click.option("--debug", is_flag=True, expose_value=False, help="Show tracebacks.")
def cli() -> None:
    """Locked, validated PyTorch + CUDA images from a three-line profile.

    Exit status: 0 done; 1 a step or a check failed; 2 the input is wrong; 3 this host cannot do it.
    """


for _module in (profiles, locks, images, validation, running, publishing, repositories, ci, exports, job, jobs, host):
    for _command in _module.COMMANDS:
        cli.add_command(_command)


def _interrupt(number: int, frame: object) -> NoReturn:
    console.CANCELLED.set()
    raise KeyboardInterrupt


def main() -> NoReturn:
    if os.name == "nt":
        error = HostError(
            "envbuild does not run on Windows itself", "install it in WSL2, where Docker Desktop works too"
        )
        sys.exit(console.show_error(error).status)
    gc.set_threshold(_OBJECTS_BEFORE_COLLECTING)
    gc.callbacks.append(lambda phase, info: gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS))
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _interrupt)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # under nohup, the work is meant to go on
        signal.signal(signal.SIGHUP, _interrupt)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    own_arguments = sys.argv[: sys.argv.index("--")] if "--" in sys.argv else sys.argv
    console.debug = "--debug" in own_arguments
    try:
        status = cli.main(prog_name="envbuild", standalone_mode=False) or 0
    except click.ClickException as error:
        usage = io.StringIO()  # it may quote an argument, such as a file's name
        error.show(usage)
        console.show(usage.getvalue().rstrip(), err=True)
        status = error.exit_code
    except (click.Abort, KeyboardInterrupt):
        with suppress(OSError):  # the terminal may be gone
            click.echo("interrupted", err=True)
        status = 130
    except Exception as error:
        status = console.show_error(error).status
    console.CANCELLED.set()  # stops any download that is still running
    gc.freeze()  # or Python goes through every object once more as it ends
    sys.exit(status)
