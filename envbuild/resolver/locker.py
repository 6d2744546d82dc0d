"""Makes a lock, keeping what still fits of the one before."""

from collections.abc import Callable, Collection
from dataclasses import replace

from packaging.version import Version

from envbuild.catalog import COMPANIONS, TORCH_FAMILY, Catalog
from envbuild.common.errors import InputError
from envbuild.common.progress import Progress
from envbuild.lock.inputs import BASE_INPUTS, lock_inputs, stale_keys
from envbuild.lock.model import Lock, LockedBase, hash_of_names
from envbuild.plan.advice import accepted_plan, assess
from envbuild.plan.compatibility import glibc_findings
from envbuild.plan.model import Plan
from envbuild.profile.model import Profile
from envbuild.resolver.freshness import rebuilt_files
from envbuild.resolver.interpreter import lock_python, lock_uv
from envbuild.resolver.packages import PackageResolver
from envbuild.resolver.selection import WheelPlatform
from envbuild.sources.indexes import Sources

# Pins a base image: given its name, its glibc if the catalog knows that, and whether the profile named it itself.
LockBase = Callable[[str, str, bool], LockedBase]


def make_lock(
    profile: Profile,
    catalog: Catalog,
    sources: Sources,
    lock_base: LockBase,
    previous: Lock | None = None,
    upgrade: Collection[str] = (),
) -> Lock:
    progress = sources.progress
    stale = set(stale_keys(previous, profile) if previous else ())
    same_torch = previous if not stale & {"torch", "cuda"} and "torch" not in upgrade else None
    same_base = previous if not stale & set(BASE_INPUTS) and "base" not in upgrade else None
    # `torch: 2.4` stays on its patch release until it is upgraded.
    judged = replace(profile, torch=same_torch.torch) if same_torch else profile
    assessment = assess(judged, catalog, settled=("no-base",) if same_base else ())
    plan = replace(accepted_plan(assessment, progress), profile=profile)

    base, devel = _bases(plan, lock_base, progress, same_base)

    if previous and "python" not in (*stale, *upgrade) and base.glibc == previous.base.glibc:
        interpreter, installers, python = previous.interpreter, previous.installers, previous.python
    else:
        progress.step(f"solving Python {profile.python}")
        interpreter, micromamba = lock_python(profile.python, base.glibc, sources)
        python = next(package.version for package in interpreter if package.name == "python")
        installers = (micromamba, lock_uv(WheelPlatform(python, base.glibc), sources))

    progress.step(f"resolving torch {plan.build} and the packages")
    platform = WheelPlatform(python, base.glibc)
    rebuilt = {name for name, _ in rebuilt_files(previous, profile)} if previous else set()
    dropped = {*upgrade, *rebuilt}
    kept = {package.name: package for package in (previous.packages if previous else ()) if package.name not in dropped}
    for name in TORCH_FAMILY:
        if name in kept and not (same_torch and platform.rank(kept[name].filename) is not None):
            del kept[name]
    tools = {tool.name: tool for build in (previous.builds if previous else ()) for tool in build.build_requires}
    tools = {name: tool for name, tool in tools.items() if name not in dropped}
    wheels, builds = PackageResolver(plan, platform, sources, kept).resolve(tools)
    lock = Lock(
        inputs=lock_inputs(profile),
        torch=next(Version(wheel.version).public for wheel in wheels if wheel.name == "torch"),
        variant=plan.build.variant,
        cuda=plan.build.cuda,
        python=python,
        cudnn=plan.build.cudnn,
        architectures=plan.build.architectures,
        base=base,
        devel_base=devel,
        interpreter=interpreter,
        installers=installers,
        wheels=wheels,
        builds=builds,
        companions={name: plan.build.version_of(name) for name in COMPANIONS if plan.build.version_of(name)},
        gpus={gpu.name: gpu.capability for gpu in plan.targets if gpu.name in catalog.gpus},
        names_hash=hash_of_names([*wheels, *(build.package for build in builds)]),
    )
    return lock.ordered()


def _bases(
    plan: Plan, lock_base: LockBase, progress: Progress, kept: Lock | None
) -> tuple[LockedBase, LockedBase | None]:
    profile = plan.profile
    if not kept:
        progress.step(f"looking up {plan.base}")
    base = kept.base if kept else lock_base(plan.base, plan.glibc, bool(profile.base))
    for finding in glibc_findings(plan, base.glibc) if base.glibc != plan.glibc else ():
        if finding.level == "error":
            raise InputError(finding.message, "choose a newer base, or an older torch", finding.place)
        progress.warn(finding.message)
    if not profile.extensions:
        return base, None
    if kept and kept.devel_base:
        return base, kept.devel_base
    return base, lock_base(plan.devel_base, base.glibc, bool(profile.devel_base))
