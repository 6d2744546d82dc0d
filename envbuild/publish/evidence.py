"""What is attached to a published image: its reports, its SBOM, and its profile and lock."""

import hashlib
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path

from envbuild.common import documents, layout
from envbuild.common.errors import EnvbuildError, InputError
from envbuild.common.progress import SILENT, Progress
from envbuild.lock.model import Lock, parse_lock
from envbuild.oci.artifacts import artifacts_of, attach, attachments_of, files_of, put_artifact
from envbuild.oci.manifest import Manifest
from envbuild.oci.reference import Reference
from envbuild.oci.registry import Repository
from envbuild.oci.remote import RemoteImage, share_manifest
from envbuild.publish.signing import Signer, Trust, copy_signatures
from envbuild.recipe.labels import Identity
from envbuild.recipe.model import FILE_LIST
from envbuild.validation.failures import current_reports, open_failures
from envbuild.validation.kept import kept_reports
from envbuild.validation.origins import WheelOrigin, read_origins
from envbuild.validation.report import Facts, Report, now, parse_report

REPORT = "application/vnd.envbuild.report.v1+json"
INPUTS = "application/vnd.envbuild.inputs.v1"
SBOM = "application/vnd.cyclonedx+json"
PROFILE_FILE, LOCK_FILE, SBOM_FILE = "profile.yaml", "lock.json", "sbom.cdx.json"
_WHEELS_FILE = "wheels.json"
_CREATED = "org.opencontainers.image.created"

# Gives the content of an image's file by its path, or None.
ReadFile = Callable[[str], bytes | None]


def attach_report(
    image: RemoteImage, report: Report, signer: Signer | None = None, progress: Progress = SILENT
) -> None:
    """Attach one report. If the image was pushed with none, its SBOM gains the system's packages now."""
    attached = [_report(image, report)]
    sbom = attached_sbom(image) if report.found.apt else None
    if sbom and not _has_its_own_system(sbom):
        attached.append(_sbom(image, image.read_file, [report], progress))
    if signer:
        signer.sign(image.repository, [artifact.digest for artifact in attached])


def attach_evidence(
    published: RemoteImage,
    read_file: ReadFile,
    reports: Iterable[Report],
    signer: Signer | None = None,
    origins: Sequence[WheelOrigin] = (),
    progress: Progress = SILENT,
) -> None:
    """Attach the reports, and whatever else is missing. `read_file` reads this host's copy of the image.

    A signer signs the image, and only what is attached here: anything else may be a stranger's.
    """
    reports = list(reports)
    attached = []
    earlier = [artifact for artifact in artifacts_of(published) if artifact.kind == INPUTS]
    inputs = inputs_in(read_file) if signer or not earlier else None
    if inputs:
        if origins:  # another host may write the SBOM anew, and knows nothing of the build
            inputs[_WHEELS_FILE] = json.dumps(list(map(asdict, origins)), indent=1).encode()
        date = date_of_push(earlier) if earlier else now()  # the image itself has none
        attached.append(attach(published, INPUTS, inputs, {_CREATED: date} if date else {}))
    sbom = attached_sbom(published)
    if signer or sbom is None or (reports and not _has_its_own_system(sbom)):
        attached.append(_sbom(published, read_file, reports, progress))
    attached += [_report(published, report) for report in reports]
    if signer:
        signer.sign(published.repository, [published.id, *(artifact.digest for artifact in attached)])


def inputs_in(read_file: ReadFile) -> dict[str, bytes]:
    """An image's profile, its lock, and the list of the user's files, which an earlier release's image lacks."""
    files = {name: read_file(f"{layout.HOME}/{name}") for name in (PROFILE_FILE, LOCK_FILE, FILE_LIST)}
    return {name: content for name, content in files.items() if content is not None}


def date_of_push(artifacts: Iterable[Manifest]) -> str:
    """Empty if an earlier release pushed the image."""
    return min(
        (one.annotations[_CREATED] for one in artifacts if _CREATED in one.annotations and one.kind == INPUTS),
        default="",
    )


def claim_report(images: Sequence[RemoteImage], report: Report) -> tuple[RemoteImage, Report]:
    """Which of the images a report is of. One from `envbuild-validate` has no digest, but says what the image holds."""
    if report.image_id:
        return next((image for image in images if report.image_id in image.ids), images[0]), report
    if not report.found.packages and not report.has_failed:
        raise InputError("the report is of a run with --quick, which vouches for no image", "run it without that flag")
    for image in images:
        if _is_of(report, attached_files(image, INPUTS), Identity.of(image.labels).name):
            platform = f"linux/{image.architecture}"
            return image, replace(report, image=str(image.reference), image_id=image.id, platform=platform)
    message = f"the report is of an image with another profile, lock or files than {images[0].reference}"
    raise InputError(message, "run `envbuild-validate --report FILE` in that very digest")


def _is_of(report: Report, inputs: Mapping[str, bytes], name: str) -> bool:
    if FILE_LIST in inputs:
        hashes = {file: hashlib.sha256(inputs[file]).hexdigest() for file in (PROFILE_FILE, LOCK_FILE, FILE_LIST)}
        return bool(report.facts.get("inputs") == hashes)
    # The probe of an earlier release's image tells only its profile's name and its packages.
    locked = parse_lock(inputs[LOCK_FILE], "the attached lock").packages if LOCK_FILE in inputs else []
    found = {package: version.partition("+")[0] for package, version in report.found.packages.items()}
    has_them = bool(locked) and all(found.get(one.name) == one.version.partition("+")[0] for one in locked)
    return has_them and report.name == name and "inputs" not in report.facts


def _report(image: RemoteImage, report: Report) -> Manifest:
    if report.image_id not in image.ids:
        message = f"the report is for image {report.image_id[:19] or 'unknown'}, which is not {image.reference}"
        raise InputError(message, "validate that digest itself")
    return attach(image, REPORT, {"report.json": documents.dump(report.masked()).encode()})


def _sbom(published: RemoteImage, read_file: ReadFile, reports: list[Report], progress: Progress) -> Manifest:
    from envbuild.publish.sbom import make_sbom  # slow to import

    lock = parse_lock(read_file(f"{layout.HOME}/{LOCK_FILE}") or b"", "the image's lock")
    facts = current_reports(reports)[-1].found if reports else Facts.of({})
    origins = read_origins(json.loads(attached_files(published, INPUTS).get(_WHEELS_FILE, b"[]")))
    of_parent = _sbom_of_parent(published, lock.parent.reference, progress) if lock.parent else None
    return attach(published, SBOM, {SBOM_FILE: make_sbom(published.reference, lock, facts, origins, of_parent)})


def _sbom_of_parent(child: RemoteImage, parent: Reference, progress: Progress) -> bytes | None:
    try:
        return attached_sbom(child.another(parent.through(child.repository.network.registry_mirror)))
    except EnvbuildError as error:
        fix = "push again from where the parent's registry answers"
        progress.warn(f"the SBOM lacks what only the parent's lists: {error.message}", fix)
        return None


def _has_its_own_system(sbom: bytes) -> bool:
    """Whether a report of this very image has told its system's packages."""
    return b"pkg:deb/" in sbom and b"envbuild:from-parent" not in sbom


def attached_sbom(image: RemoteImage) -> bytes | None:
    """The fullest one, if there are several."""
    found = [data for files in attachments_of(image, SBOM) for data in files.values()]
    return max(found, key=lambda sbom: (_has_its_own_system(sbom), len(sbom)), default=None)


def attached_reports(image: RemoteImage, trust: Trust | None = None) -> list[Report]:
    """With `trust`, a report that is not signed counts only against the image."""
    return reports_among(artifacts_of(image), image, trust)


def reports_among(artifacts: Iterable[Manifest], image: RemoteImage, trust: Trust | None = None) -> list[Report]:
    reports = []
    for artifact in artifacts:
        if artifact.kind != REPORT:
            continue
        for data in files_of(image, artifact).values():
            report = parse_report(data, f"a report attached to {image.reference}")
            if report.image_id not in image.ids:
                continue
            if trust is None or report.has_failed or trust.is_signed(image.repository, artifact.digest):
                reports.append(report)
    return reports


def known_reports(image: RemoteImage, cache_dir: Path, trust: Trust | None = None) -> list[Report]:
    """What is attached, and the failures that this host has seen and not attached."""
    kept = [report for image_id in image.ids for report in kept_reports(image_id, cache_dir)]
    return [*attached_reports(image, trust), *open_failures(kept)]


def attached_files(image: RemoteImage, kind: str) -> dict[str, bytes]:
    """The files of the attachments of this kind, by name."""
    return {name: data for files in attachments_of(image, kind) for name, data in files.items()}


def attached_lock(image: RemoteImage) -> Lock | None:
    text = attached_files(image, INPUTS).get(LOCK_FILE)
    return parse_lock(text, f"the lock attached to {image.reference}") if text else None


def copy_with_evidence(image: RemoteImage, target: Repository) -> RemoteImage:
    """Put the image in another repository of its registry. The layers are shared if the registry will."""
    copy = RemoteImage(target, image.manifest)
    share_manifest(image.manifest, image.repository, target)
    target.put_manifest(image.id, image.manifest)
    artifacts = artifacts_of(image)
    for artifact in artifacts:
        share_manifest(artifact, image.repository, target)
        put_artifact(copy, artifact)
    copy_signatures([image.id, *(artifact.digest for artifact in artifacts)], image.repository, target)
    return copy
