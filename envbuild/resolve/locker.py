"""Makes a lock, keeping what still fits of the one before."""

from collections.abc import Collection, Container
from dataclasses import dataclass, replace
from typing import Protocol

from packaging.version import Version

from envbuild.catalog import COMPANIONS, TORCH_FAMILY, Catalog
from envbuild.common.errors import InputError
from envbuild.common.platform import LINUX_AMD64, Platform
from envbuild.common.progress import Progress
from envbuild.lock.inputs import BASE_INPUTS, lock_inputs, stale_keys
from envbuild.lock.model import Lock, LockedBase, LockedParent, Package, hash_of_names
from envbuild.plan.advice import accepted_plan, assess
from envbuild.plan.compatibility import glibc_findings
from envbuild.plan.model import Level, Plan
from envbuild.plan.needs import need_findings, needs_of
from envbuild.profile.model import Profile
from envbuild.resolve.conda.interpreter import lock_conda, lock_cross_tools, lock_uv
from envbuild.resolve.conda.packages import with_conda_packages
from envbuild.resolve.freshness import rebuilt_files
from envbuild.resolve.packages import PackageResolver, Previous
from envbuild.resolve.system import rdma_of, wants_rdma
from envbuild.resolve.wheels.selection import WheelPlatform
from envbuild.sources.indexes import Sources


class LockBase(Protocol):
    def __call__(self, name: str, platform: Platform, glibc: str, /, *, custom: bool) -> LockedBase:
        """Pin a base image. `glibc` is empty if the catalog lacks it. `custom` says that the profile named it."""


@dataclass(frozen=True)
class _Python:
    version: str
    interpreter: tuple[Package, ...]
    installers: tuple[Package, ...]
    compiler: tuple[Package, ...]
    rdma: tuple[Package, ...]
    cross_tools: tuple[Package, ...]


def make_lock(
    profile: Profile,
    catalog: Catalog,
    sources: Sources,
    lock_base: LockBase,
    previous: Lock | None = None,
    upgrade: Collection[str] = (),
) -> Lock:
    """Lock a profile. What still fits of the `previous` lock stays, except for the names in `upgrade`.

    Those are names of packages, or "torch", "python", "compiler", "conda" or "base".
    """
    progress = sources.progress

    def previous_unless_changed(part: str, *inputs: str) -> Lock | None:
        """The previous lock, if this part of it is to stay and the inputs that decide it are the same."""
        if previous is None or part in upgrade or set(inputs) & set(stale_keys(previous, profile)):
            return None
        return previous

    same_torch = previous_unless_changed("torch", "torch", "cuda")
    same_base = previous_unless_changed("base", *BASE_INPUTS)
    same_python = previous_unless_changed("python", "python")

    # `torch: 2.4` stays on its patch release until it is upgraded.
    pinned = replace(profile, torch=same_torch.torch) if same_torch else profile
    assessment = assess(pinned, catalog, settled=("no-base",) if same_base else ())
    plan = accepted_plan(assessment, progress)
    plan = replace(plan, profile=replace(profile, gpus=plan.profile.gpus))

    base = _base(plan, lock_base, progress, same_base)
    devel_base = lock_devel_base(plan, base, lock_base, same_base)
    python = _python(plan, base, sources, same_python, upgrade, with_rdma=wants_rdma(profile, previous, upgrade))

    progress.step(f"resolving torch {plan.build} and the packages")
    platform = WheelPlatform(python.version, base.glibc, plan.platform.machine)
    staying = what_stays(previous, profile, platform, upgrade, same_torch=same_torch is not None)
    resolution = PackageResolver(plan, catalog, platform, sources, staying).resolve()

    torch = next(wheel for wheel in resolution.wheels if wheel.name == "torch")
    lock = Lock(
        inputs=lock_inputs(profile),
        torch=Version(torch.version).public,
        variant=plan.build.variant,
        cuda=plan.build.cuda,
        python=python.version,
        cudnn=plan.build.cudnn,
        architectures=plan.build.architectures,
        base=base,
        devel_base=devel_base,
        interpreter=python.interpreter,
        installers=python.installers,
        compiler=python.compiler,
        compiler_from_apt=needs_a_locked_compiler(plan) and not python.compiler,
        rdma=python.rdma,
        platform="" if plan.platform == LINUX_AMD64 else str(plan.platform),
        cross_tools=python.cross_tools,
        wheels=resolution.wheels,
        builds=resolution.builds,
        departures=resolution.departures,
        companions={name: plan.build.version_of(name) for name in COMPANIONS if plan.build.version_of(name)},
        gpus=named_gpus(plan, catalog.gpus),
    )
    return finished(with_conda_packages(lock, profile, sources, previous, upgrade), profile, catalog, progress)


def named_gpus(plan: Plan, known: Container[str]) -> dict[str, str]:
    """The capability of each target that goes by a known name. A later catalog may lack it."""
    return {gpu.name: gpu.capability for gpu in plan.targets if gpu.name in known}


def finished(lock: Lock, profile: Profile, catalog: Catalog, progress: Progress) -> Lock:
    """The lock, with what follows from its packages."""
    needs = needs_of({package.name: package.version for package in lock.packages}, catalog)
    for finding in need_findings(needs, profile):
        progress.warn(f"{finding.message}\n  fix: {finding.fix}")
    return replace(lock, names_hash=hash_of_names(lock.packages), needs=needs).ordered()


def _base(plan: Plan, lock_base: LockBase, progress: Progress, previous: Lock | None) -> LockedBase:
    if previous:
        base = previous.base
    else:
        progress.step(f"looking up {plan.base}")
        base = lock_base(plan.base, plan.platform, plan.glibc, custom=bool(plan.profile.base))
    if base.glibc != plan.glibc:  # the plan was judged with another glibc, or with none
        for finding in glibc_findings(plan, base.glibc):
            if finding.level == Level.ERROR:
                raise InputError(finding.message, "choose a newer base, or an older torch", finding.place)
            progress.warn(f"{finding.message}\n  fix: {finding.fix}")
    return base


def lock_devel_base(plan: Plan, base: LockedBase, lock_base: LockBase, previous: Lock | None) -> LockedBase | None:
    """The image with nvcc, which only extensions need."""
    if not plan.profile.extensions:
        return None
    if previous and previous.devel_base:
        return previous.devel_base
    return lock_base(plan.devel_base, plan.platform, base.glibc, custom=bool(plan.profile.devel_base))


def needs_a_locked_compiler(plan: Plan, parent: LockedParent | None = None) -> bool:
    """Whether the image must have gcc, and nothing below it brings one."""
    is_there = parent.has_compiler if parent else plan.profile.flavor.endswith("devel")
    return plan.compiler and not is_there


def _takes_apts_compiler(lock: Lock) -> bool:
    """A lock with no `names_hash` is from before compilers were locked."""
    return lock.compiler_from_apt or (not lock.compiler and not lock.names_hash)


def compiler_fits(plan: Plan, lock: Lock) -> bool:
    """Whether the lock has a compiler just if the plan needs one. The key `compiler` is not among a lock's inputs."""
    if needs_a_locked_compiler(plan, lock.parent):
        return bool(lock.compiler) or _takes_apts_compiler(lock)
    return not lock.compiler


def lock_compiler(
    platform: Platform, glibc: str, sources: Sources, previous: Lock | None, upgrade: Collection[str]
) -> tuple[Package, ...]:
    """The compiler, for an image that needs one. A lock that takes it from apt goes on so, until it is upgraded."""
    if previous and "compiler" not in upgrade and (previous.compiler or _takes_apts_compiler(previous)):
        return previous.compiler
    return lock_conda("", platform, glibc, sources, with_compiler=True).compiler


def _python(
    plan: Plan, base: LockedBase, sources: Sources, previous: Lock | None, upgrade: Collection[str], *, with_rdma: bool
) -> _Python:
    """Python, the compiler and RDMA."""
    with_compiler = needs_a_locked_compiler(plan)
    platform = plan.platform
    if previous and previous.base.glibc == base.glibc:
        compiler = lock_compiler(platform, base.glibc, sources, previous, upgrade) if with_compiler else ()
        rdma = previous.rdma if with_rdma else ()
        if with_rdma and (not rdma or "rdma" in upgrade):
            choice = lock_conda("", platform, base.glibc, sources, with_compiler=False, with_rdma=True)
            rdma = rdma_of(choice, plan.profile, sources)
        return _Python(previous.python, previous.interpreter, previous.installers, compiler, rdma, previous.cross_tools)
    sources.progress.step(f"solving Python {plan.profile.python}{' and the compiler' if with_compiler else ''}")
    choice = lock_conda(
        plan.profile.python, platform, base.glibc, sources, with_compiler=with_compiler, with_rdma=with_rdma
    )
    version = next(package.version for package in choice.interpreter if package.name == "python")
    installers = (lock_uv(WheelPlatform(version, base.glibc, platform.machine), sources),)
    rdma = rdma_of(choice, plan.profile, sources) if with_rdma else ()
    cross_tools = () if platform == LINUX_AMD64 else lock_cross_tools(version, sources)
    return _Python(version, choice.interpreter, installers, choice.compiler, rdma, cross_tools)


def what_stays(
    previous: Lock | None, profile: Profile, platform: WheelPlatform, upgrade: Collection[str], *, same_torch: bool
) -> Previous:
    """The previous lock's packages and tools, without those that are upgraded, were rebuilt, or suit another torch."""
    if previous is None:
        return Previous(packages={}, build_tools={})
    dropped = {*upgrade, *(fault.package for fault in rebuilt_files(previous, profile))}
    packages = {package.name: package for package in previous.own_packages if package.name not in dropped}
    for name in TORCH_FAMILY:
        if name in packages and not (same_torch and platform.installs(packages[name].filename)):
            del packages[name]
    tools = {
        build.package.name: {tool.name: tool for tool in build.build_requires if tool.name not in dropped}
        for build in previous.builds
    }
    return Previous(packages, tools)
