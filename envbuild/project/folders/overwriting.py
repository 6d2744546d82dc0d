"""Whether a command may write to a path that the user named. It replaces only what envbuild itself wrote."""

from collections.abc import Callable
from pathlib import Path

from envbuild.common.errors import InputError
from envbuild.common.files import display_path
from envbuild.project.folders.outputs import is_own_output
from envbuild.project.folders.recognition import head_of

OR_FORCE = "name another file, or pass --force to replace it"


def require_replaceable(
    path: Path, fix: str = "name another file, or remove it", *, is_as_written: Callable[[Path], bool] | None = None
) -> None:
    """Call this before any long work. `is_as_written` finds the user's changes in a file that envbuild once wrote."""
    is_descriptor = str(path).startswith(("/dev/std", "/dev/fd/", "/proc/"))  # it is added to, and not replaced
    if is_descriptor or not path.is_file() or path.stat().st_size == 0:
        return
    if not is_own_output(path, head_of(path)):
        raise InputError(f"{display_path(path)} exists, and envbuild did not write it", fix)
    if is_as_written and not is_as_written(path):
        raise InputError(f"{display_path(path)} has changed since envbuild wrote it", fix)
