"""Makes the lock of a profile that has a parent: more packages, resolved against those that the parent holds."""

from collections.abc import Collection
from dataclasses import replace

from envbuild.catalog import Catalog
from envbuild.lock.inputs import lock_inputs, stale_keys
from envbuild.lock.model import Lock, LockedParent
from envbuild.plan.advice import accepted_plan, assess
from envbuild.profile.model import Profile
from envbuild.resolve.conda.interpreter import lock_conda
from envbuild.resolve.conda.packages import with_conda_packages
from envbuild.resolve.locked_plan import assess_locked
from envbuild.resolve.locker import (
    LockBase,
    finished,
    lock_compiler,
    lock_devel_base,
    named_gpus,
    needs_a_locked_compiler,
    what_stays,
)
from envbuild.resolve.packages import PackageResolver
from envbuild.resolve.system import rdma_of
from envbuild.resolve.wheels.selection import WheelPlatform
from envbuild.sources.indexes import Sources


def bare_child(parents_lock: Lock, parent: LockedParent) -> Lock:
    """The lock of an image that adds nothing to this parent."""
    return replace(
        parents_lock,
        parent=parent,
        wheels=(),
        builds=(),
        devel_base=None,
        compiler=(),
        conda=(),
        rdma=(),
        departures={},
        fits_any_targets=False,
        fits_any_index_order=False,
        supplied=(),
    )


def make_child_lock(
    profile: Profile,
    bare: Lock,
    catalog: Catalog,
    sources: Sources,
    lock_base: LockBase,
    previous: Lock | None,
    upgrade: Collection[str],
) -> Lock:
    """`bare` is from `bare_child`. What still fits of the `previous` lock stays, except for the names in `upgrade`."""
    assert bare.parent
    progress = sources.progress
    plan = accepted_plan(assess_locked(profile, bare, catalog), progress)
    same_parent = previous if previous and previous.start == bare.start else None
    devel_base = None
    if profile.extensions:
        plan = replace(plan, devel_base=assess(plan.profile, catalog).plan.devel_base)
        is_kept = same_parent and "base" not in upgrade and "devel_base" not in stale_keys(same_parent, profile)
        devel_base = lock_devel_base(plan, bare.base, lock_base, same_parent if is_kept else None)
    with_compiler = needs_a_locked_compiler(plan, bare.parent)
    compiler = lock_compiler(bare.target, bare.base.glibc, sources, same_parent, upgrade) if with_compiler else ()
    # A child has what its parent has, unless it asks for the libraries itself.
    rdma = same_parent.rdma if same_parent and profile.rdma and "rdma" not in upgrade else ()
    if profile.rdma and not bare.parent.rdma and not rdma:
        choice = lock_conda("", bare.target, bare.base.glibc, sources, with_compiler=False, with_rdma=True)
        rdma = rdma_of(choice, profile, sources)

    progress.step(f"resolving the packages against the {len(bare.inherited)} of {profile.parent}")
    platform = WheelPlatform.of(bare)
    staying = what_stays(previous, profile, platform, upgrade, same_torch=same_parent is not None)
    resolution = PackageResolver(plan, catalog, platform, sources, staying, bare.parent).resolve()
    lock = replace(
        bare,
        inputs=lock_inputs(profile),
        devel_base=devel_base,
        compiler=compiler,
        compiler_from_apt=with_compiler and not compiler,
        rdma=rdma,
        wheels=resolution.wheels,
        builds=resolution.builds,
        departures=resolution.departures,
        gpus=named_gpus(plan, {*catalog.gpus, *bare.gpus}),
    )
    lock = with_conda_packages(lock, plan.profile, sources, previous, upgrade)
    return finished(lock, plan.profile, catalog, progress)
