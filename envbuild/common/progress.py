"""How long steps tell their caller what is going on."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Progress:
    """Receives news of a long operation. This class shows nothing; the command line's subclass draws on stderr."""

    def step(self, text: str) -> None:
        """A new step has begun."""

    def detail(self, text: str, transient: bool = False) -> None:
        """One line of a tool's output. A transient one is not worth keeping in a log."""

    def warn(self, message: str, fix: str = "", place: str = "") -> None:
        """Something that the user should read. Like an error, it has a cause, and may have a fix and a place."""

    @contextmanager
    def transfer(self, name: str, size: int | None) -> Iterator[Callable[[int], None]]:
        """Yield a function that takes the number of bytes moved so far."""
        yield lambda done: None

    def check_cancelled(self) -> None:
        """Raise KeyboardInterrupt if the user has asked to stop. Worker threads never see the signal itself."""


SILENT = Progress()
