"""The little that the probe reads from shared libraries, in images that have no binutils."""

from __future__ import annotations

import mmap
import struct
from typing import NamedTuple

from .architectures import from_flags

_NEEDED, _RPATH, _RUNPATH = 1, 15, 29  # tags in the .dynamic section
_FLAG_OF_KIND = {1: "compute", 2: "sm"}  # PTX, and a cubin
_LONGEST_NAME = 4096
_FATBIN_MAGIC = 0xBA55ED50


class Library(NamedTuple):
    needed: list[str]
    # An RPATH is searched before LD_LIBRARY_PATH, and a RUNPATH after it.
    prefers_own_path: bool
    architectures: list[str]


class _Section(NamedTuple):
    offset: int
    size: int


_NO_SECTION = _Section(0, 0)


def _empty_library() -> Library:
    return Library(needed=[], prefers_own_path=False, architectures=[])


def read_library(path: str) -> Library:
    """What a shared library needs, and the GPU architectures of its kernels.

    A file that is no whole 64-bit library reads as one that holds nothing. Loading it says what is wrong.
    """
    try:
        return _read(path)
    except (struct.error, IndexError, KeyError, OverflowError, ValueError):
        return _empty_library()


def _read(path: str) -> Library:
    with open(path, "rb") as stream:
        if stream.read(5) != b"\x7fELF\x02":
            return _empty_library()
        with mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
            sections = _sections(data)
            start, size = sections.get(".dynamic", _NO_SECTION)
            dynamic = list(struct.iter_unpack("<qQ", data[start : start + size]))
            needed = [_string(data, sections[".dynstr"].offset + value) for tag, value in dynamic if tag == _NEEDED]
            tags = {tag for tag, _ in dynamic}
            kernels = _kernels(data, *sections.get(".nv_fatbin", _NO_SECTION))
            return Library(needed, prefers_own_path=_RPATH in tags and _RUNPATH not in tags, architectures=kernels)


def _string(data: mmap.mmap, offset: int) -> str:
    return data[offset : offset + _LONGEST_NAME].partition(b"\0")[0].decode(errors="replace")


def _sections(data: mmap.mmap) -> dict[str, _Section]:
    """Where each section is in the file, by its name."""
    (table,) = struct.unpack_from("<Q", data, 0x28)  # e_shoff
    entry_size, count, names_index = struct.unpack_from("<HHH", data, 0x3A)  # e_shentsize, e_shnum, e_shstrndx
    # Of each header: sh_name, and after its type, flags and address, sh_offset and sh_size.
    headers = [struct.unpack_from("<I20xQQ", data, table + index * entry_size) for index in range(count)]
    sections = {}
    for name, offset, size in headers:
        _, names_offset, _ = headers[names_index]
        sections[_string(data, names_offset + name)] = _Section(offset, size)
    return sections


def _kernels(data: mmap.mmap, offset: int, size: int) -> list[str]:
    """The architectures in a .nv_fatbin section, which is a run of fat binaries, each a run of entries."""
    flags, end = set(), offset + size
    while offset + 16 <= end:
        magic, _, header, length = struct.unpack_from("<IHHQ", data, offset)
        if magic != _FATBIN_MAGIC:
            offset += 8
            continue
        entry, offset = offset + header, offset + max(header + length, 16)
        while entry + 32 <= min(offset, end):
            kind, _, entry_header, payload, architecture = struct.unpack_from("<HHIQ12xI", data, entry)
            if kind in _FLAG_OF_KIND:
                flags.add(f"{_FLAG_OF_KIND[kind]}_{architecture}")
            entry += max(entry_header + payload, 32)
    return from_flags(flags)
