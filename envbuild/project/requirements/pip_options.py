"""pip's options that say which releases and which kinds of file may be taken. They hold for the whole image."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from packaging.utils import canonicalize_name

from envbuild.common.yamltext import Node
from envbuild.project.requirements.options import Option, split_line

ALL = ":all:"
_NONE = ":none:"
NAMES = ("--pre", "--all-releases", "--only-final", "--only-binary", "--no-binary")


@dataclass
class Switch:
    """The packages that one of two opposite options names, and those that the other names. Either may hold ALL."""

    on: set[str] = field(default_factory=set)
    off: set[str] = field(default_factory=set)

    def is_on(self, name: str) -> bool:
        return name in self.on or (ALL in self.on and name not in self.off)

    def is_off(self, name: str) -> bool:
        return name in self.off or (ALL in self.off and name not in self.on)


def spelled(option: Option) -> str:
    """The option as a profile keeps it: --pre, or --no-binary=a,b."""
    if option.name == "--pre":
        return option.name
    names = [name.strip() for name in option.value.text().split(",")]
    for name in names:
        if name not in (ALL, _NONE) and not re.fullmatch(r"[A-Za-z0-9]([\w.-]*[A-Za-z0-9])?", name, re.ASCII):
            option.value.refuse(f"{name!r} is not a package's name", f"write {option.name} NAME,NAME or {ALL}")
    return f"{option.name}={','.join(name if ':' in name else canonicalize_name(name) for name in names)}"


def read_pip_options(node: Node) -> tuple[str, ...]:
    found: list[str] = []
    for item in node.few_items():
        text, options = split_line(item)
        if text or any(option.name not in NAMES for option in options):
            item.refuse(f"{item.text()!r} is not one of {', '.join(NAMES)}", "put it in a file under `requirements`")
        found += map(spelled, options)
    return tuple(found)


def prereleases(options: Sequence[str]) -> Switch:
    """On for the packages that may be pre-releases, and off for those that must not be."""
    in_full = [f"--all-releases={ALL}" if option == "--pre" else option for option in options]
    return _switch(in_full, on="--all-releases", off="--only-final")


def wheels(options: Sequence[str]) -> Switch:
    """On for the packages that must be wheels, and off for those that must be built from source."""
    return _switch(options, on="--only-binary", off="--no-binary")


def _switch(options: Sequence[str], *, on: str, off: str) -> Switch:
    """As with pip, a later option wins over an earlier one."""
    switch = Switch()
    for option in options:
        name, _, packages = option.partition("=")
        if name not in (on, off):
            continue
        own, opposite = (switch.on, switch.off) if name == on else (switch.off, switch.on)
        for package in packages.split(","):
            if package in (ALL, _NONE):
                own.clear()
            if package == ALL:
                opposite.clear()
            if package != _NONE:
                opposite.discard(package)
                own.add(package)
    return switch
