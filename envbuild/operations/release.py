"""`build --push`: from a profile to a digest in a registry."""

from dataclasses import asdict, dataclass
from pathlib import Path

from envbuild.common.errors import HostError
from envbuild.common.files import write_text
from envbuild.engine.gpus import select_gpus
from envbuild.engine.images import find_image
from envbuild.oci.reference import Reference
from envbuild.oci.remote import RemoteImage
from envbuild.operations.build import BuildRequest, build_and_validate, lock_if_needed
from envbuild.operations.context import Context
from envbuild.operations.locate import LocalImage, parse_destination, published_image
from envbuild.operations.outcome import Outcome
from envbuild.operations.push import Pushed, push_image
from envbuild.operations.validate import validate_target
from envbuild.profile.model import Profile
from envbuild.publish.evidence import attach_report, attached_reports, known_reports
from envbuild.publish.gate import Policy
from envbuild.publish.tags import move_tags, require_movable, tags_to_move
from envbuild.recipe.labels import Identity
from envbuild.validation.failures import current_reports, overall_verdict, with_retests
from envbuild.validation.report import Report, Verdict


@dataclass(frozen=True)
class ReleaseRequest:
    """With `skip_published`, an image that the registry has is not built again. `dotenv` is for later CI jobs."""

    policy: Policy
    to: str | None = None
    skip_published: bool = False
    dotenv: Path | None = None


def build_and_release(
    context: Context, profile: Profile, build: BuildRequest, release: ReleaseRequest | None
) -> Outcome:
    """Build and validate the image. With a release request, also push it."""
    outcome = Outcome(profile.name)
    with outcome.catching():
        if release:
            _release(context, profile, build, release, outcome)
        else:
            outcome.report = build_and_validate(context, profile, build)
    return outcome


def _release(
    context: Context, profile: Profile, build: BuildRequest, release: ReleaseRequest, outcome: Outcome
) -> None:
    # Before the build, so that a missing destination is said first.
    typed = [release.to] if release.to else build.tags or [profile.image]
    destinations = [parse_destination(place, profile.name) for place in typed]
    existing = _existing(context, profile, build, destinations) if release.skip_published else []
    if existing:
        outcome.report = _judge_existing(context, existing, build.gpus)
    else:
        outcome.report = build_and_validate(context, profile, build)
    if outcome.report.has_failed:
        return
    pushed = []
    for index, destination in enumerate(destinations):
        if existing:
            pushed.append(_tag_existing(context, existing[index], destination, outcome.report, release.policy))
        else:
            pushed.append(push_image(context, _image_of(context, outcome.report), destination, release.policy))
    outcome.published = asdict(pushed[0])
    if release.dotenv:
        write_text(release.dotenv, _ci_variables(context.remote_image(Reference.parse(pushed[0].reference))))


def _existing(
    context: Context, profile: Profile, build: BuildRequest, destinations: list[Reference]
) -> list[RemoteImage]:
    """The image at each destination, if all of them have it under today's input hash, and with a report."""
    lock_if_needed(context, profile, build)
    images = []
    for destination in destinations:
        image = published_image(context, profile, destination)
        if image is None or not attached_reports(image):
            return []
        images.append(image)
    context.progress.step(f"{images[0].reference} has the same input hash, so nothing is built")
    return images


def _judge_existing(context: Context, images: list[RemoteImage], gpus: str | bool) -> Report:
    """The report that decides. An image that has yet to pass is validated now, if a GPU is wanted."""
    known = known_reports(images[0], context.cache_dir)
    verdict = overall_verdict(known)
    if verdict == Verdict.PASSED or not gpus:
        return [report for report in current_reports(known) if report.verdict == verdict][-1]
    report = with_retests(validate_target(context, images[0].reference, select_gpus(gpus)), known)
    for image in images:
        if report.image_id in image.ids:
            attach_report(image, report)
    return report


def _tag_existing(
    context: Context, image: RemoteImage, destination: Reference, report: Report, policy: Policy
) -> Pushed:
    moving = tags_to_move(Identity.of(image.labels), destination, policy)
    require_movable(moving, image.repository, image.id)
    verdict = move_tags(image, moving, policy, context.cache_dir)
    return Pushed(report.name, report.image_id, str(image.reference), image.id, tuple(moving), verdict)


def _image_of(context: Context, report: Report) -> LocalImage:
    """The very image that was validated, whatever has been edited since."""
    image = find_image(context.engine, report.image_id)
    if image is None:
        raise HostError(f"{report.image} was removed from the engine before it was pushed", "build it again")
    return LocalImage(image, report.image)


def _ci_variables(image: RemoteImage) -> str:
    """A dotenv file for the jobs that validate and promote the image."""
    passes = [report for report in attached_reports(image) if report.verdict == Verdict.PASSED]
    capabilities = sorted({card.capability for report in passes for card in report.validated_cards})
    lines = [
        f"IMAGE={image.reference}",
        f"IMAGE_TAG={Identity.of(image.labels).readable_tag}",
        f"IMAGE_PASSED_ON={','.join(capabilities)}",
    ]
    return "".join(line + "\n" for line in lines)
