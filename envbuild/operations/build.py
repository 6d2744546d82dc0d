"""`build`: check, lock if there is no lock, fetch, build, validate."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

from envbuild.apptainer.runtime import find_runtime
from envbuild.building.assembly.assembler import Assembler
from envbuild.building.dockerfile.apt import AptMirror
from envbuild.building.dockerfile.builder import DockerfileBuilder
from envbuild.building.dockerfile.offline import OFFLINE_REMEDY, may_have_a_compiler, offline_problems
from envbuild.building.dockerfile.stages import BuildOptions, Stages, stage_tag, tag_for_hash, working_tag
from envbuild.common.arguments import one_or_several
from envbuild.common.emulation import cannot_run, host_emulates
from envbuild.common.errors import HostError, InputError
from envbuild.common.platform import host_platform
from envbuild.common.progress import SILENT, Progress
from envbuild.engine.gpus import select_gpus
from envbuild.engine.images import EngineImage
from envbuild.oci.image import Layer
from envbuild.oci.reference import Reference
from envbuild.operations.check import check_profile
from envbuild.operations.direct import Assembled, assembled, goes_direct, platform_to_build
from envbuild.operations.lock import lock_if_missing
from envbuild.operations.validate import validate_assembled, validate_local
from envbuild.plan.advice import accepted_plan
from envbuild.profile.model import Profile
from envbuild.publish.gate import LOCAL_NAMES, decide
from envbuild.recipe.labels import Identity
from envbuild.recipe.model import Stage
from envbuild.resolve.local_projects import require_current_projects
from envbuild.session.context import Context
from envbuild.session.locate import LocalImage
from envbuild.session.locked import LockedProfile
from envbuild.settings import Settings
from envbuild.store.net import certificates
from envbuild.store.workspace import scratch_folder
from envbuild.validation.kept import kept_reports
from envbuild.validation.report import Report


@dataclass(frozen=True)
class BuildRequest:
    """`gpus` is False, True, or text as for `docker run --gpus`. With `locked`, a missing lock is not made.

    With `pushes_tags`, the caller pushes the image to its `tags`.
    """

    gpus: str | bool = True
    locked: bool = False
    offline: bool = False
    tags: Sequence[str] = ()
    validate: bool = True
    pushes_tags: bool = False


@dataclass(frozen=True)
class Built:
    """`report` is None if validation was not asked for."""

    local: LocalImage | Assembled
    report: Report | None


OnLayer = Callable[[Layer], None]


def build(
    profile: Profile,
    settings: Settings | None = None,
    *,
    gpus: str | bool = True,
    locked: bool = False,
    offline: bool = False,
    tags: str | Sequence[str] = (),
    progress: Progress = SILENT,
) -> Report:
    """Build the profile's image, and validate it. `gpus` is False, True, or text as for `docker run --gpus`."""
    request = BuildRequest(gpus, locked, offline, one_or_several(tags))
    with building(Context(settings, progress), profile, request) as built:
        assert built.report
        return built.report


@contextmanager
def building(
    context: Context, profile: Profile, request: BuildRequest, on_layer: OnLayer = lambda layer: None
) -> Iterator[Built]:
    """Build the image and validate it. Its layers can be read until the block ends.

    `on_layer` hears of each blob that a push of the image would need, as soon as it is ready.
    """
    gpus = select_gpus(request.gpus)
    for tag in request.tags:
        if Reference.parse(tag).digest:
            raise InputError(f"{tag} has a digest, so it cannot be a tag", "write NAME:TAG")
    started = time.monotonic()
    if not profile.lock_path.exists() and not profile.parent:  # a wrong profile is said before a host's limits
        accepted_plan(check_profile(context, profile), context.progress)
    is_direct = goes_direct(context, profile)
    if is_direct and request.tags and not request.pushes_tags:
        raise InputError(
            f"the direct builder has no engine in which to name the image {request.tags[0]}",
            "add --push, without --to, to publish it under that name; or leave --tag out, and name it by its profile",
        )
    runtime = _runtime_to_validate_with(context, profile) if is_direct and request.validate else ""
    locked = lock_if_needed(context, profile, request)
    name = request.tags[0] if request.tags else locked.local_name
    for_fixes = None if request.offline else profile
    with ExitStack() as stack:
        local: LocalImage | Assembled
        if is_direct:
            locked.tell_about_folders(context.progress)
            local = Assembled(
                stack.enter_context(assembled(context, locked, offline=request.offline, on_layer=on_layer)), name
            )
        else:
            local = LocalImage(build_image(context, locked, offline=request.offline, on_layer=on_layer), name)
        seconds = round(time.monotonic() - started, 2)
        report = None
        if request.validate and isinstance(local, Assembled):
            report = validate_assembled(context, local, runtime, gpus, for_fixes)
        elif request.validate and isinstance(local, LocalImage):
            report = validate_local(context, local, gpus, for_fixes)
        if isinstance(local, LocalImage):
            names = [locked.local_name, *request.tags]
            if locked.checkouts:
                names.append(working_tag(locked.recipe))
            local = _give_names(context, local, names, report)
        yield Built(local, replace(report, image=local.name, build_seconds=seconds) if report else None)


def _runtime_to_validate_with(context: Context, profile: Profile) -> str:
    platform = platform_to_build(context, profile)
    if platform != host_platform() and not host_emulates(platform):
        otherwise = "or pass --no-validate, with --push --candidate to validate it elsewhere"
        raise cannot_run(platform, "validation", "this host", otherwise)
    try:
        return find_runtime(context.settings.cluster.runtime)
    except HostError as error:
        message = f"with no container engine, an image is validated under Apptainer, but {error.message}"
        fix = "install and start Docker; or load Apptainer's module; or pass --no-validate, which gives no verdict"
        raise HostError(message, fix) from error


def lock_if_needed(context: Context, profile: Profile, request: BuildRequest) -> LockedProfile:
    if request.locked or request.offline:
        return context.locked(profile)
    return lock_if_missing(context, profile)


def make_stages(context: Context, profile: Profile, *, offline: bool = False) -> Stages:
    settings = context.settings
    lock = context.locked(profile).lock
    uses_own_archive = settings.apt_mirror or settings.apt_snapshot or lock.apt_snapshot or lock.apt_upgrade
    options = BuildOptions(
        builder=settings.builder,
        network=settings.build_network,
        compression=settings.compression,
        apt_mirror=AptMirror(settings.apt_mirror, certificates(settings.network) if uses_own_archive else ""),
        apt_snapshot=settings.apt_snapshot,
        offline=offline,
    )
    for stage in Stage:  # so that `cache prune --images` leaves them while this command runs
        context.store.claims.add(stage_tag(context.locked(profile).recipe, stage))
    return Stages(context.engine, context.sources(profile), context.bases, options)


def build_image(
    context: Context, locked: LockedProfile, *, offline: bool = False, on_layer: OnLayer = lambda layer: None
) -> EngineImage:
    """The profile's image in the engine, which is built unless it is there."""
    stages = make_stages(context, locked.profile, offline=offline)
    locked.tell_about_folders(context.progress)
    if image := stages.existing(locked.recipe, Stage.IMAGE):
        context.progress.step("the image is up to date")
        return image
    if offline:
        _refuse_what_needs_a_network(stages, locked)
    else:
        require_current_projects(locked.plan, locked.lock, stages.sources)
    engine = context.engine
    has_other_blobs = engine.is_podman or (engine.uses_containerd_store and context.settings.compression != "gzip")
    tell: OnLayer = (lambda layer: None) if has_other_blobs else on_layer
    with scratch_folder(context.cache_dir) as scratch:
        recipe = locked.recipe.snapshot(scratch)
        with Assembler(recipe, stages.sources, context.layers, offline=offline, on_layer=tell) as assembler:
            return DockerfileBuilder(stages, assembler).build()


def _refuse_what_needs_a_network(stages: Stages, locked: LockedProfile) -> None:
    recipe = locked.recipe
    problems = offline_problems(recipe, locked.profile, has_system=bool(stages.existing(recipe, Stage.SYSTEM)))
    has_foundation = stages.existing(recipe, Stage.FOUNDATION) or stages.existing(recipe, Stage.STACK)
    if recipe.foundation.apt_packages and not may_have_a_compiler(locked.profile) and not has_foundation:
        problems.append("the compiler comes from apt; `envbuild export bundle` carries a base that has it")
    if recipe.foundation.upgrade and not has_foundation:
        problems.append("`apt_upgrade` downloads updates; `envbuild export bundle` carries a base that has them")
    if problems:
        raise InputError("this cannot be built offline:\n  " + "\n  ".join(problems), OFFLINE_REMEDY)


def _give_names(context: Context, local: LocalImage, names: list[str], report: Report | None) -> LocalImage:
    """Tag the image, unless it has failed: then the names stay on the last good one, and it keeps only its hash."""
    image = local.image
    decision = decide(kept_reports(image.id, context.cache_dir), LOCAL_NAMES)
    if not decision.refusal or decision.verdict is None:
        for name in names:
            image.add_tag(name)
        return local
    if not (report and report.has_failed):
        context.progress.warn(f"{local.name} {decision.refusal}, so it does not get its tags\n  fix: {decision.fix}")
    return replace(local, name=tag_for_hash(Stage.IMAGE, Identity.of(image.labels).input_hash))
