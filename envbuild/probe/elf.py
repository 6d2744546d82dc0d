"""The little that the probe reads from shared libraries, in images that have no binutils."""

from __future__ import annotations

import mmap
import struct
from typing import NamedTuple

from .architectures import from_flags

_NEEDED, _RPATH, _RUNPATH = 1, 15, 29
_LONGEST_NAME = 4096
_FATBIN_MAGIC = 0xBA55ED50


class Library(NamedTuple):
    needed: list[str]
    # An RPATH is searched before LD_LIBRARY_PATH, and a RUNPATH after it.
    prefers_own_path: bool
    architectures: list[str]


def read_library(path: str) -> Library:
    """A file that is no whole 64-bit library reads as one that holds nothing. Loading it says what is wrong."""
    try:
        return _read(path)
    except (struct.error, IndexError, KeyError, OverflowError, ValueError):
        return Library([], False, [])


def _read(path: str) -> Library:
    with open(path, "rb") as stream:
        if stream.read(5) != b"\x7fELF\x02":
            return Library([], False, [])
        with mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
            sections = _sections(data)
            start, size = sections.get(".dynamic", (0, 0))
            dynamic = list(struct.iter_unpack("<qQ", data[start : start + size]))
            needed = [_string(data, sections[".dynstr"][0] + value) for tag, value in dynamic if tag == _NEEDED]
            tags = {tag for tag, _ in dynamic}
            kernels = _kernels(data, *sections.get(".nv_fatbin", (0, 0)))
            return Library(needed, _RPATH in tags and _RUNPATH not in tags, kernels)


def _string(data: mmap.mmap, offset: int) -> str:
    return data[offset : offset + _LONGEST_NAME].partition(b"\0")[0].decode(errors="replace")


def _sections(data: mmap.mmap) -> dict[str, tuple[int, int]]:
    (table,) = struct.unpack_from("<Q", data, 0x28)
    step, count, names = struct.unpack_from("<HHH", data, 0x3A)
    headers = [struct.unpack_from("<IIQQQQ", data, table + index * step) for index in range(count)]
    return {_string(data, headers[names][4] + header[0]): (header[4], header[5]) for header in headers}


def _kernels(data: mmap.mmap, offset: int, size: int) -> list[str]:
    """The section is a run of fat binaries, each a run of entries: PTX (kind 1) or a cubin (kind 2)."""
    flags, end = set(), offset + size
    while offset + 16 <= end:
        magic, _, header, length = struct.unpack_from("<IHHQ", data, offset)
        if magic != _FATBIN_MAGIC:
            offset += 8
            continue
        entry, offset = offset + header, offset + max(header + length, 16)
        while entry + 32 <= min(offset, end):
            kind, _, entry_header, payload, architecture = struct.unpack_from("<HHIQ12xI", data, entry)
            if kind in (1, 2):
                flags.add(f"{'compute' if kind == 1 else 'sm'}_{architecture}")
            entry += max(entry_header + payload, 32)
    return from_flags(flags)
