"""Requirements that contradict a torch build: on torch itself, on its companions, and on numpy."""

from dataclasses import dataclass

from envbuild.catalog import TORCH_FAMILY, Build
from envbuild.common.versions import numbers
from envbuild.plan.model import undeclared_constraints
from envbuild.profile.model import Profile
from envbuild.project.requirements.model import Requirement

# From these releases on, one version of the companion serves every later torch.
_INDEPENDENT_FROM = {"torchvision": "0.29.1", "torchaudio": "2.11.0"}


@dataclass(frozen=True)
class Conflict:
    """A requirement that rules a build out, and the text of one that would not."""

    requirement: Requirement
    replacement: str


def conflicting_pins(profile: Profile, build: Build) -> list[Conflict]:
    """The profile's packages, constraints and overrides that cannot be installed beside this build."""
    conflicts = []
    for requirement in (*profile.packages, *profile.constraints, *profile.overrides):
        name = requirement.name
        if not requirement.specifier or requirement.marker:  # markers are left to the resolver
            continue
        if name in TORCH_FAMILY and not _fits_build(requirement, build):
            conflicts.append(Conflict(requirement, f"{name}=={build.version_of(name)}"))
        elif name == "numpy" and "numpy<2" in undeclared_constraints(build.torch) and not _admits_numpy_1(requirement):
            conflicts.append(Conflict(requirement, "numpy<2"))
    return conflicts


def _fits_build(requirement: Requirement, build: Build) -> bool:
    """Whether a requirement on torch or a companion allows a version that goes with the build."""
    version = build.version_of(requirement.name)
    if not version:  # the catalog does not know
        return True
    if requirement.admits(f"{version}+{build.variant}"):
        return True
    if version.count(".") == 1 and requirement.admits(f"{version}.0"):
        return True
    independent_from = _INDEPENDENT_FROM.get(requirement.name)
    if independent_from is None or "+" in requirement.specifier:
        return False
    return all(numbers(release) >= numbers(independent_from) for release in (version, *requirement.named_releases))


def _admits_numpy_1(requirement: Requirement) -> bool:
    """Whether some numpy 1.x is allowed, judged by the first, the last, and those at the specifier's own bounds."""
    samples = ["1.0", "1.26.4"]
    for release in requirement.named_releases:
        samples += [release, f"{release}.1"]
    return any(requirement.admits(sample) for sample in samples if numbers(sample) < (2,))
