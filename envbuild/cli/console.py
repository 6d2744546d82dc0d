"""Results go to stdout; progress and errors go to stderr."""

import json
import shutil
import sys
import textwrap
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import click

from envbuild.common.errors import EnvbuildError, describe, explained
from envbuild.common.files import human_size
from envbuild.common.masking import mask
from envbuild.common.printable import printable, printable_json, without_colours
from envbuild.common.progress import Progress

CANCELLED = threading.Event()
debug = False

_COLOURS = {
    **dict.fromkeys(("pass", "passed", "runs", "ok"), "green"),
    **dict.fromkeys(("warn", "warning", "static-only", "ptx", "unknown"), "yellow"),
    **dict.fromkeys(("fail", "failed", "fails", "error"), "red"),
}
_SMALLEST_LOGGED_DOWNLOAD = 20_000_000
_NARROWEST_WRAPPED_COLUMN = 30


def coloured(word: str) -> str:
    return click.style(word, fg=_COLOURS[word.strip()]) if word.strip() in _COLOURS else word


def show(text: str = "", *, err: bool = False) -> None:
    """Print a line or several. Whatever a terminal would obey in them is spelled out."""
    click.echo(printable(text), err=err)


def show_error(error: Exception, name: str = "") -> EnvbuildError:
    """Print any error with its remedy, after the name of the image that it concerns. Return it as one of ours."""
    if debug:
        print(printable(mask("".join(traceback.format_exception(error)))), file=sys.stderr)
    error = explained(error)
    subject = f"{printable(name)}: " if name else ""
    click.echo(f"{coloured('error')}: {subject}{error}", file=sys.stderr)
    return error


def show_json(value: Any) -> None:
    click.echo(printable_json(json.dumps(value, indent=1, ensure_ascii=False)))


def show_table(rows: Sequence[Sequence[str]], indent: str = "") -> None:
    """Print the rows in columns. On a terminal, the last column wraps under itself."""
    if not rows:
        return
    rows = [[printable(without_colours(cell)) for cell in row] for row in rows]
    widths = [max(len(row[column]) for row in rows) for column in range(len(rows[0]) - 1)]
    margin = len(indent) + sum(widths) + 2 * len(widths)
    room = shutil.get_terminal_size().columns - margin if sys.stdout.isatty() else 0
    for *cells, last in rows:
        if room >= _NARROWEST_WRAPPED_COLUMN:
            last = ("\n" + " " * margin).join(textwrap.wrap(last, room, break_on_hyphens=False, break_long_words=False))
        padded = (cell.ljust(width) for cell, width in zip(cells, widths, strict=True))
        click.echo((indent + "  ".join(map(coloured, [*padded, last]))).rstrip())


class _Bars:
    """One live display for all threads, shown only while something moves."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.display: Any = None

    @contextmanager
    def bar(self, name: str, size: int | None) -> Iterator[Callable[[int], None]]:
        from rich import progress
        from rich.console import Console

        with self.lock:
            if self.display is None:
                text = progress.TextColumn("{task.description}", markup=False)
                columns = (text, progress.BarColumn(), progress.DownloadColumn(), progress.TransferSpeedColumn())
                self.display = progress.Progress(
                    *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
                )
                self.display.start()
            display, task = self.display, self.display.add_task(printable(name)[:40], total=size)
        try:
            yield lambda done: display.update(task, completed=done)
        finally:
            with self.lock:
                display.remove_task(task)
                if not display.tasks:
                    display.stop()
                    self.display = None


_BARS = _Bars()


class Terminal(Progress):
    """Draws progress on stderr. Each line starts with the `name`, if there is one."""

    def __init__(self, *, verbose: bool = False, name: str = "") -> None:
        self.verbose = verbose
        self.prefix = f"[{name}] " if name else ""
        self.live = sys.stderr.isatty()
        self.warned: set[str] = set()

    def _say(self, text: str) -> None:
        clear = "\r\x1b[K" if self.live and not _BARS.display else ""
        # One write, newline included, so that the lines of two threads do not run together.
        print(f"{clear}{printable(self.prefix + mask(text))}\n", end="", file=sys.stderr, flush=True)

    def step(self, text: str) -> None:
        self._say(text)

    def warn(self, message: str, fix: str = "", place: str = "") -> None:
        text = describe(message, fix, place)
        if text not in self.warned:
            self.warned.add(text)
            self._say(f"warning: {text}")

    def detail(self, text: str, transient: bool = False) -> None:
        text = without_colours(text).rstrip("\r\n").rpartition("\r")[2]  # what a terminal would end up showing
        if self.verbose and not transient:
            self._say(f"  {text}")
        elif self.live and not _BARS.display:  # one line that the next one overwrites
            line = printable(f"  {self.prefix}{mask(text)}")[: shutil.get_terminal_size().columns - 1]
            print(f"\r\x1b[K{line}\r", end="", file=sys.stderr, flush=True)

    @contextmanager
    def transfer(self, name: str, size: int | None) -> Iterator[Callable[[int], None]]:
        if not self.live and size and (self.verbose or size >= _SMALLEST_LOGGED_DOWNLOAD):
            self._say(f"  downloading {name} ({human_size(size)})")
        display = _BARS.bar(name, size) if self.live else super().transfer(name, size)
        with display as advance:
            yield advance

    def check_cancelled(self) -> None:
        if CANCELLED.is_set():
            raise KeyboardInterrupt


def is_verbose(progress: Progress) -> bool:
    return isinstance(progress, Terminal) and progress.verbose
