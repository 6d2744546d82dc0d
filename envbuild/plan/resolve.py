"""Look a profile up in the catalog: the torch build, the base image and the target GPUs."""

import re
from dataclasses import replace

from envbuild.catalog import Base, Build, Catalog
from envbuild.catalog.gpus import Gpu, find_gpu
from envbuild.common.platform import LINUX_AMD64
from envbuild.common.versions import major_minor, numbers, variant_of_cuda
from envbuild.plan.model import Finding, Level, Plan
from envbuild.plan.platforms import own_gpus, platform_of
from envbuild.profile.model import Profile


def resolve(profile: Profile, catalog: Catalog) -> tuple[Plan, list[Finding]]:
    """The plan for a profile, and findings on what the catalog lacks. There is a plan even if some are errors."""
    findings: list[Finding] = []
    if profile.family:
        profile = replace(profile, gpus=own_gpus(profile, catalog))
    build = _build(profile, catalog, findings)
    targets = _targets(profile, catalog, findings)
    base, base_cuda, system = profile.base or profile.parent, "", _os_of(profile)
    if not base and (row := _base_row(profile, catalog, findings)):
        base, base_cuda, system = row.tag(profile.flavor) or "", major_minor(row.cuda), row.os
    devel_base = profile.devel_base
    if profile.extensions and not devel_base:
        devel_base = _devel_base(profile, system, catalog, findings)
    plan = Plan(
        profile=profile,
        build=build,
        base=base,
        devel_base=devel_base,
        base_cuda=base_cuda,
        glibc=catalog.glibc.get(system, ""),
        targets=targets,
    )
    return plan, findings


def _os_of(profile: Profile) -> str:
    """The system that the profile names, in `os` or in the name of its `base`. Empty if it names none."""
    named = re.search(r"ubuntu:?(\d\d\.\d\d)", profile.base)
    return profile.os or (f"ubuntu{named[1]}" if named else "")


def _build(profile: Profile, catalog: Catalog, findings: list[Finding]) -> Build:
    """The newest build that fits `torch` and `cuda`. If the catalog has none, one that is marked as not known."""
    cuda = major_minor(profile.cuda)
    platform = platform_of(profile, catalog)
    known = catalog.builds_for(platform)
    builds = [build for build in known if profile.torch in (build.torch, build.torch.rpartition(".")[0])]
    if matching := [build for build in builds if build.cuda == cuda]:
        return matching[-1]
    torch = builds[-1].torch if builds else profile.torch
    unknown = Build(torch, variant_of_cuda(cuda), cuda, known=False, platform=str(platform))
    newest = known[-1]
    on_platform = "" if platform == LINUX_AMD64 else f" on {platform}"
    # The newest series may still gain patch releases, and CUDA variants that nobody has listed yet.
    if numbers(profile.torch)[:2] >= numbers(newest.torch)[:2]:
        message = f"{unknown} is not in the catalog, so its Pythons, cuDNN and GPU architectures are unknown"
        fix = "`envbuild lock` looks for it on the torch index, and validation reads the facts from the wheel"
        findings.append(Finding(Level.WARNING, "unknown-build", message, fix, profile.place("torch")))
    elif builds:
        offered = ", ".join(dict.fromkeys(build.cuda for build in builds))
        message = f"no build of torch {profile.torch} for CUDA {cuda} is known{on_platform}; it has CUDA {offered}"
        findings.append(Finding(Level.ERROR, "no-such-build", message, place=profile.place("cuda")))
    elif on_platform:
        message = f"torch {profile.torch} has no known CUDA build{on_platform}; those start with {known[0].torch}"
        findings.append(Finding(Level.ERROR, "no-such-torch", message, place=profile.place("torch")))
    else:
        message = f"torch {profile.torch} is not a known release (the catalog has {known[0].torch} and later)"
        findings.append(Finding(Level.ERROR, "no-such-torch", message, place=profile.place("torch")))
    return unknown


def _targets(profile: Profile, catalog: Catalog, findings: list[Finding]) -> tuple[Gpu, ...]:
    gpus = []
    for typed in profile.gpus:
        found = find_gpu(typed, catalog)
        if isinstance(found, Gpu):
            gpus.append(found)
            continue
        fix = "write its compute capability, such as sm_86 (`nvidia-smi --query-gpu=compute_cap --format=csv`)"
        if found.suggestions:
            fix = f"did you mean {' or '.join(found.suggestions)}? Otherwise {fix}"
        if found.ambiguous:
            code, problem = "ambiguous-gpu", "names several GPUs"
        else:
            code, problem = "unknown-gpu", "is no known GPU"
        findings.append(Finding(Level.ERROR, code, f"the target `{typed}` {problem}", fix, profile.place("targets")))
    return tuple(dict.fromkeys(gpus))


def _base_row(profile: Profile, catalog: Catalog, findings: list[Finding]) -> Base | None:
    """The newest nvidia/cuda images that fit the profile. Those that are known to exist come first."""
    cuda = major_minor(profile.cuda)
    surviving = [row for row in catalog.bases if row.status != "deleted"]
    oldest_cuda = major_minor(surviving[0].cuda) if surviving else cuda
    # If NVIDIA has deleted every image of this CUDA, the oldest that is left stands in.
    is_substitute = numbers(cuda) < numbers(oldest_cuda)
    base_cuda = oldest_cuda if is_substitute else cuda
    series = [row for row in surviving if major_minor(row.cuda) == base_cuda and row.tag(profile.flavor)]
    fitting = [row for row in series if profile.os in ("", row.os)]
    names_patch_release = profile.cuda != cuda
    if names_patch_release and not is_substitute:
        fitting = [row for row in fitting if row.cuda == profile.cuda]
    if not fitting:
        findings.append(_no_base(profile, series))
        return None
    row = max(fitting, key=lambda row: (row.status == "listed", numbers(row.cuda), numbers(row.os)))
    fix = "set `base` to build on another image"
    if is_substitute:
        message = (
            f"NVIDIA has deleted every CUDA {cuda} image, so the base is {row.tag(profile.flavor)}; "
            f"the wheel brings its own CUDA {cuda}"
        )
        findings.append(Finding(Level.WARNING, "base-substituted", message, fix, profile.place("cuda")))
    elif row.status != "listed":
        message = f"{row.tag(profile.flavor)} has not been confirmed to exist"
        findings.append(Finding(Level.WARNING, "base-unconfirmed", message, fix, profile.place("cuda")))
    return row


def _no_base(profile: Profile, series: list[Base]) -> Finding:
    """The error for a profile that no base fits. It names a few images of the same CUDA series."""
    wanted = f"CUDA {profile.cuda}, flavor {profile.flavor}"
    if profile.os:
        wanted += f", {profile.os}"
    offered = sorted({tag for row in series if (tag := row.tag(profile.flavor))})[-4:]
    hint = f"there are {', '.join(offered)}" if offered else "`base` can name any image"
    message = f"no surviving nvidia/cuda image is known for {wanted} ({hint})"
    return Finding(Level.ERROR, "no-base", message, place=profile.place("os" if profile.os else "cuda"))


def _devel_base(profile: Profile, system: str, catalog: Catalog, findings: list[Finding]) -> str:
    """The image with nvcc in which extensions are compiled.

    It has the final image's system, so that what it compiles links there. An unknown system gets the oldest.
    """
    rows = [
        row
        for row in catalog.bases
        if row.status != "deleted" and profile.cuda in (row.cuda, major_minor(row.cuda)) and system in ("", row.os)
    ]
    # The newest CUDA first, and within it the oldest system.
    rows.sort(key=lambda row: numbers(row.os))
    rows.sort(key=lambda row: numbers(row.cuda), reverse=True)
    for row in rows:
        if tag := row.tag("devel") or row.tag("cudnn-devel"):
            return tag
    message = f"`extensions` need nvcc {profile.cuda}, and no such nvidia/cuda devel image is known (see `devel_base`)"
    findings.append(Finding(Level.ERROR, "no-devel-base", message, place=profile.place("extensions")))
    return ""
