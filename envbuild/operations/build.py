"""`build`: check, lock if there is no lock, build, validate, and push if that is asked for."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from envbuild.building.routes.protocol import LocalImage, OnLayer, Route
from envbuild.ci.variables import dotenv_text
from envbuild.common.arguments import one_or_several
from envbuild.common.errors import EnvbuildError, InputError
from envbuild.common.files import write_text
from envbuild.common.progress import SILENT, Progress
from envbuild.engine.gpus import GpuSelection, select_gpus
from envbuild.fixing.failed_steps import fix_for_error, with_fix
from envbuild.fixing.trials import fresh_lock
from envbuild.lock.model import read_lock
from envbuild.oci.image import Layer
from envbuild.oci.reference import Reference
from envbuild.operations.check import check_profile, plan_of
from envbuild.operations.fix import Fixed, fix_profiles
from envbuild.operations.lock import lock_if_missing
from envbuild.operations.outcome import Outcome
from envbuild.operations.push import PushRequest, push_image, uploads_to
from envbuild.operations.reuse import reuse_published
from envbuild.operations.validate import validate_local
from envbuild.plan.advice import accepted_plan
from envbuild.profile.model import Profile
from envbuild.project.folders.overwriting import require_replaceable
from envbuild.publish.collisions import refuse_shared_tags
from envbuild.publish.gate import LOCAL_NAMES, decide
from envbuild.recipe.locked import LockedProfile
from envbuild.session.context import Context
from envbuild.session.locate import parse_destination
from envbuild.session.parent import require_good_parent
from envbuild.session.routing import route_for
from envbuild.settings import Settings
from envbuild.validation.kept import kept_reports
from envbuild.validation.report import Report


@dataclass(frozen=True)
class BuildRequest:
    """`gpus` is False, True, or text as for `docker run --gpus`. With `locked`, a missing lock is not made.

    The last two go with `push`. With `skip_published`, an image that the registry has is not built again. `dotenv` is
    a file for later CI jobs. With `fix`, `fixed_profiles` is to be called first. `sign` is a key for the wheels
    that go to the site's `wheel_repository`.
    """

    gpus: str | bool = True
    locked: bool = False
    offline: bool = False
    tags: Sequence[str] = ()
    validate: bool = True
    push: PushRequest | None = None
    skip_published: bool = False
    dotenv: Path | None = None
    fix: bool = False
    sign: str | None = None

    def __post_init__(self) -> None:
        others = {"--locked": self.locked, "--offline": self.offline, "--skip-published": self.skip_published}
        for flag, is_given in others.items():
            if self.fix and is_given:
                raise InputError(f"--fix locks and builds anew, which {flag} rules out", "keep one of the two")

    @property
    def pushes_tags(self) -> bool:
        """Whether `tags` are where the image is pushed, and not only names on this host."""
        return self.push is not None and not self.push.to


def build(
    profile: Profile,
    settings: Settings | None = None,
    *,
    gpus: str | bool = True,
    locked: bool = False,
    offline: bool = False,
    tags: str | Sequence[str] = (),
    fix: bool = False,
    progress: Progress = SILENT,
    sign: str | None = None,
) -> Report:
    """Build the profile's image, and validate it. `gpus` is False, True, or text as for `docker run --gpus`.

    With `fix`, the profile's file and its lock may change, as with `build --fix`. Load the profile again afterwards.
    `sign` is a key for cosign, for the wheels that go to `wheel_repository`.
    """
    request = BuildRequest(gpus, locked, offline, one_or_several(tags), fix=fix, sign=sign)
    context = Context(settings, progress)
    (fixed,) = fixed_profiles(context, [profile], request)
    return build_profile(context, fixed.profile, request, fixed).report_or_error()


def fixed_profiles(context: Context, profiles: Sequence[Profile], request: BuildRequest) -> list[Fixed]:
    """The profiles to build: after their fixes if the request asks for those, and else as they are."""
    if not request.fix:
        return [Fixed(profile) for profile in profiles]
    gpus = _checked_gpus(request)

    def build_unnamed(context: Context, profile: Profile, original: Profile) -> Report | None:
        route = _route(context, profile, request)
        locked = lock_if_missing(context, profile) if profile is original else context.locked(profile)
        with route.build(locked) as local:
            if not request.validate:
                return None
            return validate_local(context, local, gpus, profile, original=original, built_from=locked.recipe)

    return fix_profiles(context, profiles, build_unnamed)


def require_fit_for_several(context: Context, profiles: Sequence[Profile], request: BuildRequest) -> None:
    """Refuse a request under which one image would take the place of another."""
    if request.tags or request.dotenv:
        raise InputError("--tag and --dotenv are for one image", "choose the image with --name")
    push = request.push or PushRequest()
    if not push.candidate:
        refuse_shared_tags((plan_of(context, profile) for profile in profiles), push.to)


def after_parents(context: Context, profile: Profile, parents: Sequence[Outcome]) -> Outcome | None:
    """The outcome of a child that cannot be built, now that its parents have ended. Or else None."""
    lock = read_lock(profile.lock_path) if parents else None
    for parent in parents:
        if lock is None and (parent.error or (parent.report and parent.report.has_failed)):
            return Outcome(
                profile.name, error=EnvbuildError(f"its parent, {parent.name}, has failed", "correct that first")
            )
        follows_it = Reference.parse(profile.parent).tag in parent.published.get("tags", ())
        if lock and lock.parent and follows_it and lock.parent.digest != parent.published["digest"]:
            context.progress.warn(
                f"the lock keeps {profile.name} on an earlier {parent.name}", "run `envbuild lock --upgrade from`"
            )
    return None


def build_profile(context: Context, profile: Profile, request: BuildRequest, fixed: Fixed | None = None) -> Outcome:
    """What was found while the profile was `fixed` is not found out again."""
    outcome = Outcome(profile.name)
    if fixed:
        outcome.report, outcome.error = fixed.report, fixed.error
        outcome.fixed = asdict(fixed.change) if fixed.change else {}
    if outcome.error:
        return outcome
    with outcome.catching():
        if request.push:
            _build_and_push(context, profile, request, request.push, outcome)
        else:
            with _built(context, profile, request, outcome):
                pass
    if isinstance(outcome.error, EnvbuildError) and not (outcome.image or request.offline):
        fix = fix_for_error(context, outcome.error, profile, fresh_lock(profile))
        outcome.error = with_fix(outcome.error, fix)
    return outcome


@contextmanager
def _built(
    context: Context, profile: Profile, request: BuildRequest, outcome: Outcome, on_layer: OnLayer | None = None
) -> Iterator[LocalImage]:
    """Build the image, validate it, and note both in the outcome. Its layers can be read until the block ends.

    If the outcome has a report on this very image already, that stands.
    """
    gpus = _checked_gpus(request)
    started = time.monotonic()
    route = _route(context, profile, request)
    locked = _locked(context, profile, request)
    locked.tell_about_folders(context.progress)
    with route.build(locked, offline=request.offline, on_layer=on_layer) as built:
        seconds = round(time.monotonic() - started, 2)
        local = built.called(request.tags[0]) if request.tags else built
        report = outcome.report
        if request.validate and not (report and report.image_id == local.image.id):
            report = validate_local(context, local, gpus, profile, offline=request.offline, built_from=locked.recipe)
        local = _give_names(context, local, request.tags, report)
        outcome.image, outcome.image_id = local.name, local.image.id
        outcome.report = replace(report, image=local.name, build_seconds=seconds) if report else None
        yield local


def _checked_gpus(request: BuildRequest) -> GpuSelection | None:
    """The GPUs that are asked for. What is wrong with them, or with a tag, is said before any work."""
    for tag in request.tags:
        if Reference.parse(tag).digest:
            raise InputError(f"{tag} has a digest, so it cannot be a tag", "write NAME:TAG")
    return select_gpus(request.gpus)


def _route(context: Context, profile: Profile, request: BuildRequest) -> Route:
    context.signer(request.sign)  # a wrong key is said before any work
    context.signing_key = request.sign
    if not profile.lock_path.exists() and not profile.parent:  # a wrong profile is said before a host's limits
        accepted_plan(check_profile(context, profile), context.progress)
    return route_for(context, profile, () if request.pushes_tags else request.tags, will_probe=request.validate)


def _locked(context: Context, profile: Profile, request: BuildRequest) -> LockedProfile:
    locked = context.locked(profile) if request.locked or request.offline else lock_if_missing(context, profile)
    if not request.offline:
        require_good_parent(context, profile, locked.lock)
    return locked


def _give_names(context: Context, local: LocalImage, names: Sequence[str], report: Report | None) -> LocalImage:
    """Name the image, unless it has failed: then the names stay on the last good one."""
    decision = decide(kept_reports(local.image.id, context.cache_dir), LOCAL_NAMES)
    if not decision.refusal or decision.verdict is None:
        local.give_names(names)
        return local
    if not (report and report.has_failed):
        context.progress.warn(f"{local.name} {decision.refusal}, so it does not get its tags", decision.fix)
    return local.called(local.lasting_name)


def _build_and_push(
    context: Context, profile: Profile, request: BuildRequest, push: PushRequest, outcome: Outcome
) -> None:
    # These come before the build, so that what is wrong with them is said first.
    if request.dotenv:
        require_replaceable(request.dotenv)
    typed = [push.to] if push.to else request.tags or [profile.image]
    destinations = [parse_destination(place, profile.name) for place in typed]
    signer = context.signer(push.sign)

    if request.skip_published:
        _locked(context, profile, request)
        reuse_published(context, profile, destinations, push, request.gpus if request.validate else False, outcome)
    if outcome.report is None or not request.skip_published:
        _push_while_building(context, profile, request, push, destinations, outcome)
    if outcome.published and request.dotenv:
        published = context.remote_image(Reference.parse(outcome.published["reference"]))
        write_text(request.dotenv, dotenv_text(published, signer))


def _push_while_building(
    context: Context,
    profile: Profile,
    request: BuildRequest,
    push: PushRequest,
    destinations: list[Reference],
    outcome: Outcome,
) -> None:
    """Blobs go up while the image is built and validated. No manifest does before the gate allows it."""
    with ExitStack() as stack:
        uploads = [stack.enter_context(uploads_to(context, destination)) for destination in destinations]

        def start_uploads(layer: Layer) -> None:
            for upload in uploads:
                upload.start(layer)

        local = stack.enter_context(_built(context, profile, request, outcome, start_uploads))
        if outcome.report and outcome.report.has_failed:
            return
        pushed = [push_image(context, local, upload, push) for upload in uploads]
        outcome.published = asdict(pushed[0])
