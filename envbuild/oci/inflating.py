"""Reads gzip with ISA-L, which is several times faster than zlib."""

from typing import IO, cast

from isal import igzip, igzip_lib

GZIP_MAGIC = b"\x1f\x8b"
InflateError = cast(type[Exception], igzip_lib.IsalError)


def open_gzip(stream: IO[bytes]) -> IO[bytes]:
    """The content of all the stream's gzip members. Closing it leaves the stream open."""
    return cast(IO[bytes], igzip.IGzipFile(fileobj=stream, mode="rb"))  # type: ignore[no-untyped-call]
