"""Look a profile up in the catalog: the torch build, the base image and the target GPUs."""

import re

from envbuild.catalog import Base, Build, Catalog
from envbuild.catalog.gpus import Gpu, find_gpu
from envbuild.common.versions import major_minor, numbers, variant_of_cuda
from envbuild.plan.model import Finding, Plan
from envbuild.profile.model import Profile


def resolve(profile: Profile, catalog: Catalog) -> tuple[Plan, list[Finding]]:
    findings: list[Finding] = []
    build = _build(profile, catalog, findings)
    targets = _targets(profile, catalog, findings)
    base, devel, row = profile.base, profile.devel_base, None
    if not base:
        row = _base_row(profile, catalog, findings)
        base = (row.tag(profile.flavor) or "") if row else ""
    if profile.extensions and not devel:
        devel = _devel_base(profile, row.os if row else _os_of(profile), catalog, findings)
    glibc = catalog.glibc.get(row.os if row else _os_of(profile), "")
    return Plan(profile, build, base, devel, major_minor(row.cuda) if row else "", glibc, targets), findings


def _os_of(profile: Profile) -> str:
    named = re.search(r"ubuntu:?(\d\d\.\d\d)", profile.base)
    return profile.os or (f"ubuntu{named[1]}" if named else "")


def _build(profile: Profile, catalog: Catalog, findings: list[Finding]) -> Build:
    cuda = major_minor(profile.cuda)
    releases = [release for release in catalog.by_release if profile.torch in (release, major_minor(release))]
    builds = [build for release in releases for build in catalog.by_release[release]]
    if matching := [build for build in builds if build.cuda == cuda]:
        return matching[-1]
    unknown = Build(releases[-1] if releases else profile.torch, variant_of_cuda(cuda), cuda, known=False)
    newest = catalog.builds[-1]
    # The newest series may still gain patch releases, and CUDA variants that nobody has listed yet.
    if numbers(profile.torch)[:2] >= numbers(newest.torch)[:2]:
        message = f"{unknown} is not in the catalog, so its Pythons, cuDNN and GPU architectures are unknown"
        fix = "`envbuild lock` looks for it on the torch index, and validation reads the facts from the wheel"
        findings.append(Finding("warning", "unknown-build", message, fix, profile.place("torch")))
    elif builds:
        offered = ", ".join(dict.fromkeys(build.cuda for build in builds))
        message = f"no build of torch {profile.torch} for CUDA {cuda} is known; it has CUDA {offered}"
        findings.append(Finding("error", "no-such-build", message, place=profile.place("cuda")))
    else:
        message = f"torch {profile.torch} is not a known release (the catalog has {catalog.builds[0].torch} and later)"
        findings.append(Finding("error", "no-such-torch", message, place=profile.place("torch")))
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
        code, problem = (
            ("ambiguous-gpu", "names several GPUs") if found.ambiguous else ("unknown-gpu", "is no known GPU")
        )
        findings.append(Finding("error", code, f"the target `{typed}` {problem}", fix, profile.place("targets")))
    return tuple(dict.fromkeys(gpus))


def _base_row(profile: Profile, catalog: Catalog, findings: list[Finding]) -> Base | None:
    cuda = major_minor(profile.cuda)
    alive = [row for row in catalog.bases if row.status != "deleted"]
    oldest = major_minor(alive[0].cuda) if alive else cuda
    orphan = numbers(cuda) < numbers(oldest)
    series = [row for row in alive if major_minor(row.cuda) == (oldest if orphan else cuda)]
    fitting = [
        row
        for row in series
        if row.tag(profile.flavor) and profile.os in ("", row.os) and (orphan or profile.cuda in (cuda, row.cuda))
    ]
    if not fitting:
        wanted = f"CUDA {profile.cuda}, flavor {profile.flavor}" + (f", {profile.os}" if profile.os else "")
        offered = sorted({tag for row in series if (tag := row.tag(profile.flavor))})[-4:]
        message = f"no surviving nvidia/cuda image is known for {wanted}"
        message += f" (there are {', '.join(offered)})" if offered else " (`base` can name any image)"
        findings.append(Finding("error", "no-base", message, place=profile.place("os" if profile.os else "cuda")))
        return None
    row = max(fitting, key=lambda row: (row.status == "listed", numbers(row.cuda), numbers(row.os)))
    fix = "set `base` to build on another image"
    if orphan:
        message = (
            f"NVIDIA has deleted every CUDA {cuda} image, so the base is {row.tag(profile.flavor)}; "
            f"the wheel brings its own CUDA {cuda}"
        )
        findings.append(Finding("warning", "base-substituted", message, fix, profile.place("cuda")))
    elif row.status != "listed":
        message = f"{row.tag(profile.flavor)} has not been confirmed to exist"
        findings.append(Finding("warning", "base-unconfirmed", message, fix, profile.place("cuda")))
    return row


def _devel_base(profile: Profile, system: str, catalog: Catalog, findings: list[Finding]) -> str:
    """On the final image's system, so that what it compiles links there. An unknown system gets the oldest."""
    rows = [
        row
        for row in catalog.bases
        if row.status != "deleted" and profile.cuda in (row.cuda, major_minor(row.cuda)) and system in ("", row.os)
    ]
    for row in sorted(rows, key=lambda row: (numbers(row.cuda), [-part for part in numbers(row.os)]), reverse=True):
        if tag := row.tag("devel") or row.tag("cudnn-devel"):
            return tag
    message = f"`extensions` need nvcc {profile.cuda}, and no such nvidia/cuda devel image is known (see `devel_base`)"
    findings.append(Finding("error", "no-devel-base", message, place=profile.place("extensions")))
    return ""
