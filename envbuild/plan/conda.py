"""The conda packages that would be a second torch, CUDA or cuDNN."""

import re
from collections.abc import Iterator

from envbuild.plan.model import Finding, Level
from envbuild.profile.conda import conda_name
from envbuild.profile.model import Profile

_SECOND_COPIES = {
    "torch": re.compile(r"pytorch(-cpu|-gpu|-cuda)?|(lib)?torch|torchvision|torchaudio|triton"),
    "cuDNN": re.compile(r"(lib)?cudnn(-.+)?"),
    "CUDA": re.compile(
        r"cuda|cudatoolkit(-dev)?|cuda-(?!version$).+|nccl"
        r"|lib(cublas|cufft|cufile|curand|cusolver|cusparse|npp|nvjitlink|nvjpeg)(-dev|-static)?"
    ),
}


def second_copy_of(name: str) -> str:
    """What the image has already, if this conda package is another copy of it. Else ""."""
    return next((thing for thing, pattern in _SECOND_COPIES.items() if pattern.fullmatch(name)), "")


def conda_findings(profile: Profile) -> Iterator[Finding]:
    for entry in profile.conda:
        if thing := second_copy_of(conda_name(entry)):
            message = f"`{entry}` would be a second {thing}, beside the one that `torch` and `cuda` choose"
            fix = "remove it from `conda`"
            if thing == "CUDA":
                fix += "; for nvcc and the toolkit, set `flavor: devel`"
            yield Finding(Level.ERROR, "second-copy", message, fix, profile.place("conda"))
