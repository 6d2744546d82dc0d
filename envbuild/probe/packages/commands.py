"""The console scripts that a distribution installs."""

from __future__ import annotations

import re
from typing import NamedTuple

from .installed import Distribution, canonical

_MOST_COMMANDS = 3  # of one package; each may take as long as its import
# One that ends in [an extra] says itself that it needs more, and so does not match.
_ENTRY = re.compile(r"\s*(\S+?)\s*=\s*([\w.]+)\s*(?::\s*([\w.]+))?\s*")


class Command(NamedTuple):
    """`target` is MODULE:FUNCTION. A main one is named after its package, as jupyter-notebook is."""

    name: str
    target: str
    is_main: bool


def commands_of(package: Distribution) -> list[Command]:
    """The first few, with the main ones ahead. Of several that start in one module, one stands for all."""
    found, section = [], ""
    # tensorflow also installs the command of tensorboard, which is that package's to answer for.
    own_modules = {re.split(r"[./]", file)[0] for file in package.files()}
    for line in package.lines_of("entry_points.txt"):
        entry = _ENTRY.fullmatch(line)
        if line.startswith("["):
            section = line.strip()
        elif entry and section == "[console_scripts]" and entry.group(2).partition(".")[0] in own_modules:
            name = canonical(entry.group(1))
            is_main = name.replace("-", "") == package.name.replace("-", "") or name.endswith(f"-{package.name}")
            found.append(Command(entry.group(1), f"{entry.group(2)}:{entry.group(3) or ''}", is_main))
    by_module: dict[str, Command] = {}
    for command in sorted(found, key=lambda command: (not command.is_main, command.name)):
        by_module.setdefault(command.target.partition(":")[0], command)
    return list(by_module.values())[:_MOST_COMMANDS]
