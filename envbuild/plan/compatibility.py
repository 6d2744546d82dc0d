"""Whether a build runs on its Python, its base, and the target GPUs and driver."""

from collections.abc import Iterator

from envbuild.catalog import COMPANIONS, Build, Catalog
from envbuild.catalog.gpus import Gpu
from envbuild.common.versions import numbers
from envbuild.plan.model import Finding, Level, Plan, Support, TargetVerdict
from envbuild.plan.platforms import platform_findings, why_not_there
from envbuild.plan.resolve import resolve
from envbuild.probe.architectures import kernels_for
from envbuild.profile.model import Profile

OLDEST_PYTHON = (3, 7)
# Cards that run an older card's kernels, and the first CUDA whose NVRTC knows them.
_FIRST_NVRTC = {"10.3": "12.9", "12.1": "12.9", "10.7": "13.4"}
# One card of each generation that is in wide use, with its compute capability.
CURRENT_GPUS = {"A100": "8.0", "RTX 4090": "8.9", "H100": "9.0", "B200": "10.0", "RTX 5090": "12.0"}


def judge(profile: Profile, catalog: Catalog) -> tuple[Plan, list[Finding]]:
    """Resolve a profile, and return its plan with all the findings that depend on which build is chosen."""
    plan, findings = resolve(profile, catalog)
    return plan, [*findings, *_compatibility_findings(plan, catalog)]


def _compatibility_findings(plan: Plan, catalog: Catalog) -> Iterator[Finding]:
    yield from _python_findings(plan)
    yield from glibc_findings(plan, plan.glibc)
    yield from platform_findings(plan, catalog)
    yield from _gpu_findings(plan, catalog)
    yield from _old_build_findings(plan)
    yield from _driver_findings(plan, catalog)


def _python_findings(plan: Plan) -> Iterator[Finding]:
    build, place = plan.build, plan.profile.place("python")
    if not OLDEST_PYTHON <= numbers(plan.python) < (4,):
        message = f"Python {plan.python} will not do: envbuild needs 3.7 or a later Python 3 in the image"
        yield Finding(Level.ERROR, "python", message, place=place)
    elif build.pythons and plan.python not in build.pythons:
        message = (
            f"the catalog has torch {build} for Python {', '.join(build.pythons)}; "
            f"`envbuild lock` asks the index for a wheel for {plan.python}"
        )
        yield Finding(Level.WARNING, "unknown-python", message, place=place)
    for name in sorted({requirement.name for requirement in plan.profile.packages} & set(COMPANIONS)):
        # torchvision's metadata rules out this one patch release of Python.
        excluded = name == "torchvision" and plan.profile.python == "3.14.1" and numbers(build.torchvision) >= (0, 26)
        if excluded or plan.python in build.companions_lack:
            message = f"{name} {build.version_of(name)} has no wheel for Python {plan.profile.python}"
            yield Finding(Level.ERROR, "companion-python", message, place=place)


def glibc_findings(plan: Plan, glibc: str) -> Iterator[Finding]:
    """What goes wrong when this build meets a base with this glibc."""
    build, place = plan.build, plan.profile.place("base" if plan.profile.base else "os")
    if not glibc:
        return
    if build.glibc and numbers(glibc) < numbers(build.glibc):
        message = f"torch {build} needs glibc {build.glibc}; {plan.base} has {glibc}"
        yield Finding(Level.ERROR, "glibc", message, place=place)
    if numbers(glibc) >= (2, 41) and numbers(build.torch) < (2, 2, 2):
        message = f"glibc {glibc} refuses the executable stack that old torch wheels ask for; the import may fail"
        yield Finding(Level.WARNING, "executable-stack", message, "use a base no newer than Ubuntu 24.04", place)


def _is_older(driver: str, needed: str) -> bool:
    """Whether a driver is known to be older than needed. One given as a branch, 535, is compared as a branch."""
    if not driver or not needed:
        return False
    given = numbers(driver)
    return given < numbers(needed)[: len(given)]


def _driver_in_use(plan: Plan) -> str:
    """The target's driver, unless the base's forward-compatibility libraries take its place."""
    return "" if plan.profile.cuda_compat else plan.profile.driver


def _kernel_verdict(plan: Plan, gpu: Gpu, catalog: Catalog) -> TargetVerdict:
    """Whether the build has kernels for this GPU, and a cuDNN that supports it."""
    build = plan.build

    def verdict(support: Support, reason: str) -> TargetVerdict:
        return TargetVerdict(gpu.name, gpu.capability, support, reason)

    if reason := why_not_there(plan, gpu, catalog):
        return verdict(Support.FAILS, reason)
    if numbers(build.cudnn) >= (9, 11) and numbers(gpu.capability) < (7, 5):
        return verdict(Support.FAILS, f"its cuDNN {build.cudnn} needs capability 7.5")
    if not build.architectures:
        return verdict(Support.UNKNOWN, "the catalog does not list this build's architectures")
    kernels = kernels_for(build.architectures, gpu.capability, build.cuda)
    if kernels is None:
        return verdict(Support.FAILS, f"its kernels are for {' '.join(build.architectures)}")
    if not kernels.compiled_by_driver:
        return verdict(Support.RUNS, f"kernels for {kernels.architecture}")
    needs = catalog.driver_for(build.cuda)
    if _is_older(_driver_in_use(plan), needs.full):
        return verdict(Support.FAILS, f"it has only PTX for this GPU, which needs driver {needs.full}")
    return verdict(Support.PTX, f"the driver compiles PTX for {kernels.architecture} at first use")


def target_verdicts(plan: Plan, catalog: Catalog) -> list[TargetVerdict]:
    """For each target GPU, whether the build runs on it with the target driver."""
    needs = catalog.driver_for(plan.build.cuda)
    if _is_older(_driver_in_use(plan), needs.oldest):
        reason = f"needs driver {needs.oldest}"
        return [TargetVerdict(gpu.name, gpu.capability, Support.FAILS, reason) for gpu in plan.targets]
    return [_kernel_verdict(plan, gpu, catalog) for gpu in plan.targets]


def _gpu_findings(plan: Plan, catalog: Catalog) -> Iterator[Finding]:
    place = plan.profile.place("targets")
    for gpu in plan.targets:
        if why_not_there(plan, gpu, catalog):  # that has a finding of its own
            continue
        found = _kernel_verdict(plan, gpu, catalog)
        subject = f"{gpu.name} (capability {gpu.capability})"
        if found.verdict == Support.FAILS:
            message = f"{plan.build} cannot run on {subject}: {found.reason}"
            yield Finding(Level.ERROR, "no-kernels", message, place=place)
        elif found.verdict == Support.PTX:
            message = f"{plan.build} has no compiled kernels for {subject}: {found.reason}"
            yield Finding(Level.WARNING, "ptx-only", message, "expect a slow start, and validate on that GPU", place)
        elif found.verdict == Support.UNKNOWN and plan.build.known:
            message = f"whether {plan.build} runs on {subject} is unknown: {found.reason}"
            yield Finding(
                Level.WARNING, "unknown-architectures", message, "`envbuild build` reads the real wheel", place
            )
        if found.verdict != Support.FAILS and (fix := _fix_for_nvrtc(plan, gpu)):
            message = (
                f"the NVRTC of CUDA {plan.build.cuda} does not know {subject}, so what this torch compiles "
                "at run time (TorchScript's fused kernels, operators such as `prod`) may fail there"
            )
            yield Finding(Level.WARNING, "nvrtc", message, fix, place)


def current_gpus_of(build: Build) -> list[str]:
    """Those of today's GPUs that the build has kernels for."""
    return [
        name for name, capability in CURRENT_GPUS.items() if kernels_for(build.architectures, capability, build.cuda)
    ]


def _old_build_findings(plan: Plan) -> Iterator[Finding]:
    """A profile that names no target is taken to be for today's GPUs."""
    profile, build = plan.profile, plan.build
    if not profile.gpus and not profile.driver and build.architectures and not current_gpus_of(build):
        message = f"{build} cannot run on an A100 or any later GPU: its kernels are for {' '.join(build.architectures)}"
        yield Finding(Level.WARNING, "old-gpus-only", message, place=profile.place("cuda"))


def _fix_for_nvrtc(plan: Plan, gpu: Gpu) -> str:
    """The fix, if torch may ask NVRTC for an architecture that it does not know (pytorch/pytorch#87595)."""
    first = _FIRST_NVRTC.get(gpu.capability, "")
    if plan.build.cuda and numbers(plan.build.cuda) < numbers(first):
        return f"use CUDA {max(first, '13.0', key=numbers)} or later"
    is_old = numbers(plan.build.torch) < (2,) and (11, 1) <= numbers(plan.build.cuda) <= (11, 7)
    return "use torch 2.0 or later, with CUDA 11.8 or later" if is_old and numbers(gpu.capability) >= (8, 9) else ""


def _driver_findings(plan: Plan, catalog: Catalog) -> Iterator[Finding]:
    driver, place = plan.profile.driver, plan.profile.place("targets")
    if not driver:
        return
    cuda = plan.build.cuda
    needs = catalog.driver_for(cuda)
    if plan.profile.cuda_compat:
        yield from _compat_findings(plan, catalog)
    elif not needs.oldest:
        message = f"which driver CUDA {cuda} needs is unknown"
        yield Finding(Level.WARNING, "unknown-driver", message, "validate on a host with that driver", place)
    elif _is_older(driver, needs.oldest):
        message = f"CUDA {cuda} needs driver {needs.oldest}; the target has {driver}"
        yield Finding(Level.ERROR, "driver-too-old", message, place=place)


def _compat_findings(plan: Plan, catalog: Catalog) -> Iterator[Finding]:
    """With `cuda_compat`, the base's own demand on the driver stays."""
    driver, place = plan.profile.driver, plan.profile.place("targets")
    cuda = plan.base_cuda or plan.build.cuda
    full = catalog.driver_for(cuda).full
    if not full:
        message = f"which driver the base of CUDA {cuda} demands is unknown"
        yield Finding(Level.WARNING, "unknown-driver", message, "validate on a host with that driver", place)
    elif _is_older(driver, full):
        message = (
            f"driver {driver} is below the {full} of CUDA {cuda}, so with `cuda_compat` the image starts only on "
            "data-centre GPUs, and on the driver branches that the base's NVIDIA_REQUIRE_CUDA lists"
        )
        fix = "validate on a host with that driver; for other GPUs, remove `cuda_compat`"
        yield Finding(Level.WARNING, "driver-minor", message, fix, place)
