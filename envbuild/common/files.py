"""Reading files as people save them, and writing files whole or not at all."""

import codecs
import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from envbuild.common import limits
from envbuild.common.errors import InputError

_CONFLICT = re.compile(rb"^<<<<<<<( |\r?$)", re.MULTILINE)
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_bytes(path: Path, limit: int, named_at: str = "") -> bytes:
    """A file that a user named, unless it is larger than the limit or is in the middle of a merge."""
    try:
        # Opened without waiting, since a FIFO that nobody writes to would wait for ever.
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as stream:
            os.set_blocking(stream.fileno(), True)
            data = stream.read(limit + 1)
    except OSError as error:
        raise InputError(f"cannot read {display_path(path)}: {error.strerror}", "check the path", named_at) from error
    if len(data) > limit:
        raise InputError(
            f"{display_path(path)} is over {human_size(limit)}", "check that this is the file you meant", named_at
        )
    if not data and path.is_fifo():
        raise InputError(f"{display_path(path)} is a FIFO with nothing in it", "name an ordinary file", named_at)
    if conflict := _CONFLICT.search(data):
        line = data.count(b"\n", 0, conflict.start()) + 1
        raise InputError(
            "the file is damaged by the markers of an unresolved merge conflict",
            "finish the merge. For a lock, take either side (`git checkout --ours`) and run `envbuild lock`",
            f"{display_path(path)}:{line}",
        )
    return data


def read_text(path: Path, named_at: str = "", limit: int = limits.TEXT_FILE_BYTES) -> str:
    """A user's text file with plain newlines, whatever editor or shell wrote it."""
    data = read_bytes(path, limit, named_at)
    try:
        text = data.decode(_encoding_of(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(
            "this is not UTF-8 or UTF-16 text", "save it as UTF-8", f"{display_path(path)}:{line}"
        ) from error
    return text.lstrip("\ufeff").rstrip("\x1a").replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")


def read_document(path: Path) -> str:
    """A file that envbuild generated: a lock, a report or a record."""
    return read_text(path, limit=limits.DOCUMENT_BYTES)


def _encoding_of(data: bytes) -> str:
    for mark, encoding in _BYTE_ORDER_MARKS:
        if data.startswith(mark):
            return encoding
    if b"\0" in data[:2]:
        return "utf-16-be" if data[0] == 0 else "utf-16-le"
    return "utf-8"


def absolute(path: Path | str, folder: Path = Path()) -> Path:
    """Without following links, so that a linked profile keeps its name and its lock."""
    return Path(os.path.abspath(folder / os.path.expanduser(path)))


def real_path(path: Path) -> Path:
    """With links followed. Unlike Path.resolve, it does not raise for a loop of links."""
    return Path(os.path.realpath(path))


def display_path(path: Path) -> str:
    """The path as the user would type it."""
    return "." if str(path) == os.getcwd() else str(path).removeprefix(os.getcwd() + os.sep)


def relative(path: Path | str, folder: Path) -> str:
    text = Path(os.path.relpath(path, folder)).as_posix()
    return text if text.split("/")[0] in (".", "..") else f"./{text}"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path whose content goes to ``path`` only if the block succeeds.

    A link stays a link, and a device or a FIFO is written into.
    """
    if _is_stream(path):
        with tempfile.TemporaryDirectory() as folder:
            scratch = Path(folder, path.name)
            yield scratch
            with scratch.open("rb") as source, path.open("ab") as stream:
                shutil.copyfileobj(source, stream)
        return
    target = real_path(path)
    if target.is_symlink():
        raise InputError(f"{display_path(path)} is a loop of links", "remove the link, or name another file")
    with renaming_onto(target) as scratch:
        yield scratch
        if target.exists():
            shutil.copymode(target, scratch)


def _is_stream(path: Path) -> bool:
    # These names may lead to an ordinary file that the shell has open.
    is_descriptor = str(path).startswith(("/dev/stdout", "/dev/stderr", "/dev/fd/", "/proc/"))
    return is_descriptor or (path.exists() and not path.is_file())


@contextmanager
def renaming_onto(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the name ``path`` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{os.urandom(4).hex()}.tmp")
    try:
        yield scratch
        with scratch.open("rb") as stream:
            os.fsync(stream.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(text.encode())


def sha256_of(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as stream:
        while block := stream.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def sha256_of_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def human_size(size: float) -> str:
    for unit in ("B", "kB", "MB"):
        if abs(size) < 1000:
            return f"{size:.0f} {unit}"
        size /= 1000
    return f"{size:.1f} GB"


def link_or_copy(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copy(source, target)
