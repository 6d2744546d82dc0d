"""Compiles Python sources to hash-checked bytecode. It runs on the image's Python, on the host or in a build.

Standard input has a path and then a source for each module. Standard output gets the bytecode of each, which is empty
for a source that does not compile. Each of these items follows its length, in 8 bytes.

Up to Python 3.10, py_compile does not give the same bytes twice: what marshal writes depends on memory addresses.
"""

from __future__ import annotations

import importlib.util
import marshal
import sys
from types import CodeType

TYPE_CHECKING = False  # importing typing would slow the start of each process
if TYPE_CHECKING:
    from typing import IO

CHECKED_HASH = (0b11).to_bytes(4, "little")  # PEP 552
CODE_FIELDS = [name for name in dir(CodeType) if name.startswith("co_")]


def parts(value: object) -> list[object]:
    """The value, and every object inside it that marshal writes."""
    found = [value]
    if isinstance(value, CodeType):
        for name in CODE_FIELDS:
            found += parts(getattr(value, name))
    elif isinstance(value, (tuple, frozenset)):
        for item in value:
            found += parts(item)
    return found


def marshalled(code: CodeType) -> bytes:
    """What marshal.dumps gives, but the same in every process."""
    # marshal flags the objects that anything else in the process refers to. With this list, that is all of them.
    # So the list must stay alive until the last dump, on every Python.
    held = parts(code)
    if sys.version_info >= (3, 11):  # marshal sorts a set's items itself
        return marshal.dumps(code)
    # None and ... hash by their addresses, so a set that holds one has no fixed order.
    unordered = [part for part in held if isinstance(part, frozenset) and {None, ...} & set(parts(part))]
    if not unordered:
        return marshal.dumps(code)
    data = marshal.dumps(code, 2)  # version 2 has no back references, so a set's items can be moved
    for constant in unordered:
        written = marshal.dumps(constant, 2)
        sorted_items = b"".join(sorted(marshal.dumps(item, 2) for item in constant))
        header = written[: -len(sorted_items)]
        data = data.replace(written, header + sorted_items)
    return data


def bytecode(path: str, source: bytes) -> bytes:
    try:
        code = compile(source, path, "exec", dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError, MemoryError):  # packages ship templates and code for other Pythons
        return b""
    return importlib.util.MAGIC_NUMBER + CHECKED_HASH + importlib.util.source_hash(source) + marshalled(code)


def read_item(stream: IO[bytes]) -> bytes:
    return stream.read(int.from_bytes(stream.read(8), "little"))


def write_item(stream: IO[bytes], item: bytes) -> None:
    stream.write(len(item).to_bytes(8, "little") + item)


def main() -> None:
    # marshal flags interned strings, and a process has one object for each letter. So if only some of the letters were
    # interned, a module's bytecode would depend on the modules that came before it.
    for letter in ("", *map(chr, range(256))):
        sys.intern(letter)
    while True:
        path = read_item(sys.stdin.buffer)
        if not path:
            break
        write_item(sys.stdout.buffer, bytecode(path.decode(errors="surrogateescape"), read_item(sys.stdin.buffer)))


if __name__ == "__main__":
    main()
