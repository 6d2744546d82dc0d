"""A user's TOML file. Its values are checked as they are read, so that a wrong kind is an error with a place."""

import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from envbuild.common import limits
from envbuild.common.errors import InputError
from envbuild.common.files import display_path, read_text
from envbuild.common.yamltext import Node

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_STRING = re.compile(r"""\"((?:\\.|[^"\\])*)\"|'([^']*)'""")


@dataclass(frozen=True)
class Table:
    """One table of a file. `name` is its dotted name, and `lines` has the first line of each string in the file."""

    values: dict[str, Any]
    path: Path
    lines: dict[str, int]
    name: str = ""

    def __contains__(self, key: str) -> bool:
        return key in self.values

    def table(self, *keys: str) -> "Table":
        """The table below these keys, which is empty if there is none."""
        if not keys:
            return self
        return self._child(keys[0], self.values.get(keys[0], {})).table(*keys[1:])

    def tables(self, key: str) -> list["Table"]:
        """A list of tables. One table counts as a list of one."""
        found = self.values.get(key, [])
        return [self._child(key, values) for values in (found if isinstance(found, list) else [found])]

    def text(self, key: str) -> str:
        found = self.values.get(key, "")
        if not isinstance(found, str):
            self.refuse(key, "text in quotes")
        return found

    def texts(self, key: str) -> list[str]:
        found = self.values.get(key, [])
        if not isinstance(found, list) or not all(isinstance(item, str) for item in found):
            self.refuse(key, "a list of texts in quotes")
        return found

    def node(self, text: str) -> Node:
        """The text, at the line where the file has it."""
        return Node(text, self.path, self.lines.get(text, 1))

    def nodes(self, key: str) -> list[Node]:
        return [self.node(text) for text in self.texts(key)]

    def refuse(self, key: str, expected: str) -> NoReturn:
        name = f"{self.name}.{key}".lstrip(".")
        raise InputError(f"`{name}` is not {expected}", f"write it as {expected}", display_path(self.path))

    def _child(self, key: str, values: Any) -> "Table":
        if not isinstance(values, dict):
            self.refuse(key, "a table")
        return Table(values, self.path, self.lines, f"{self.name}.{key}")


def read_toml(path: Path, named_at: str = "", limit: int = limits.TEXT_FILE_BYTES) -> Table:
    return parse_toml(read_text(path, named_at, limit), path, named_at)


def parse_toml(text: str, path: Path, named_at: str = "") -> Table:
    try:
        values = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{display_path(path)} is not valid TOML: {error}", "repair it", named_at) from error
    lines: dict[str, int] = {}
    for number, line in enumerate(text.split("\n"), 1):
        for found in _STRING.finditer(line[: limits.VALUE_CHARACTERS]):
            lines.setdefault(found[1] or found[2] or "", number)
    return Table(values, path, lines)
