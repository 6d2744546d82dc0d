"""`build --push`: from a profile to a digest in a registry."""

from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from envbuild.common.errors import HostError
from envbuild.common.files import write_text
from envbuild.engine.gpus import select_gpus
from envbuild.engine.images import find_image
from envbuild.oci.image import Layer
from envbuild.oci.reference import Reference
from envbuild.oci.remote import RemoteImage
from envbuild.operations.build import BuildRequest, Built, building, lock_if_needed
from envbuild.operations.outcome import Outcome
from envbuild.operations.overwriting import require_replaceable
from envbuild.operations.push import Pushed, push_image, uploads_to
from envbuild.operations.validate import validate_target
from envbuild.profile.model import Profile
from envbuild.publish.evidence import attach_report, attached_reports, known_reports
from envbuild.publish.gate import Policy
from envbuild.publish.signing import Signer
from envbuild.publish.tags import move_tags, require_movable, tags_to_move
from envbuild.recipe.labels import Identity
from envbuild.session.context import Context
from envbuild.session.locate import LocalImage, parse_destination, published_image
from envbuild.validation.failures import current_reports, overall_verdict, with_retests
from envbuild.validation.report import Report, Verdict


@dataclass(frozen=True)
class ReleaseRequest:
    """With `skip_published`, an image that the registry has is not built again. `dotenv` is for later CI jobs."""

    policy: Policy
    to: str | None = None
    skip_published: bool = False
    dotenv: Path | None = None
    sign: str | None = None  # a key; then only what that key has signed counts as published


def build_and_release(
    context: Context, profile: Profile, build: BuildRequest, release: ReleaseRequest | None
) -> Outcome:
    """Build and validate the image. With a release request, also push it."""
    outcome = Outcome(profile.name)
    with outcome.catching():
        if release:
            _release(context, profile, build, release, outcome)
        else:
            with building(context, profile, build) as built:
                _note(built, outcome)
    return outcome


def _note(built: Built, outcome: Outcome) -> None:
    outcome.report, outcome.image, outcome.image_id = built.report, built.local.name, built.local.image.id


def _release(
    context: Context, profile: Profile, build: BuildRequest, release: ReleaseRequest, outcome: Outcome
) -> None:
    build = replace(build, pushes_tags=not release.to)
    if release.dotenv:
        require_replaceable(release.dotenv)
    # Before the build, so that a missing destination is said first.
    typed = [release.to] if release.to else build.tags or [profile.image]
    destinations = [parse_destination(place, profile.name) for place in typed]
    signer = context.signer(release.sign)
    existing = _existing(context, profile, build, destinations, signer) if release.skip_published else []
    if existing:
        report = outcome.report = _judge_existing(context, existing, build.gpus if build.validate else False, signer)
        if report.has_failed:
            return
        pairs = zip(existing, destinations, strict=True)
        pushed = [_tag_existing(context, image, place, report, release.policy, signer) for image, place in pairs]
    else:
        pushed = _build_and_push(context, profile, build, destinations, release, outcome)
    if not pushed:
        return
    outcome.published = asdict(pushed[0])
    if release.dotenv:
        write_text(release.dotenv, _ci_variables(context.remote_image(Reference.parse(pushed[0].reference)), signer))


def _build_and_push(
    context: Context,
    profile: Profile,
    build: BuildRequest,
    destinations: list[Reference],
    release: ReleaseRequest,
    outcome: Outcome,
) -> list[Pushed]:
    """Blobs go up while the image is built and validated. No manifest does before the gate allows it."""
    with ExitStack() as stack:
        uploads = [stack.enter_context(uploads_to(context, destination)) for destination in destinations]

        def start_uploads(layer: Layer) -> None:
            for upload in uploads:
                upload.start(layer)

        built = stack.enter_context(building(context, profile, build, start_uploads))
        _note(built, outcome)
        if built.report and built.report.has_failed:
            return []
        local = _as_it_is_now(context, built.local) if isinstance(built.local, LocalImage) else built.local
        return [push_image(context, local, upload, release.policy, context.signer(release.sign)) for upload in uploads]


def _existing(
    context: Context, profile: Profile, build: BuildRequest, destinations: list[Reference], signer: Signer | None
) -> list[RemoteImage]:
    """The image at each destination, if all of them have it under today's input hash, and with a report."""
    lock_if_needed(context, profile, build)
    images = []
    for destination in destinations:
        repository = context.repository(destination).for_pushing()
        image = published_image(context, profile, destination)
        if image is None or (signer and not signer.is_signed(repository, image.id)):
            return []
        if not attached_reports(image, signer):
            return []
        images.append(image)
    context.progress.step(f"{images[0].reference} has the same input hash, so nothing is built")
    return images


def _judge_existing(context: Context, images: list[RemoteImage], gpus: str | bool, signer: Signer | None) -> Report:
    """The report that decides. An image that has yet to pass is validated now, if a GPU is wanted."""
    known = known_reports(images[0], context.cache_dir, signer)
    verdict = overall_verdict(known)
    if verdict == Verdict.PASSED or not gpus:
        return [report for report in current_reports(known) if report.verdict == verdict][-1]
    report = with_retests(validate_target(context, images[0].reference, select_gpus(gpus)), known)
    for image in images:
        if report.image_id in image.ids:
            attach_report(image, report, signer)
    return report


def _tag_existing(
    context: Context, image: RemoteImage, destination: Reference, report: Report, policy: Policy, signer: Signer | None
) -> Pushed:
    moving = tags_to_move(Identity.of(image.labels), destination, policy)
    require_movable(moving, image.repository, image.id)
    verdict = move_tags([image], moving, policy, context.cache_dir, trust=signer, signer=signer)
    return Pushed(report.name, report.image_id, str(image.reference), image.id, tuple(moving), verdict)


def _as_it_is_now(context: Context, local: LocalImage) -> LocalImage:
    """The very image that was validated, with the tags that it has been given since."""
    image = find_image(context.engine, local.image.id)
    if image is None:
        raise HostError(f"{local.name} was removed from the engine before it was pushed", "build it again")
    return LocalImage(image, local.name)


def _ci_variables(image: RemoteImage, signer: Signer | None) -> str:
    """A dotenv file for the jobs that validate and promote the image.

    Each value has two names, since a project's own variable called IMAGE outranks a dotenv file.
    """
    passes = [report for report in attached_reports(image, signer) if report.verdict == Verdict.PASSED]
    capabilities = sorted({card.capability for report in passes for card in report.validated_cards})
    tag, passed_on = Identity.of(image.labels).readable_tag, ",".join(capabilities)
    lines = [f"IMAGE={image.reference}", f"IMAGE_TAG={tag}", f"IMAGE_PASSED_ON={passed_on}"]
    lines += [f"ENVBUILD_IMAGE={image.reference}", f"ENVBUILD_IMAGE_TAG={tag}", f"ENVBUILD_PASSED_ON={passed_on}"]
    return "".join(line + "\n" for line in lines)
