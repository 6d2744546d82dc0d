"""Whether an image is known to have failed validation. Then it is exported, or given a job, only on request."""

from collections.abc import Iterable
from dataclasses import replace

from envbuild.apptainer.record import SifRecord
from envbuild.common.errors import EnvbuildError
from envbuild.engine.images import EngineImage
from envbuild.oci.assembled import AssembledImage
from envbuild.oci.reference import Reference
from envbuild.oci.remote import RemoteImage
from envbuild.publish.evidence import known_reports
from envbuild.recipe.labels import Identity
from envbuild.session.context import Context
from envbuild.validation.failures import describe, open_failures
from envbuild.validation.kept import kept_reports
from envbuild.validation.report import Report

_LOOKUP_SECONDS = 3  # the image must still start where its registry is out of reach


def failure_of_image(context: Context, image: EngineImage | RemoteImage | AssembledImage) -> str:
    """How the image has failed, by this host's reports and by those in its registries. Empty if it has not."""
    if isinstance(image, RemoteImage):  # its registry answers, so evidence that cannot be read there is an error
        return _failure([*kept_reports(image.id, context.cache_dir), *known_reports(image, context.cache_dir)])
    return _failure(_reports(context, image.id, places_of(context, image)))


def failure_of_sif(context: Context, record: SifRecord) -> str:
    reports = _reports(context, record.image_id, filter(None, (record.reference, *record.published_at)))
    was_retested = any(report.retests for report in reports)
    return _failure(reports) or ("" if was_retested else record.failure)


def places_of(context: Context, image: EngineImage | AssembledImage) -> tuple[str, ...]:
    """Each REPOSITORY@DIGEST under which an image of this host is published, or would be."""
    identity = Identity.of(image.labels)
    if not identity.is_envbuilds:
        return ()
    if isinstance(image, EngineImage):
        local_names = ("localhost/", "envbuild/")  # some engines list these too, though no registry has them
        return tuple(name for name in image.digests if not name.removeprefix("docker.io/").startswith(local_names))
    # Every host assembles the same digest, so another may have pushed it to the profile's `image`.
    repositories = [identity.repository, *_pushed_to(context, image)]
    return tuple(f"{repository}@{image.id}" for repository in dict.fromkeys(repositories) if repository)


def note_push(context: Context, image: AssembledImage, destination: Reference) -> None:
    """Remember where an image of the direct route has gone, as an engine does for its own."""
    context.layers.records.write(f"pushed {image.id}", sorted({*_pushed_to(context, image), destination.repository}))


def _pushed_to(context: Context, image: AssembledImage) -> list[str]:
    return context.layers.records.read(f"pushed {image.id}") or []


def refuse_failure(context: Context, name: str, failure: str, *, allow_failed: bool) -> None:
    if failure and not allow_failed:
        fix = (
            "`envbuild validate` shows the check. Correct the profile, or repair the host and validate there again; "
            "to look into the failure, pass --allow-failed"
        )
        raise EnvbuildError(f"{name} {failure}", fix)
    warn_of_failure(context, name, failure)


def warn_of_failure(context: Context, name: str, failure: str) -> None:
    if failure:
        context.progress.warn(
            f"{name} {failure}\n  fix: do not rely on its results; `envbuild validate` shows the check"
        )


def _reports(context: Context, image_id: str, places: Iterable[str]) -> list[Report]:
    reports = kept_reports(image_id, context.cache_dir)
    impatient = Context(replace(context.settings, network_timeout=_LOOKUP_SECONDS))
    for reference in map(Reference.parse, places):
        try:
            if impatient.repository(reference).digest_of(reference.version):
                reports += known_reports(impatient.remote_image(reference), context.cache_dir)
        except EnvbuildError as error:
            context.progress.warn(
                f"whether the image has failed on another host is unknown: {error.message}\n"
                f"  fix: where its registry answers, run `envbuild inspect {reference}`"
            )
    return reports


def _failure(reports: Iterable[Report]) -> str:
    failures = open_failures(reports)
    return describe(failures) if failures else ""
