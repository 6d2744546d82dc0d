import _ctypes
import re
import struct
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from envbuild.probe.binary.elf import find_texts, read_architectures, read_defined_versions, read_library, read_symbols
from tests.unit.fuzzing import quick


def library_with(sections):
    """A 64-bit ELF file that has only a header and these sections."""
    names = b"\0" + b"".join(name + b"\0" for name in (*sections, b".names"))
    data, table = bytearray(b"\x7fELF\x02".ljust(64, b"\0")), b""
    for name, content in {**sections, b".names": names}.items():
        table += struct.pack("<IIQQQQ", names.index(name + b"\0"), 0, 0, 0, len(data), len(content)).ljust(64, b"\0")
        data += content
    struct.pack_into("<Q", data, 0x28, len(data))
    struct.pack_into("<HHH", data, 0x3A, 64, len(sections) + 1, len(sections))
    return bytes(data + table)


KERNELS = struct.pack("<HHIQ12xI", 2, 0, 32, 0, 80) + struct.pack("<HHIQ12xI", 1, 0, 32, 0, 80)
SAMPLE = library_with(
    {
        b".dynstr": b"\0libcuda.so.1\0",
        b".dynamic": struct.pack("<qQqQ", 1, 1, 15, 0),
        b".nv_fatbin": struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(KERNELS)) + KERNELS,
    }
)


def test_needs_search_path_and_kernels_are_read(write):
    path = write("a.so", SAMPLE)
    library = read_library(path)
    assert (library.needed, library.prefers_own_path, library.has_kernels) == (["libcuda.so.1"], True, True)
    assert read_architectures(path) == ["8.0+PTX"]


def test_a_real_library_is_read():
    if not Path(getattr(_ctypes, "__file__", "")).is_file() or Path(_ctypes.__file__).read_bytes()[:4] != b"\x7fELF":
        pytest.skip("this Python has no shared ELF _ctypes")
    assert any(name.startswith("libc.") for name in read_library(_ctypes.__file__).needed)


@quick
@given(st.dictionaries(st.integers(5, len(SAMPLE) - 1), st.integers(0, 255), max_size=8), st.integers(0, 80))
def test_a_damaged_library_neither_crashes_nor_hangs_the_reader(write, changes, cut):
    damaged = bytearray(SAMPLE)
    for offset, value in changes.items():
        damaged[offset] = value
    path = write("a.so", bytes(damaged[: len(damaged) - cut]))
    assert isinstance(read_library(path).needed, list)
    assert isinstance(read_architectures(path) + read_defined_versions(path), list)
    assert isinstance(read_symbols(path).needed | find_texts(path, re.compile(b"lib")), set)
