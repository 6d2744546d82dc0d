"""Warns before an image that is known to have failed is run or exported. That is allowed, to look into the failure."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from envbuild.apptainer.record import SifRecord
from envbuild.common.errors import EnvbuildError
from envbuild.engine.images import EngineImage
from envbuild.oci.assembled import AssembledImage
from envbuild.oci.reference import Reference
from envbuild.oci.remote import RemoteImage
from envbuild.operations.context import Context
from envbuild.publish.evidence import known_reports
from envbuild.recipe.labels import Identity
from envbuild.validation.failures import describe, open_failures
from envbuild.validation.kept import kept_reports

_LOOKUP_SECONDS = 3  # the image must still start where its registry is out of reach


def failure_of_image(context: Context, image: EngineImage | RemoteImage | AssembledImage) -> str:
    """How the image has failed, by this host's reports and by those in its registries. Empty if it has not."""
    if isinstance(image, RemoteImage):
        return _failure(context, image.id, [str(image.reference)])
    if isinstance(image, AssembledImage) or not Identity.of(image.labels).is_envbuilds:
        return _failure(context, image.id, [])
    local_names = ("localhost/", "envbuild/")  # some engines list these too, though no registry has them
    published = [name for name in image.digests if not name.removeprefix("docker.io/").startswith(local_names)]
    return _failure(context, image.id, published)


def failure_of_sif(context: Context, record: SifRecord) -> str:
    if failure := _failure(context, record.image_id, [record.reference] if record.reference else []):
        return failure
    was_retested = any(report.retests for report in kept_reports(record.image_id, context.cache_dir))
    return "" if was_retested else record.failure


def warn_of_failure(context: Context, name: str, failure: str) -> None:
    if failure:
        context.progress.warn(
            f"{name} {failure}\n  fix: do not rely on its results; `envbuild validate` shows the check"
        )


def _failure(context: Context, image_id: str, references: Iterable[str]) -> str:
    reports = kept_reports(image_id, context.cache_dir)
    impatient = Context(replace(context.settings, network_timeout=_LOOKUP_SECONDS))
    for reference in references:
        with suppress(EnvbuildError):
            reports += known_reports(impatient.remote_image(Reference.parse(reference)), context.cache_dir)
    failures = open_failures(reports)
    return describe(failures) if failures else ""
