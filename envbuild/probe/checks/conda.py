"""Checks of the packages that the profile takes from conda-forge."""

from __future__ import annotations

import os
import re
import shutil
import sys
from typing import Iterable

from ..binary.known_libraries import DRIVER
from ..outcomes import CheckContext, NotApplicable, require
from ..packages.findings import few
from ..packages.installed import canonical
from ..processes import run

# It has a file for each conda package, which lists its programs and its Python distributions.
_LISTS = os.path.join(sys.prefix, "share", "envbuild", "conda")


def _listed(package: str) -> list[str]:
    with open(os.path.join(_LISTS, package), encoding="utf-8") as stream:
        return stream.read().splitlines()


def conda_distributions(packages: Iterable[str] | None = None) -> set[str]:
    """The Python distributions that these conda packages hold, or that all of them do."""
    present = os.listdir(_LISTS) if os.path.isdir(_LISTS) else []
    wanted = present if packages is None else [package for package in packages if package in present]
    found: set[str] = set()
    for package in wanted:
        folders = [os.path.basename(path) for path in _listed(package) if path.endswith("-info")]
        found.update(canonical(re.split(r"-|\.egg-info", folder)[0]) for folder in folders)
    return found


def check_conda_package(context: CheckContext, name: str) -> str:
    """Each of its programs finds its libraries."""
    require(os.path.isfile(os.path.join(_LISTS, name)), "it is not installed")
    programs = [os.path.join(sys.prefix, path) for path in _listed(name) if path.startswith("bin/")]
    if not programs:
        raise NotApplicable("it has no program")
    if not shutil.which("ldd"):
        raise NotApplicable("the base has no ldd")
    for program in programs:
        _, listing = run(["ldd", program])
        missing = re.findall(r"(\S+) => not found|version `(\S+)' not found", listing)
        lacking = [library or version for library, version in missing if not DRIVER.match(library)]
        require(not lacking, f"{program} cannot start without {few(lacking)}; add what has it under `conda` or `apt`")
    return f"{few(map(os.path.basename, programs))} can be loaded"
