"""Holds what a package's extras say of CUDA and cuDNN against the image, which has torch's.

A package that opens these libraries only on a GPU shows its needs nowhere else.
"""

from __future__ import annotations

import re
from collections import defaultdict

from ..architectures import cudnn_release, release
from ..fixes import Finding, advice
from ..outcomes import Json
from .installed import Distribution, required_name

_LIBRARY = re.compile(r"nvidia-(cudnn|cuda-runtime|cublas)(?:-cu(\d+))?")
_EXTRA = re.compile(r"""\bextra *== *["']([^"']+)""")
_LOWEST = re.compile(r"(?:==|>=|~=) *(\d+(?:\.\d+)*)")


def unmet_extras(package: Distribution, facts: Json) -> Finding | None:
    """The finding if no extra of the package goes with this image. It may have one for each CUDA."""
    extras: dict[str, list[str]] = defaultdict(list)
    for line in package.requires:
        marker = _EXTRA.search(line)
        if marker and _LIBRARY.fullmatch(required_name(line)):
            extras[marker.group(1)].append(re.sub(r"[ ()]", "", line.partition(";")[0]))
    unmet = {extra: [line for line in lines if not _is_met(line, facts)] for extra, lines in extras.items()}
    if not unmet or not all(unmet.values()):
        return None
    extra = min(unmet, key=lambda name: len(unmet[name]))
    requirement = min(unmet[extra], key=lambda line: "cudnn" not in line)
    cudnn = ".".join(map(str, _cudnn(facts))) or "none"
    problem = (
        f"it is made for {requirement}, as its extra `{extra}` says, but this image has CUDA {facts['cuda']} and "
        f"cuDNN {cudnn}, so it cannot use a GPU"
    )
    fix = advice(f"take a `torch` that brings that, or a release of {package.name} for this CUDA and cuDNN")
    return Finding(
        problem, fix, breaks=True, cause={"kind": "nvidia", "package": package.name, "requirement": requirement}
    )


def _is_met(requirement: str, facts: Json) -> bool:
    """Any minor release of CUDA serves for another. cuDNN serves only for its own minor release and earlier ones."""
    library = _LIBRARY.fullmatch(required_name(requirement))
    assert library
    if library.group(2) and int(library.group(2)) != release(facts["cuda"])[0]:
        return False
    lowest, ours = _LOWEST.search(requirement), _cudnn(facts)
    if library.group(1) != "cudnn" or not lowest or not ours:
        return True
    wanted = release(lowest.group(1))[:2]
    allows_later_majors = lowest.group().startswith(">=") and "<" not in requirement
    return ours >= wanted and (ours[0] == wanted[0] or allows_later_majors)


def _cudnn(facts: Json) -> tuple[int, ...]:
    return cudnn_release(facts["cudnn"])[:2] if facts.get("cudnn") else ()
