"""What a profile resolves to, and what is wrong with it."""

from dataclasses import dataclass

from envbuild.catalog import Build
from envbuild.catalog.gpus import Gpu
from envbuild.common.versions import major_minor, numbers
from envbuild.profile.model import Profile

ALWAYS_INSTALLED = ("numpy", "pip", "setuptools")


@dataclass(frozen=True)
class Finding:
    """An error with no `fix` is one that another build would cure; the advice module finds that build."""

    level: str
    code: str
    message: str
    fix: str = ""
    place: str = ""


@dataclass(frozen=True)
class Plan:
    profile: Profile
    build: Build
    base: str
    devel_base: str
    base_cuda: str
    glibc: str
    targets: tuple[Gpu, ...]

    @property
    def python(self) -> str:
        return major_minor(self.profile.python)

    @property
    def compiler(self) -> bool:
        return numbers(self.build.torch) >= (2,) if self.profile.compiler is None else self.profile.compiler


def undeclared_constraints(torch: str) -> list[str]:
    """Limits that torch needs and its metadata does not state."""
    release = numbers(torch)
    limits = ["numpy<2"] if release < (2, 3) else []
    if release < (2, 2):
        limits.append("setuptools<70")  # torch.utils.cpp_extension imports pkg_resources.packaging
    return limits
