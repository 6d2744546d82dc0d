"""What is attached to a published image: its reports, its SBOM, and its profile and lock."""

from collections.abc import Iterable
from pathlib import Path

from envbuild.common import documents, layout
from envbuild.common.errors import InputError
from envbuild.lock.model import Lock, parse_lock
from envbuild.oci.artifacts import artifacts_of, attach, attachments_of, put_artifact
from envbuild.oci.image import Image
from envbuild.oci.registry import Repository
from envbuild.oci.remote import RemoteImage, share_manifest
from envbuild.validation.failures import current_reports, open_failures
from envbuild.validation.kept import kept_reports
from envbuild.validation.report import Facts, Report, parse_report

REPORT = "application/vnd.envbuild.report.v1+json"
INPUTS = "application/vnd.envbuild.inputs.v1"
SBOM = "application/vnd.cyclonedx+json"
PROFILE_FILE, LOCK_FILE, SBOM_FILE = "profile.yaml", "lock.json", "sbom.cdx.json"


def attach_report(image: RemoteImage, report: Report) -> None:
    if report.image_id not in image.ids:
        message = f"the report is for image {report.image_id[:19] or 'unknown'}, which is not {image.reference}"
        raise InputError(message, "validate that digest itself")
    attach(image, REPORT, {"report.json": documents.dump(report.masked()).encode()})


def attach_evidence(published: RemoteImage, source: Image, reports: Iterable[Report]) -> None:
    """Attach the reports, and whatever else is missing. The profile and the lock are read from `source`, its copy."""
    reports = list(reports)
    present = {artifact.artifact_type for artifact in artifacts_of(published)}
    if not {INPUTS, SBOM} <= present:
        from envbuild.publish.sbom import make_sbom  # slow to import

        inputs = {name: source.read_file(f"{layout.HOME}/{name}") or b"" for name in (PROFILE_FILE, LOCK_FILE)}
        attach(published, INPUTS, inputs)
        lock = parse_lock(inputs[LOCK_FILE], "the image's lock")
        facts = current_reports(reports)[-1].found if reports else Facts.of({})
        attach(published, SBOM, {SBOM_FILE: make_sbom(published.reference, lock, facts)})
    for report in reports:
        attach_report(published, report)


def attached_reports(image: RemoteImage) -> list[Report]:
    origin = f"a report attached to {image.reference}"
    reports = [parse_report(data, origin) for files in attachments_of(image, REPORT) for data in files.values()]
    return [report for report in reports if report.image_id in image.ids]


def known_reports(image: RemoteImage, cache_dir: Path) -> list[Report]:
    """What is attached, and the failures that this host has seen and not attached."""
    kept = [report for image_id in image.ids for report in kept_reports(image_id, cache_dir)]
    return [*attached_reports(image), *open_failures(kept)]


def attached_files(image: RemoteImage, kind: str) -> dict[str, bytes]:
    """The files of the attachments of this kind, by name."""
    return {name: data for files in attachments_of(image, kind) for name, data in files.items()}


def attached_lock(image: RemoteImage) -> Lock | None:
    text = attached_files(image, INPUTS).get(LOCK_FILE)
    return parse_lock(text, f"the lock attached to {image.reference}") if text else None


def copy_with_evidence(image: RemoteImage, target: Repository) -> RemoteImage:
    """Put the image in another repository of its registry. The layers are shared, and not transferred."""
    copy = RemoteImage(target, image.manifest)
    share_manifest(image.manifest, image.repository, target)
    target.put_manifest(image.id, image.manifest)
    for artifact in artifacts_of(image):
        share_manifest(artifact, image.repository, target)
        put_artifact(copy, artifact)
    return copy
