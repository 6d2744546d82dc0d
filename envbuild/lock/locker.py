"""Makes a lock, keeping what still fits of the one before."""

from collections.abc import Collection
from dataclasses import replace

from packaging.version import Version

from envbuild import documents
from envbuild.catalog import TORCH_FAMILY
from envbuild.errors import InputError, did_you_mean
from envbuild.files import write_text
from envbuild.lock.base import lock_base
from envbuild.lock.inputs import BASE_INPUTS, lock_inputs, stale_keys
from envbuild.lock.interpreter import lock_python, lock_uv
from envbuild.lock.model import Lock, LockedBase, read_lock
from envbuild.lock.packages import PackageResolver
from envbuild.lock.selection import Platform
from envbuild.lock.sources import Sources
from envbuild.plan.advice import check, checked_plan
from envbuild.plan.compatibility import glibc_findings
from envbuild.plan.model import Plan
from envbuild.profile.model import Profile
from envbuild.profile.requirements import canonical
from envbuild.progress import SILENT, Progress
from envbuild.settings import Settings, load_settings


def lock_profile(
    profile: Profile,
    settings: Settings | None = None,
    *,
    upgrade: bool | Collection[str] = False,
    write: bool = True,
    progress: Progress = SILENT,
) -> Lock:
    """Write NAME.lock beside the profile. `upgrade` is True for everything, or names: packages, `python`, `base`."""
    settings = settings or load_settings()
    plan = checked_plan(profile, settings, progress)
    previous = None if upgrade is True else read_lock(profile.lock_path)
    names = set() if isinstance(upgrade, bool) else {canonical(name) for name in upgrade}
    if previous and not stale_keys(previous, profile):
        if not names:
            return previous
        known = ["base", "python", *(package.name for package in previous.packages)]
        for name in names.difference(known):
            raise InputError(f"the lock has no {name} to upgrade", did_you_mean(name, known, "name a locked package"))
    lock = make_lock(plan, settings, progress, previous, names)
    if write:
        write_text(profile.lock_path, documents.dump(lock))
    return lock


def make_lock(
    plan: Plan, settings: Settings, progress: Progress, previous: Lock | None = None, upgrade: Collection[str] = ()
) -> Lock:
    profile = plan.profile
    stale = set(stale_keys(previous, profile) if previous else ())
    sources = Sources(profile, settings, progress)
    same_torch = previous if not stale & {"torch", "cuda"} and "torch" not in upgrade else None
    if same_torch and same_torch.torch != plan.build.torch:  # `torch: 2.4` stays on its patch until it is upgraded
        plan = replace(plan, build=check(replace(profile, torch=same_torch.torch), settings).plan.build)

    base, devel = _bases(plan, settings, progress, None if stale & set(BASE_INPUTS) or "base" in upgrade else previous)

    if previous and "python" not in (*stale, *upgrade) and base.glibc == previous.base.glibc:
        interpreter, installers, python = previous.interpreter, previous.installers, previous.python
    else:
        progress.step(f"solving Python {profile.python}")
        interpreter, micromamba = lock_python(profile.python, base.glibc, sources)
        python = next(package.version for package in interpreter if package.name == "python")
        installers = (micromamba, lock_uv(Platform(python, base.glibc), sources))

    progress.step(f"resolving torch {plan.build} and the packages")
    platform = Platform(python, base.glibc)
    kept = {package.name: package for package in (previous.packages if previous else ()) if package.name not in upgrade}
    for name in TORCH_FAMILY:
        if name in kept and not (same_torch and platform.rank(kept[name].filename) is not None):
            del kept[name]
    tools = {tool.name: tool for build in (previous.builds if previous else ()) for tool in build.build_requires}
    wheels, builds = PackageResolver(plan, platform, sources, kept).resolve(tools)
    return Lock(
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
    )


def _bases(
    plan: Plan, settings: Settings, progress: Progress, kept: Lock | None
) -> tuple[LockedBase, LockedBase | None]:
    profile = plan.profile
    if not kept:
        progress.step(f"looking up {plan.base}")
    base = kept.base if kept else lock_base(plan.base, plan.glibc, bool(profile.base), settings, progress)
    for finding in glibc_findings(plan, base.glibc) if base.glibc != plan.glibc else ():
        if finding.level == "error":
            raise InputError(finding.message, "choose a newer base, or an older torch", finding.place)
        progress.warn(finding.message)
    if not profile.extensions:
        return base, None
    if kept and kept.devel_base:
        return base, kept.devel_base
    return base, lock_base(plan.devel_base, base.glibc, bool(profile.devel_base), settings, progress)
