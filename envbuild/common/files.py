"""Reading files as people save them, and writing files whole or not at all."""

import hashlib
import io
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from envbuild.common import limits
from envbuild.common.errors import InputError
from envbuild.common.printable import printable_name

_MERGE_CONFLICT = re.compile(rb"^<<<<<<<( |\r?$)", re.MULTILINE)


def read_bytes(path: Path, limit: int, named_at: str = "") -> bytes:
    """Read a file that a user named. `named_at` is the FILE:LINE that names it, for errors.

    A file is refused if it has more bytes than the limit, or is in the middle of a merge.
    """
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
    if conflict := _MERGE_CONFLICT.search(data):
        line = data.count(b"\n", 0, conflict.start()) + 1
        raise InputError(
            "the file is damaged by the markers of an unresolved merge conflict",
            "finish the merge. For a lock, take either side (`git checkout --ours`) and run `envbuild lock`",
            f"{display_path(path)}:{line}",
        )
    return data


def read_text(path: Path, named_at: str = "", limit: int = limits.TEXT_FILE_BYTES) -> str:
    """Read a user's text file, in UTF-8 or UTF-16 and with any line ending. The text has plain newlines."""
    data = read_bytes(path, limit, named_at)
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(
            "this is not UTF-8 or UTF-16 text", "save the file as UTF-8", f"{display_path(path)}:{line}"
        ) from error
    # It would read as an empty line, which ends a line that a backslash continues.
    if "\r\r\n" in text:
        line = text.count("\n", 0, text.index("\r\r\n")) + 1
        raise InputError(
            "the line ends with two carriage returns, as when line endings are converted twice",
            "remove the carriage returns, as with `tr -d '\\r'`",
            f"{display_path(path)}:{line}",
        )
    return io.StringIO(text, newline=None).read()


def read_document(path: Path) -> str:
    """Read a file that envbuild generated: a lock, a report or a record."""
    return read_text(path, limit=limits.DOCUMENT_BYTES)


def absolute(path: Path | str, folder: Path = Path()) -> Path:
    """Make a path absolute, starting from the folder, and expand `~`.

    Links are not followed, so that a linked profile keeps its name and its lock.
    """
    return Path(os.path.abspath(folder / os.path.expanduser(path)))


def real_path(path: Path) -> Path:
    """Follow every link in a path. Unlike Path.resolve, this does not raise for a loop of links."""
    return Path(os.path.realpath(path))


def display_path(path: Path) -> str:
    """The path as the user would type it, and safe to print."""
    if str(path) == os.getcwd():
        return "."
    return printable_name(str(path).removeprefix(os.getcwd() + os.sep))


def relative(path: Path | str, folder: Path) -> str:
    """The way from the folder to the path. It starts with ./ or ../, so that nobody takes it for a package's name."""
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
    """Whether the path must be written into, since a file cannot take its place."""
    # These names may lead to an ordinary file that the shell has open.
    is_descriptor = str(path).startswith(("/dev/stdout", "/dev/stderr", "/dev/fd/", "/proc/"))
    return is_descriptor or (path.exists() and not path.is_file())


@contextmanager
def renaming_onto(path: Path, *, durable: bool = True) -> Iterator[Path]:
    """Yield a scratch path that takes the name ``path`` only if the block succeeds.

    A file that is checked whenever it is read need not be `durable`, which is to wait for the disk.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{os.urandom(4).hex()}.tmp")
    try:
        yield scratch
        if durable:
            with scratch.open("rb") as stream:
                os.fsync(stream.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Write a UTF-8 file whole or not at all."""
    with replacing(path) as scratch:
        scratch.write_bytes(text.encode())


def hash_of_stream(stream: IO[bytes], algorithm: str = "sha256") -> str:
    """The hash of all that is left in the stream, as hexadecimal text."""
    digest = hashlib.new(algorithm, usedforsecurity=False)  # or FIPS mode refuses the md5 that a URL may state
    while block := stream.read(1 << 20):
        digest.update(block)
    return digest.hexdigest()


def sha256_of(path: Path) -> str:
    with path.open("rb") as stream:
        return hash_of_stream(stream)


def sha256_of_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def human_size(size: float) -> str:
    """A number of bytes as people read it, such as 12 MB or 1.5 GB."""
    for unit in ("B", "kB", "MB"):
        if abs(size) < 1000:
            return f"{size:.0f} {unit}"
        size /= 1000
    return f"{size:.1f} GB"


def human_count(count: int, noun: str) -> str:
    """A number of things as people say it, such as 1 file or 12 files."""
    if count == 1:
        return f"1 {noun}"
    return f"{count} {noun}s"


def link_or_copy(source: Path, target: Path) -> None:
    """Make a hard link, or a copy where the file system allows no link."""
    try:
        os.link(source, target)
    except OSError:
        shutil.copy(source, target)
