"""What the findings about packages share."""

from __future__ import annotations

from typing import Iterable

from ..binary.known_libraries import apt_packages
from ..fixes import Fix, add, advice


def fix_for_missing(libraries: Iterable[str]) -> Fix:
    packages = apt_packages(libraries)
    if packages:
        return add("apt", *packages)
    return advice("add the system package that holds it under `apt`, or take a wheel that brings it along")


def few(names: Iterable[str], most: int = 4) -> str:
    """The first few names, and how many more there are."""
    listed = sorted(set(names))
    more = f" and {len(listed) - most} more" if len(listed) > most else ""
    return ", ".join(listed[:most]) + more
