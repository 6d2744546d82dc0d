"""When a failed import is not held against the image."""

from __future__ import annotations

import re

from ..fixes import Finding
from ..outcomes import host_remedy
from .diagnosis import wants_a_gpu, withheld_by_validation
from .imports import Attempt
from .installed import Distribution, canonical, required_name
from .modules import is_main

_SAYS_WHAT_TO_INSTALL = re.compile(r"pip3? install|is not installed|please (re)?install", re.IGNORECASE)


def reason_to_wait(attempt: Attempt, *, has_gpu: bool) -> str:
    """Why a failed import says nothing about the image, or "" if it does."""
    if not has_gpu and wants_a_gpu(attempt):
        return "waiting for a GPU"
    if has_gpu and host_remedy(attempt.messages):
        return host_remedy(attempt.messages)
    withheld = withheld_by_validation(attempt)
    return f"it needs {withheld}, which validation does not give" if withheld else ""


def optional_need(attempt: Attempt, package: Distribution, imported: list[str]) -> str:
    """What a side module lacks, if it is only for users who have that. Else "".

    `imported` are the package's modules that work. The module may have put an error of its own in Python's place.
    """
    if not imported or is_main(attempt.module, package):
        return ""
    absent = [error["module"] for error in attempt.errors if error["type"] == "ModuleNotFoundError" and error["module"]]
    if any(is_main(module.partition(".")[0], package) for module in imported):
        says_so = attempt.errors and _SAYS_WHAT_TO_INSTALL.search(f"{attempt.messages}\n{attempt.output}")
        return next(iter(absent), "an optional package" if says_so else "")
    # No module has the package's name, so only its extras can tell that this one is on the side.
    optional = set(map(required_name, package.requires)) - package.dependencies()
    return next((module for module in absent if canonical(module.partition(".")[0]) in optional), "")


def only_adds_a_package(finding: Finding) -> bool:
    """Whether nothing is broken but for a package that was never asked for."""
    if finding.cause and finding.cause["kind"] == "module":
        return True
    return bool(finding.fix.edits) and all(edit.key == "packages" for edit in finding.fix.edits)
