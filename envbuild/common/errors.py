"""Errors that users can act on. Each class is one exit status."""

import difflib
import errno
from collections.abc import Iterable

from envbuild.common.masking import mask
from envbuild.common.printable import printable, without_colours


def describe(message: str, fix: str = "", place: str = "") -> str:
    """An error or a warning as the user reads it."""
    located = f"{place}: {message}" if place else message
    return f"{located}\n  fix: {fix}" if fix else located


class EnvbuildError(Exception):
    """A step or a check failed."""

    status = 1

    def __init__(self, message: str, fix: str = "", place: str = "") -> None:
        self.message = printable(without_colours(mask(describe(message, place=place))))
        self.fix = printable(mask(fix))
        super().__init__(describe(self.message, self.fix))


class InputError(EnvbuildError):
    """The input is wrong or cannot work."""

    status = 2


class HostError(EnvbuildError):
    """This host cannot do it."""

    status = 3


def from_os_error(error: OSError) -> EnvbuildError:
    """Explain an error of the operating system, with a fix."""
    where = f" at {error.filename}" if error.filename else ""
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return HostError(
            f"no space left on the disk{where}",
            "free some disk space (`envbuild cache prune`), or set ENVBUILD_CACHE_DIR to a larger disk",
        )
    if error.errno == errno.ELOOP:
        return InputError(f"there is a loop of links{where}", "remove one of the links")
    if error.errno == errno.ENAMETOOLONG:
        return InputError(f"a path is too long{where[:200]}", "correct the path")
    return HostError(f"{error.strerror or error}{where}", "check that the path exists and that you may write there")


def explained(error: Exception) -> EnvbuildError:
    """Any error as one of ours, with a fix and a status."""
    if isinstance(error, EnvbuildError):
        return error
    if isinstance(error, OSError):
        return from_os_error(error)
    return EnvbuildError(
        f"unexpected {type(error).__name__}: {error}", "run again with --debug, and report it as a bug"
    )


def did_you_mean(word: str, known: Iterable[str], otherwise: str) -> str:
    """A fix that suggests the known word closest to a mistyped one. If none is close, the fix is `otherwise`."""
    close = difflib.get_close_matches(word, list(known), n=1)
    return f"did you mean `{close[0]}`?" if close else otherwise


def worst_status(statuses: Iterable[int]) -> int:
    """One status for several images: a failure outranks wrong input, which outranks a host's limits."""
    return min((status for status in statuses if status), default=0)
