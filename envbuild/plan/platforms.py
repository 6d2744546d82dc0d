"""Which platform a profile is for, and whether its targets sit in machines of that platform."""

from collections.abc import Iterator

from envbuild.catalog import Catalog
from envbuild.catalog.gpus import Gpu, find_gpu, is_capability
from envbuild.common.platform import LINUX_AMD64, LINUX_ARM64, Platform, platform_named
from envbuild.plan.model import Finding, Level, Plan
from envbuild.profile.model import Profile

MATRIX = f"`matrix: {{platform: [{LINUX_AMD64}, {LINUX_ARM64}]}}`"
# The compute capabilities of the Jetson modules before Thor.
_TEGRA = ("3.2", "5.3", "6.2", "7.2", "8.7")
_NOT_SBSA = "it is a Tegra module, which needs JetPack's own CUDA, driver and torch"


def platform_of(profile: Profile, catalog: Catalog) -> Platform:
    """The one that it names; else the one that its targets need; else amd64."""
    if profile.platform:
        return platform_named(profile.platform)
    return LINUX_ARM64 if any(_is_arm_only(typed, catalog) for typed in profile.gpus) else LINUX_AMD64


def wanted_platform(profile: Profile, catalog: Catalog) -> Platform | None:
    """The same, but None if the profile leaves it to its parent."""
    platform = platform_of(profile, catalog)
    return None if profile.parent and not profile.platform and platform == LINUX_AMD64 else platform


def own_gpus(profile: Profile, catalog: Catalog) -> tuple[str, ...]:
    """The targets of this one image. A matrix over `platform` gives the Arm machines' cards to arm64 alone."""
    arm_only = [typed for typed in profile.gpus if _is_arm_only(typed, catalog)]
    if not profile.family or not arm_only:
        return profile.gpus
    if platform_of(profile, catalog) == LINUX_ARM64:
        return tuple(typed for typed in profile.gpus if typed in arm_only or is_capability(typed))
    return tuple(typed for typed in profile.gpus if typed not in arm_only)


def _is_arm_only(typed: str, catalog: Catalog) -> bool:
    found = find_gpu(typed, catalog)
    return isinstance(found, Gpu) and found.name in catalog.arm_only and found.capability not in _TEGRA


def why_not_there(plan: Plan, gpu: Gpu, catalog: Catalog) -> str:
    """Why the image would not even start on this target's machine, or ""."""
    if gpu.capability in _TEGRA:
        return _NOT_SBSA
    if gpu.name in catalog.arm_only:
        return "" if plan.platform == LINUX_ARM64 else f"it comes only in Arm machines, and this is {plan.platform}"
    if plan.platform == LINUX_ARM64 and not plan.profile.platform and not is_capability(gpu.name):
        return f"it is taken to be in an x86-64 machine, and this is {plan.platform}"
    return ""


def platform_findings(plan: Plan, catalog: Catalog) -> Iterator[Finding]:
    profile, place = plan.profile, plan.profile.place("targets")
    misplaced = []
    for gpu in plan.targets:
        if gpu.capability in _TEGRA:
            fix = "remove this target, and start from NVIDIA's JetPack images for it"
            yield Finding(Level.ERROR, "tegra", f"envbuild cannot build for {gpu.name}: {_NOT_SBSA}", fix, place)
        elif why_not_there(plan, gpu, catalog):
            misplaced.append(gpu.name)
    if not misplaced:
        return
    arm_only = [gpu.name for gpu in plan.targets if _is_arm_only(gpu.name, catalog)]
    others = [gpu.name for gpu in plan.targets if gpu.name not in catalog.arm_only and not is_capability(gpu.name)]
    needs_arm = f"{', '.join(arm_only)} comes only in Arm machines"
    if profile.parent:
        message = f"{needs_arm}, and {profile.parent} is locked as {plan.platform}"
        fix = f"name a {LINUX_ARM64} image under `from`, and set `platform: {LINUX_ARM64}`"
        yield Finding(Level.ERROR, "wrong-platform", message, fix, place)
    elif others:
        message = f"{needs_arm}, and {', '.join(others)} as a rule in x86-64 ones; no image starts on both"
        fix = f"build one for each with {MATRIX}. If all your machines are Arm, set `platform: {LINUX_ARM64}`"
        yield Finding(Level.ERROR, "two-platforms", message, fix, place)
    else:
        message = f"{needs_arm}, where a {plan.platform} image does not start"
        yield Finding(
            Level.ERROR, "wrong-platform", message, f"set `platform: {LINUX_ARM64}`", profile.place("platform")
        )
