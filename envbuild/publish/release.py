"""`build --push`: from a profile to a digest in a registry."""

from collections.abc import Sequence

from envbuild import layout
from envbuild.building import prepare
from envbuild.profile.model import Profile
from envbuild.progress import Progress
from envbuild.publish.evidence import PublishedImage
from envbuild.publish.push import Pushed, destination, find_published, push
from envbuild.settings import Settings
from envbuild.validation.report import Report, overall_verdict


class Release:
    """Made before the build, so that a missing destination is said first."""

    def __init__(
        self, profile: Profile, to: str | None, tags: Sequence[str], settings: Settings, progress: Progress
    ) -> None:
        self.profile, self.settings, self.progress = profile, settings, progress
        places = [to] if to else tags or [profile.image]
        self.destinations = [str(destination(profile.name, place)) for place in places]

    def existing(self, locked: bool) -> tuple[Report, Pushed] | None:
        """What the registry has under the same input hash."""
        image = find_published(prepare(self.profile, self.settings, locked, self.progress), self.destinations[0])
        if not image or not (reports := image.reports()):
            return None
        self.progress.step(f"{image.reference} has the same input hash, so nothing is built")
        report = next(report for report in reports if report.verdict == overall_verdict(reports))
        return report, Pushed(
            report.name, report.image_id, str(image.reference), image.manifest.digest, (), report.verdict
        )

    def push(self, allow_unverified: bool, candidate: bool) -> Pushed:
        options = {"allow_unverified": allow_unverified, "candidate": candidate}
        pushed = [
            push(self.profile, self.settings, to=to, progress=self.progress, **options) for to in self.destinations
        ]
        return pushed[0]


def ci_variables(pushed: Pushed, settings: Settings) -> str:
    """A dotenv file for the jobs that validate and promote the image."""
    image = PublishedImage.find(pushed.reference, settings)
    cards = (card for report in image.reports() if report.verdict == "passed" for card in report.gpus)
    passed_on = ",".join(sorted({card.capability for card in cards if card.validated}))
    return f"IMAGE={image.reference}\nIMAGE_TAG={image.labels[layout.LABEL_TAG]}\nIMAGE_PASSED_ON={passed_on}\n"
