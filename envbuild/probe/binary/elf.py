"""The little that the probe reads from shared libraries, in images that have no binutils.

A file that is no whole 64-bit library reads as one that holds nothing. Loading it says what is wrong.
"""

from __future__ import annotations

import mmap
import re
import struct
from typing import Callable, Iterator, NamedTuple, TypeVar

from ..architectures import from_flags

T = TypeVar("T")

_NEEDED, _SONAME, _RPATH, _RUNPATH = 1, 14, 15, 29  # tags in the .dynamic section
_FLAG_OF_KIND = {1: "compute", 2: "sm"}  # PTX, and a cubin
_LONGEST_NAME = 4096
_FATBIN_MAGIC = 0xBA55ED50
_WEAK_VERSION, _WEAK_SYMBOL = 2, 2


class Library(NamedTuple):
    """`versions` has pairs such as ("libc.so.6", "GLIBC_2.38"). `own_path` has the folders of its RPATH or RUNPATH."""

    machine: int
    needed: list[str]
    versions: list[tuple[str, str]]
    own_path: list[str]
    # An RPATH is searched before LD_LIBRARY_PATH, and a RUNPATH after it.
    prefers_own_path: bool
    has_kernels: bool
    soname: str = ""


class Symbols(NamedTuple):
    defined: set[str]
    needed: set[str]


def read_library(path: str) -> Library:
    """What a shared library needs in order to load."""
    empty = Library(machine=0, needed=[], versions=[], own_path=[], prefers_own_path=False, has_kernels=False)
    return _read(path, _ElfFile.library, empty)


def read_architectures(path: str) -> list[str]:
    """The GPU architectures of a library's kernels."""
    return _read(path, _ElfFile.architectures, [])


def read_defined_versions(path: str) -> list[str]:
    """The symbol versions that a library provides, such as GLIBC_2.35."""
    return _read(path, _ElfFile.defined_versions, [])


def read_symbols(path: str) -> Symbols:
    return _read(path, _ElfFile.symbols, Symbols(set(), set()))


def find_texts(path: str, pattern: re.Pattern[bytes]) -> set[str]:
    """The matches of a pattern among a library's constants, where the names that it opens at run time are."""
    return _read(path, lambda file: file.texts(pattern), set())


def _read(path: str, reader: Callable[[_ElfFile], T], empty: T) -> T:
    try:
        with open(path, "rb") as stream:
            if stream.read(5) != b"\x7fELF\x02":
                return empty
            with mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
                return reader(_ElfFile(data))
    except (struct.error, IndexError, KeyError, OverflowError, ValueError, OSError):
        return empty


class _ElfFile:
    def __init__(self, data: mmap.mmap) -> None:
        self.data = data
        (table,) = struct.unpack_from("<Q", data, 0x28)  # e_shoff
        entry_size, count, names_index = struct.unpack_from("<HHH", data, 0x3A)  # e_shentsize, e_shnum, e_shstrndx
        # Of each header: sh_name, and after its type, flags and address, sh_offset and sh_size.
        headers = [struct.unpack_from("<I20xQQ", data, table + index * entry_size) for index in range(count)]
        self.sections = {}  # where each starts and ends in the file, by its name
        for name, offset, size in headers:
            _, names_offset, _ = headers[names_index]
            self.sections[self._string(names_offset + name)] = (offset, min(offset + size, len(data)))

    def _span(self, section: str) -> tuple[int, int]:
        return self.sections.get(section, (0, 0))

    def _string(self, offset: int) -> str:
        end = self.data.find(b"\0", offset, offset + _LONGEST_NAME)
        return self.data[offset : max(end, offset)].decode(errors="replace")

    def _name(self, offset: int) -> str:
        return self._string(self.sections[".dynstr"][0] + offset)

    def _entries(self, section: str, layout: str) -> list[tuple[int, ...]]:
        start, end = self._span(section)
        return list(struct.iter_unpack(layout, self.data[start:end]))

    def _chain(self, offset: int, end: int, layout: str) -> Iterator[tuple[int, tuple[int, ...]]]:
        """The offset and the fields of each record in a list. A record's last field is the distance to the next."""
        while offset < end:
            *fields, distance = struct.unpack_from(layout, self.data, offset)
            yield offset, tuple(fields)
            if not distance:
                return
            offset += distance

    def library(self) -> Library:
        dynamic = self._entries(".dynamic", "<qQ")
        tags = {tag for tag, _ in dynamic}
        paths = [self._name(value) for tag, value in dynamic if tag in (_RPATH, _RUNPATH)]
        return Library(
            machine=struct.unpack_from("<H", self.data, 0x12)[0],  # e_machine
            needed=[self._name(value) for tag, value in dynamic if tag == _NEEDED],
            versions=list(self._needed_versions()),
            own_path=[folder for path in paths for folder in path.split(":") if folder],
            prefers_own_path=_RPATH in tags and _RUNPATH not in tags,
            has_kernels=".nv_fatbin" in self.sections,
            soname=next((self._name(value) for tag, value in dynamic if tag == _SONAME), ""),
        )

    def _needed_versions(self) -> Iterator[tuple[str, str]]:
        start, end = self._span(".gnu.version_r")
        for offset, (library, first) in self._chain(start, end, "<4xIII"):  # vn_file, vn_aux, vn_next
            for _, (flags, version) in self._chain(offset + first, end, "<4xH2xII"):  # vna_flags, vna_name, vna_next
                if not flags & _WEAK_VERSION:
                    yield self._name(library), self._name(version)

    def defined_versions(self) -> list[str]:
        versions = []
        for offset, (first,) in self._chain(*self._span(".gnu.version_d"), "<12xII"):  # vd_aux, vd_next
            (name,) = struct.unpack_from("<I", self.data, offset + first)  # vda_name
            versions.append(self._name(name))
        return versions

    def symbols(self) -> Symbols:
        symbols = Symbols(set(), set())
        for name, info, section in self._entries(".dynsym", "<IBxH16x"):  # st_name, st_info, st_shndx
            if section:
                symbols.defined.add(self._name(name))
            elif info >> 4 != _WEAK_SYMBOL:
                symbols.needed.add(self._name(name))
        return symbols

    def texts(self, pattern: re.Pattern[bytes]) -> set[str]:
        start, end = self._span(".rodata")
        return {match.group().decode() for match in pattern.finditer(self.data, start, end)}

    def architectures(self) -> list[str]:
        """The .nv_fatbin section is a run of fat binaries, and each of those is a run of entries."""
        flags = set()
        offset, end = self._span(".nv_fatbin")
        while offset + 16 <= end:
            magic, _, header, length = struct.unpack_from("<IHHQ", self.data, offset)
            if magic != _FATBIN_MAGIC:
                offset += 8
                continue
            entry, offset = offset + header, offset + max(header + length, 16)
            while entry + 32 <= min(offset, end):
                kind, _, entry_header, payload, architecture = struct.unpack_from("<HHIQ12xI", self.data, entry)
                if kind in _FLAG_OF_KIND:
                    flags.add(f"{_FLAG_OF_KIND[kind]}_{architecture}")
                entry += max(entry_header + payload, 32)
        return from_flags(flags)
