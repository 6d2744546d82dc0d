"""Whether a build runs on its Python, its base, and the target GPUs and driver."""

from collections.abc import Iterator
from dataclasses import dataclass

from envbuild.catalog import COMPANIONS, Catalog
from envbuild.catalog.gpus import Gpu
from envbuild.common.versions import numbers
from envbuild.plan.model import Finding, Plan
from envbuild.probe.architectures import kernels_for

OLDEST_PYTHON = (3, 7)
_ARM_ONLY = ("GH200", "GB200", "GB300", "GB10", "Jetson")


@dataclass(frozen=True)
class TargetVerdict:
    """The verdict is one of: runs, ptx, unknown, fails."""

    gpu: str
    capability: str
    verdict: str
    reason: str


def compatibility_findings(plan: Plan, catalog: Catalog) -> Iterator[Finding]:
    yield from _python(plan)
    yield from glibc_findings(plan, plan.glibc)
    yield from _gpus(plan, catalog)
    yield from _driver(plan, catalog)


def _python(plan: Plan) -> Iterator[Finding]:
    build, place = plan.build, plan.profile.place("python")
    if numbers(plan.python) < OLDEST_PYTHON:
        yield Finding(
            "error", "python", f"Python {plan.python} is too old: envbuild needs 3.7 in the image", place=place
        )
    elif build.pythons and plan.python not in build.pythons:
        message = f"torch {build} has no wheel for Python {plan.python}; it has {', '.join(build.pythons)}"
        yield Finding("error", "python", message, place=place)
    for name in sorted({requirement.name for requirement in plan.profile.packages} & set(COMPANIONS)):
        excluded = name == "torchvision" and plan.profile.python == "3.14.1" and numbers(build.torchvision) >= (0, 26)
        if excluded or plan.python in build.companions_lack:
            message = f"{name} {build.version_of(name)} has no wheel for Python {plan.profile.python}"
            yield Finding("error", "companion-python", message, place=place)


def glibc_findings(plan: Plan, glibc: str) -> Iterator[Finding]:
    build, place = plan.build, plan.profile.place("base" if plan.profile.base else "os")
    if not glibc:
        return
    if build.glibc and numbers(glibc) < numbers(build.glibc):
        yield Finding(
            "error", "glibc", f"torch {build} needs glibc {build.glibc}; {plan.base} has {glibc}", place=place
        )
    if numbers(glibc) >= (2, 41) and numbers(build.torch) < (2, 2, 2):
        message = f"glibc {glibc} refuses the executable stack that old torch wheels ask for; the import may fail"
        yield Finding("warning", "executable-stack", message, "use a base no newer than Ubuntu 24.04", place)


def _older(driver: str, needed: str) -> bool:
    """A driver given as a branch, 535, is compared as a branch."""
    return bool(driver and needed) and numbers(driver) < numbers(needed)[: len(numbers(driver))]


def _kernel_verdict(plan: Plan, gpu: Gpu, catalog: Catalog) -> TargetVerdict:
    build = plan.build

    def verdict(word: str, reason: str) -> TargetVerdict:
        return TargetVerdict(gpu.name, gpu.capability, word, reason)

    if numbers(build.cudnn) >= (9, 11) and numbers(gpu.capability) < (7, 5):
        return verdict("fails", f"its cuDNN {build.cudnn} needs capability 7.5")
    if not build.architectures:
        return verdict("unknown", "the catalog does not list this build's architectures")
    kernels = kernels_for(build.architectures, gpu.capability, build.cuda)
    if kernels is None:
        return verdict("fails", f"its kernels are for {' '.join(build.architectures)}")
    if not kernels.compiled_by_driver:
        return verdict("runs", f"kernels for {kernels.architecture}")
    needs = catalog.drivers.get(build.cuda)
    if needs and _older(plan.profile.driver, needs.full):
        return verdict("fails", f"it has only PTX for this GPU, which needs driver {needs.full}")
    return verdict("ptx", f"the driver compiles PTX for {kernels.architecture} at first use")


def target_verdicts(plan: Plan, catalog: Catalog) -> list[TargetVerdict]:
    needs = catalog.drivers.get(plan.build.cuda)
    if needs and _older(plan.profile.driver, needs.minimum or needs.full):
        reason = f"needs driver {needs.minimum or needs.full}"
        return [TargetVerdict(gpu.name, gpu.capability, "fails", reason) for gpu in plan.targets]
    return [_kernel_verdict(plan, gpu, catalog) for gpu in plan.targets]


def _gpus(plan: Plan, catalog: Catalog) -> Iterator[Finding]:
    place = plan.profile.place("targets")
    for gpu in plan.targets:
        found = _kernel_verdict(plan, gpu, catalog)
        subject = f"{gpu.name} (capability {gpu.capability})"
        if found.verdict == "fails":
            yield Finding("error", "no-kernels", f"{plan.build} cannot run on {subject}: {found.reason}", place=place)
        elif found.verdict == "ptx":
            message = f"{plan.build} has no compiled kernels for {subject}: {found.reason}"
            yield Finding("warning", "ptx-only", message, "expect a slow start, and validate on that GPU", place)
        elif found.verdict == "unknown" and plan.build.known:
            message = f"whether {plan.build} runs on {subject} is unknown: {found.reason}"
            yield Finding("warning", "unknown-architectures", message, "`envbuild build` reads the real wheel", place)
        if found.verdict != "fails" and _outgrows_nvrtc(plan, gpu):
            message = (
                f"the NVRTC of CUDA {plan.build.cuda} does not know {subject}, so what this torch compiles "
                "at run time (TorchScript's fused kernels, operators such as `prod`) may fail there"
            )
            yield Finding("warning", "nvrtc", message, "use torch 2.0 or later, with CUDA 11.8 or later", place)
        if gpu.name.startswith(_ARM_ONLY):
            message = f"{gpu.name} comes only in Arm machines, and envbuild builds linux/amd64 images"
            yield Finding("warning", "arm-only", message, "remove this target", place)


def _outgrows_nvrtc(plan: Plan, gpu: Gpu) -> bool:
    """torch before 2.0 may ask NVRTC for the card's own architecture (pytorch/pytorch#87595)."""
    is_old = numbers(plan.build.torch) < (2,) and (11, 1) <= numbers(plan.build.cuda) <= (11, 7)
    return is_old and numbers(gpu.capability) >= (8, 9)


def _driver(plan: Plan, catalog: Catalog) -> Iterator[Finding]:
    driver, cuda, place = plan.profile.driver, plan.build.cuda, plan.profile.place("targets")
    if not driver:
        return
    needs, base_needs = catalog.drivers.get(cuda), catalog.drivers.get(plan.base_cuda or cuda)
    if needs and _older(driver, needs.minimum or needs.full):
        message = f"CUDA {cuda} needs driver {needs.minimum or needs.full}; the target has {driver}"
        yield Finding("error", "driver-too-old", message, place=place)
    elif not base_needs or not base_needs.full:
        message = f"which driver CUDA {cuda} needs for all its features is unknown"
        yield Finding("warning", "unknown-driver", message, "validate on a host with that driver", place)
    elif _older(driver, base_needs.full):
        message = (
            f"driver {driver} is below the {base_needs.full} of CUDA {plan.base_cuda or cuda}: the wheel would run, "
            "but the base's NVIDIA_REQUIRE_CUDA may refuse to start"
        )
        fix = f"upgrade to {base_needs.full}, or choose an older CUDA (`envbuild list --driver {driver}`)"
        yield Finding("warning", "driver-minor", message, fix, place)
