"""Warns before an image that is known to have failed is run or exported. It is allowed, to look into the failure."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from envbuild.common import layout
from envbuild.common.errors import EnvbuildError
from envbuild.common.progress import Progress
from envbuild.engine.client import Image
from envbuild.publish.evidence import PublishedImage
from envbuild.settings import Settings
from envbuild.validation.failures import describe, open_failures
from envbuild.validation.kept import kept_reports

_PATIENCE = 3  # seconds: the image must still start where its registry is out of reach


def published_places(image: Image) -> list[str]:
    """The references that one of our images was pulled from or pushed to. Some engines list local names too."""
    if layout.LABEL_INPUT_HASH not in image.labels:
        return []
    return [
        name for name in image.digests if not name.removeprefix("docker.io/").startswith(("localhost/", "envbuild/"))
    ]


def failure_of(image_id: str, references: Iterable[str], settings: Settings) -> str:
    """How the image has failed, by this host's reports and by those in its registries. Empty if it has not."""
    reports = kept_reports(image_id, settings.cache_dir)
    for reference in references:
        with suppress(EnvbuildError):
            reports += PublishedImage.find(reference, replace(settings, network_timeout=_PATIENCE)).known_reports()
    failures = open_failures(reports)
    return describe(failures) if failures else ""


def warn_of_failure(name: str, failure: str, progress: Progress) -> None:
    if failure:
        progress.warn(f"{name} {failure}\n  fix: do not rely on its results; `envbuild validate` shows the check")
