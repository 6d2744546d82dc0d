"""What can be wrong with a package, and how that becomes a line of the report."""

from __future__ import annotations

from typing import Iterable, NamedTuple

from ..binary.known_libraries import apt_packages
from ..outcomes import Json


class PackageFinding(NamedTuple):
    """One problem and its fix. With `breaks`, the package cannot do what it exists for.

    `cause` has facts from which envbuild, which can ask an index, may work out a more exact fix.
    """

    problem: str
    fix: str
    breaks: bool = False
    cause: Json | None = None


def profile_line(key: str, values: Iterable[str]) -> str:
    """A line to put in a profile, such as `apt: [libgl1]`."""
    entries = [f"'{value}'" if set(value) & set(",;[]") else value for value in values]
    return f"`{key}: [{', '.join(entries)}]`"


def fix_for_missing(libraries: Iterable[str]) -> str:
    packages = apt_packages(libraries)
    if packages:
        return f"add {profile_line('apt', packages)}"
    return "add the system package that holds it under `apt`, or take a wheel that brings it along"


def few(names: Iterable[str], most: int = 4) -> str:
    """The first few names, and how many more there are."""
    listed = sorted(set(names))
    more = f" and {len(listed) - most} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + more
