"""`build --push`: from a profile to a digest in a registry."""

from collections.abc import Sequence
from dataclasses import replace

from envbuild.common import layout
from envbuild.common.errors import HostError
from envbuild.common.progress import Progress
from envbuild.engine.client import connect
from envbuild.operations.build import prepare
from envbuild.operations.push import Pushed, destination, find_published, push_image, tags_to_move
from envbuild.operations.targets import validate
from envbuild.profile.model import Profile
from envbuild.publish.evidence import PublishedImage
from envbuild.publish.gate import Policy
from envbuild.publish.tags import move_tags, require_movable
from envbuild.settings import Settings
from envbuild.validation.failures import current_reports, overall_verdict, with_retests
from envbuild.validation.report import Report


class Release:
    """Made before the build, so that a missing destination is said first."""

    def __init__(
        self,
        profile: Profile,
        to: str | None,
        tags: Sequence[str],
        policy: Policy,
        settings: Settings,
        progress: Progress,
    ) -> None:
        self.profile, self.policy, self.settings, self.progress = profile, policy, settings, progress
        places = [to] if to else tags or [profile.image]
        self.destinations = [destination(profile.name, place) for place in places]

    def existing(self, locked: bool) -> list[PublishedImage]:
        """The image at each destination, if all have it under the same input hash, and with a report."""
        recipe = prepare(self.profile, self.settings, locked, self.progress)
        found = [find_published(recipe, str(where)) for where in self.destinations]
        images = [image for image in found if image and image.reports()]
        if len(images) < len(found):
            return []
        self.progress.step(f"{images[0].reference} has the same input hash, so nothing is built")
        return images

    def judge_existing(self, images: list[PublishedImage], gpus: str | bool) -> Report:
        """The report that decides. An image that has yet to pass is validated now, if a GPU is wanted."""
        known = images[0].known_reports()
        verdict = overall_verdict(known)
        if verdict == "passed" or not gpus:
            return next(report for report in reversed(current_reports(known)) if report.verdict == verdict)
        report = validate(str(images[0].reference), self.settings, gpus=gpus, progress=self.progress)
        report = with_retests(report, known)
        for image in images:
            if image.has_id(report.image_id):
                image.attach_report(report)
        return report

    def tag_existing(self, images: list[PublishedImage], report: Report) -> Pushed:
        pushed = []
        for image, where in zip(images, self.destinations, strict=True):
            moving = tags_to_move(image.labels, where, self.policy.candidate)
            require_movable(moving, image.repository, image.manifest.digest)
            verdict = move_tags(image, moving, replace(self.policy, moves_tags=bool(moving)))
            reference, digest = str(image.reference), image.manifest.digest
            pushed.append(Pushed(report.name, report.image_id, reference, digest, tuple(moving), verdict))
        return pushed[0]

    def push(self, report: Report) -> Pushed:
        """The very image of the report, whatever has been edited since."""
        engine = connect(self.settings)
        image = engine.image(report.image_id)
        if image is None:
            raise HostError(f"{report.image} was removed from the engine before it was pushed", "build it again")
        pushed = [
            push_image(engine, image, report.image, str(where), self.policy, self.progress)
            for where in self.destinations
        ]
        return pushed[0]


def ci_variables(pushed: Pushed, settings: Settings) -> str:
    """A dotenv file for the jobs that validate and promote the image."""
    image = PublishedImage.find(pushed.reference, settings)
    cards = (card for report in image.reports() if report.verdict == "passed" for card in report.gpus)
    passed_on = ",".join(sorted({card.capability for card in cards if card.validated}))
    return f"IMAGE={image.reference}\nIMAGE_TAG={image.labels[layout.LABEL_TAG]}\nIMAGE_PASSED_ON={passed_on}\n"
