"""Reading files as people save them, and writing files whole or not at all."""

import codecs
import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from envbuild.errors import InputError

MAX_TEXT_BYTES = 1_000_000
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_text(path: Path, named_at: str = "") -> str:
    """A user's text file with plain newlines, whatever editor or shell wrote it."""
    try:
        with path.open("rb") as stream:
            data = stream.read(MAX_TEXT_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {shown(path)}: {error.strerror}", "check the path", named_at) from error
    if len(data) > MAX_TEXT_BYTES:
        raise InputError(f"{shown(path)} is over 1 MB", "check that this is the file you meant", named_at)
    try:
        text = data.decode(_encoding_of(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError("this is not UTF-8 or UTF-16 text", "save it as UTF-8", f"{shown(path)}:{line}") from error
    return text.lstrip("\ufeff").rstrip("\x1a").replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")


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


def shown(path: Path) -> str:
    """The path as the user would type it."""
    return str(path).removeprefix(os.getcwd() + os.sep)


def relative(path: Path | str, folder: Path) -> str:
    text = Path(os.path.relpath(path, folder)).as_posix()
    return text if text.split("/")[0] in (".", "..") else f"./{text}"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that becomes ``path`` only if the block succeeds."""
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
