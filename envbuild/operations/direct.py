"""The direct route, which needs no engine: when it is taken, and the image that it gives."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from envbuild.building.assembly.assembler import Assembler
from envbuild.building.assembly.bytecode import why_not_runnable
from envbuild.building.direct.builder import build_directly
from envbuild.building.direct.source_builds import NEEDS_AN_ENGINE
from envbuild.building.dockerfile.stages import stage_tag
from envbuild.common.errors import HostError, InputError
from envbuild.common.platform import Platform, platform_named
from envbuild.engine.emulation import require_runnable
from envbuild.engine.images import find_image
from envbuild.lock.model import read_lock
from envbuild.oci.assembled import AssembledImage, is_in_store
from envbuild.oci.image import Layer
from envbuild.oci.layer_store import LayerStore
from envbuild.operations.parent import find_parent, wanted_platform
from envbuild.profile.model import Profile
from envbuild.recipe.model import Stage
from envbuild.resolve.local_projects import require_current_projects
from envbuild.session.context import Context
from envbuild.session.locate import not_built
from envbuild.session.locked import LockedProfile
from envbuild.store.workspace import scratch_folder

_ENGINE_KEYS = ("run", "apt", "apt_upgrade", "extensions")


@dataclass(frozen=True)
class Assembled:
    """An image of the direct route, with the name to call it by."""

    image: AssembledImage
    name: str


def goes_direct(context: Context, profile: Profile) -> bool:
    """Whether the profile's image is made without an engine here. Raises if it should be, and cannot."""
    keys = [key for key in _ENGINE_KEYS if getattr(profile, key)]
    platform = platform_to_build(context, profile)
    if context.settings.builder == "direct":
        if keys:
            message = f"`{keys[0]}` needs an engine, and the direct builder has none"
            raise InputError(message, f"remove `{keys[0]}`, or {NEEDS_AN_ENGINE}", profile.place(keys[0]))
        _require_fit_host(context, platform)
        return True
    try:
        require_runnable(context.engine, platform)
    except HostError as error:
        if context.settings.builder != "auto" or why_not_runnable(platform, context.cache_dir, has_cross_tools=True):
            raise
        if keys:
            raise HostError(
                f"{error.message}, and `{keys[0]}` needs one ({profile.place(keys[0])})", error.fix
            ) from error
        context.progress.step(f"{error.message}, so the direct builder is used")
        return True
    return False


def platform_to_build(context: Context, profile: Profile) -> Platform:
    """The profile's platform, also before it has a lock."""
    if platform := wanted_platform(context, profile):
        return platform
    lock = read_lock(profile.lock_path)
    return lock.target if lock else platform_named(find_parent(context, profile).architecture)


def _require_fit_host(context: Context, platform: Platform, *, has_cross_tools: bool = True) -> None:
    if reason := why_not_runnable(platform, context.cache_dir, has_cross_tools=has_cross_tools):
        message = f"the direct builder runs the image's Python to compile its bytecode, but {reason}"
        raise HostError(message, f"set ENVBUILD_CACHE_DIR elsewhere if that helps, or {NEEDS_AN_ENGINE}")


def can_go_direct(context: Context, profile: Profile) -> bool:
    """Whether the profile needs no engine, as far as it and its lock show."""
    if any(getattr(profile, key) for key in _ENGINE_KEYS):
        return False
    if not profile.lock_path.exists():  # a local package may have code to compile
        return not any(entry.local_path for entry in profile.packages)
    try:
        locked = context.locked(profile)
        _refuse_what_needs_an_engine(locked)
    except InputError:
        return False
    return not any(build.compiles for build in locked.lock.builds)


def _refuse_what_needs_an_engine(locked: LockedProfile) -> None:
    """What only the lock shows."""
    lock, profile = locked.lock, locked.profile
    if not lock.start.portable:
        message = f"{lock.base.name} exists only in an engine"
        raise InputError(
            message, "push it to a registry, and run `envbuild lock --upgrade base`", profile.place("base")
        )
    if locked.recipe.foundation.apt_packages and not profile.flavor.endswith("devel"):  # those bases have gcc
        fix = f"run `envbuild lock --upgrade compiler`; or set `compiler: false`; or {NEEDS_AN_ENGINE}"
        raise InputError(
            "this lock takes its `compiler` from apt, which needs an engine", fix, profile.place("compiler")
        )
    for build in lock.builds:
        if build.compiles and not build.package.sha256:  # an archive often has C files that it never compiles
            message = f"{build.package.name}, under `packages`, has code to compile, which needs an engine"
            fix = f"name a wheel of it, or {NEEDS_AN_ENGINE}. If it compiles none of those files, `ignore` them"
            raise InputError(message, fix, profile.place("packages"))


def is_kept_directly(context: Context, profile: Profile) -> bool:
    """Whether the direct route has made today's image of the profile in this store."""
    return profile.lock_path.exists() and context.layers.records.read(_built_key(context.locked(profile))) is not None


def stands_for_direct_image(context: Context, profile: Profile) -> bool:
    """Whether a command that takes a built profile means the direct route's image. The engine's comes first."""
    if not is_kept_directly(context, profile):
        if context.settings.builder == "direct":
            context.locked(profile)  # a missing lock is said first
            raise not_built(profile)
        return False
    if context.settings.builder == "direct":
        return True
    try:
        return find_image(context.engine, stage_tag(context.locked(profile).recipe, Stage.IMAGE)) is None
    except HostError:
        return True


def _built_key(locked: LockedProfile) -> str:
    return f"built directly {locked.recipe.input_hash}"


@contextmanager
def assembled(
    context: Context,
    locked: LockedProfile,
    *,
    offline: bool = False,
    store: LayerStore | None = None,
    on_layer: Callable[[Layer], None] = lambda layer: None,
) -> Iterator[AssembledImage]:
    """The profile's image. Only the layers that the store lacks are made, or those that another `store` lacks."""
    _refuse_what_needs_an_engine(locked)
    _require_fit_host(context, locked.lock.target, has_cross_tools=bool(locked.lock.cross_tools))
    sources = context.sources(locked.profile)
    if not offline and not is_kept_directly(context, locked.profile):
        require_current_projects(locked.plan, locked.lock, sources)
    if offline and not is_in_store(locked.lock.start.digest, context.layers):
        fix = "build it once online, with validation; or build from a bundle, with an engine"
        raise HostError(f"the store lacks the base {locked.lock.start.name}", fix)
    base = context.bases.in_registry(locked.lock.start)
    for layer in base.layers:
        on_layer(layer)
    with scratch_folder(context.cache_dir) as scratch:
        recipe = locked.recipe.snapshot(scratch)
        with Assembler(recipe, sources, store or context.layers, offline=offline, on_layer=on_layer) as assembler:
            image = build_directly(assembler, locked.lock, base)
            context.layers.records.write(_built_key(locked), image.id)
            yield image
