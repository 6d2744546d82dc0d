"""`build`: check, lock if there is no lock, fetch, build, validate."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from envbuild.builders.dockerfile.apt import AptMirror
from envbuild.builders.dockerfile.offline import OFFLINE_REMEDY, offline_problems
from envbuild.builders.dockerfile.stages import BuildOptions, DockerfileBuilder, tag_for_hash
from envbuild.common.errors import InputError
from envbuild.common.progress import SILENT, Progress
from envbuild.engine.gpus import select_gpus
from envbuild.engine.images import EngineImage
from envbuild.oci.reference import Reference
from envbuild.operations.check import check_profile
from envbuild.operations.context import Context
from envbuild.operations.locate import LocalImage
from envbuild.operations.lock import update_lock
from envbuild.operations.locked import LockedProfile
from envbuild.operations.validate import validate_local
from envbuild.plan.advice import accepted_plan
from envbuild.profile.model import Profile
from envbuild.publish.gate import LOCAL_NAMES, decide
from envbuild.recipe.labels import Identity
from envbuild.recipe.model import Stage
from envbuild.resolver.local_projects import require_current_projects
from envbuild.settings import Settings
from envbuild.store.net import certificates
from envbuild.store.workspace import scratch_folder
from envbuild.validation.kept import kept_reports
from envbuild.validation.report import Report


@dataclass(frozen=True)
class BuildRequest:
    """`gpus` is False, True, or text as for `docker run --gpus`. With `locked`, a missing lock is not made."""

    gpus: str | bool = True
    locked: bool = False
    offline: bool = False
    tags: Sequence[str] = ()


def build(
    profile: Profile,
    settings: Settings | None = None,
    *,
    gpus: str | bool = True,
    locked: bool = False,
    offline: bool = False,
    tags: Sequence[str] = (),
    progress: Progress = SILENT,
) -> Report:
    """Build the profile's image, and validate it. `gpus` is False, True, or text as for `docker run --gpus`."""
    return build_and_validate(Context(settings, progress), profile, BuildRequest(gpus, locked, offline, tags))


def build_and_validate(context: Context, profile: Profile, request: BuildRequest) -> Report:
    gpus = select_gpus(request.gpus)
    for tag in request.tags:
        if Reference.parse(tag).digest:
            raise InputError(f"{tag} has a digest, so it cannot be a tag", "write NAME:TAG")
    started = time.monotonic()
    locked = lock_if_needed(context, profile, request)
    image = build_image(context, locked, offline=request.offline)
    seconds = round(time.monotonic() - started, 2)
    name = request.tags[0] if request.tags else locked.local_name
    report = validate_local(context, LocalImage(image, name), gpus, None if request.offline else profile)
    report = _give_names(context, image, [locked.local_name, *request.tags], report)
    return replace(report, build_seconds=seconds)


def lock_if_needed(context: Context, profile: Profile, request: BuildRequest) -> LockedProfile:
    may_lock = not request.locked and not request.offline
    if may_lock and not profile.lock_path.exists():
        accepted_plan(check_profile(context, profile), context.progress)
        _ = context.engine  # a missing engine is said before any download
        update_lock(context, profile)
    return context.locked(profile)


def make_builder(context: Context, profile: Profile, *, offline: bool = False) -> DockerfileBuilder:
    settings = context.settings
    uses_own_archive = settings.apt_mirror or settings.apt_snapshot
    options = BuildOptions(
        builder=settings.builder,
        network=settings.build_network,
        compression=settings.compression,
        apt_mirror=AptMirror(settings.apt_mirror, certificates(settings.network) if uses_own_archive else ""),
        offline=offline,
    )
    return DockerfileBuilder(context.engine, context.sources(profile), context.bases, options)


def build_image(context: Context, locked: LockedProfile, *, offline: bool = False) -> EngineImage:
    builder = make_builder(context, locked.profile, offline=offline)
    locked.tell_about_folders(context.progress)
    if builder.existing(locked.recipe, Stage.IMAGE):
        return builder.build(locked.recipe, Stage.IMAGE)
    if offline:
        _refuse_what_needs_a_network(builder, locked)
    else:
        require_current_projects(locked.plan, locked.lock, builder.sources)
    with scratch_folder(context.cache_dir) as scratch:
        return builder.build(locked.recipe.snapshot(scratch), Stage.IMAGE)


def _refuse_what_needs_a_network(builder: DockerfileBuilder, locked: LockedProfile) -> None:
    recipe = locked.recipe
    problems = offline_problems(recipe, locked.profile)
    has_foundation = builder.existing(recipe, Stage.FOUNDATION) or builder.existing(recipe, Stage.STACK)
    # A custom base may well have the compiler already.
    if recipe.foundation.apt_packages and not locked.profile.base and not has_foundation:
        problems.append("the compiler comes from apt; `envbuild export bundle` carries a base that has it")
    if problems:
        raise InputError("this cannot be built offline:\n  " + "\n  ".join(problems), OFFLINE_REMEDY)


def _give_names(context: Context, image: EngineImage, names: list[str], report: Report) -> Report:
    """Tag the image, unless it has failed: then the names stay on the last good one, and it keeps only its hash."""
    decision = decide(kept_reports(image.id, context.cache_dir), LOCAL_NAMES)
    if not decision.refusal:
        for name in names:
            image.add_tag(name)
        return report
    if not report.has_failed:
        context.progress.warn(f"{report.name} {decision.refusal}, so it does not get its tags\n  fix: {decision.fix}")
    return replace(report, image=tag_for_hash(Stage.IMAGE, Identity.of(image.labels).input_hash))
