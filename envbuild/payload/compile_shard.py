"""Compiles the files named on stdin to hash-checked bytecode, under the final names plus `.new`.

Up to Python 3.10, py_compile does not give the same bytes twice: what marshal writes depends on memory addresses.
"""

from __future__ import annotations

import importlib.util
import marshal
import os
import sys
from types import CodeType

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


def compile_file(path: str) -> None:
    with open(path, "rb") as stream:
        source = stream.read()
    try:
        code = compile(source, path, "exec", dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError, MemoryError):  # packages ship templates and code for other Pythons
        return
    pending = importlib.util.cache_from_source(path) + ".new"
    os.makedirs(os.path.dirname(pending), exist_ok=True)
    with open(pending, "wb") as output:
        output.write(importlib.util.MAGIC_NUMBER + CHECKED_HASH + importlib.util.source_hash(source))
        output.write(marshalled(code))


if __name__ == "__main__":
    for name in filter(None, sys.stdin.buffer.read().decode().split("\0")):
        compile_file(name)
