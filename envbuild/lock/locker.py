"""Makes a lock, keeping what still fits of the one before."""

from collections.abc import Collection
from dataclasses import replace

from packaging.version import Version

from envbuild import documents
from envbuild.catalog import COMPANIONS, TORCH_FAMILY, load_catalog
from envbuild.checking import assess_locked
from envbuild.errors import InputError, did_you_mean
from envbuild.files import write_text
from envbuild.lock.base import lock_base
from envbuild.lock.freshness import faults, rebuilt_files
from envbuild.lock.inputs import BASE_INPUTS, lock_inputs, stale_keys
from envbuild.lock.interpreter import lock_python, lock_uv
from envbuild.lock.local_projects import changed_projects
from envbuild.lock.model import Lock, LockedBase, hash_of_names, read_lock
from envbuild.lock.packages import PackageResolver
from envbuild.lock.selection import Platform
from envbuild.lock.sources import Sources
from envbuild.plan.advice import accepted_plan, assess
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
    previous = None if upgrade is True else read_lock(profile.lock_path)
    names = set() if isinstance(upgrade, bool) else {canonical(name) for name in upgrade}
    if previous and not stale_keys(previous, profile):
        known = ["base", "python", *(package.name for package in previous.packages)]
        for name in names.difference(known):
            raise InputError(f"the lock has no {name} to upgrade", did_you_mean(name, known, "name a locked package"))
        if not names:
            plan = accepted_plan(assess_locked(profile, previous, settings), progress)
            changed = dict(changed_projects(plan, previous, Sources(profile, settings, progress)))
            if not changed and not any(faults(previous, profile)):
                return previous
    lock = make_lock(profile, settings, progress, previous, names)
    if write:
        write_text(profile.lock_path, documents.dump(lock))
    return lock


def make_lock(
    profile: Profile,
    settings: Settings,
    progress: Progress,
    previous: Lock | None = None,
    upgrade: Collection[str] = (),
) -> Lock:
    stale = set(stale_keys(previous, profile) if previous else ())
    same_torch = previous if not stale & {"torch", "cuda"} and "torch" not in upgrade else None
    same_base = previous if not stale & set(BASE_INPUTS) and "base" not in upgrade else None
    # `torch: 2.4` stays on its patch release until it is upgraded.
    judged = replace(profile, torch=same_torch.torch) if same_torch else profile
    assessment = assess(judged, load_catalog(settings.catalog_dir), settled=("no-base",) if same_base else ())
    plan = replace(accepted_plan(assessment, progress), profile=profile)
    sources = Sources(profile, settings, progress)

    base, devel = _bases(plan, settings, progress, same_base)

    if previous and "python" not in (*stale, *upgrade) and base.glibc == previous.base.glibc:
        interpreter, installers, python = previous.interpreter, previous.installers, previous.python
    else:
        progress.step(f"solving Python {profile.python}")
        interpreter, micromamba = lock_python(profile.python, base.glibc, sources)
        python = next(package.version for package in interpreter if package.name == "python")
        installers = (micromamba, lock_uv(Platform(python, base.glibc), sources))

    progress.step(f"resolving torch {plan.build} and the packages")
    platform = Platform(python, base.glibc)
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
        gpus={gpu.name: gpu.capability for gpu in plan.targets if gpu.name in load_catalog(settings.catalog_dir).gpus},
        names_hash=hash_of_names([*wheels, *(build.package for build in builds)]),
    )
    return lock.ordered()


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
