"""`inspect`: a published image's evidence, read without its layers."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from envbuild.common.errors import InputError
from envbuild.common.files import write_text
from envbuild.oci.platforms import images_in
from envbuild.oci.reference import Reference
from envbuild.oci.remote import RemoteImage
from envbuild.project.folders.recognition import head_of
from envbuild.publish import evidence
from envbuild.recipe.labels import Identity
from envbuild.session.context import Context
from envbuild.validation.failures import current_reports, overall_verdict
from envbuild.validation.report import Report, Verdict

_SUFFIXES = {evidence.PROFILE_FILE: ".yaml", evidence.LOCK_FILE: ".lock", evidence.SBOM_FILE: ".cdx.json"}


@dataclass(frozen=True)
class Inspection:
    """`size` is what a pull transfers. `platforms` has the digest and the verdict of each image under that name."""

    name: str
    reference: str
    digest: str
    size: int
    labels: dict[str, str]
    verdict: Verdict | None
    reports: list[Report]
    sbom: dict[str, Any] | None
    platform: str
    platforms: dict[str, dict[str, str | None]]


def inspect(context: Context, reference: Reference, extract_to: Path | None = None) -> Inspection:
    """With `extract_to`, also write the profile, the lock and the SBOM into that folder."""
    manifest = context.repository(reference).existing(reference.version)
    image = context.remote_image(reference.at(manifest.digest))
    context.require_platform(str(reference), image.architecture)
    reports = current_reports(evidence.attached_reports(image))
    platforms: dict[str, dict[str, str | None]] = {}
    for one in images_in(image.repository, manifest):
        verdict = overall_verdict(reports if one.id == image.id else evidence.attached_reports(one))
        architecture = image.architecture if one.id == image.id else one.architecture
        platforms[f"linux/{architecture}"] = {"digest": one.id, "verdict": verdict}
    text = evidence.attached_sbom(image)
    sbom = {evidence.SBOM_FILE: text} if text else {}
    if extract_to:
        _extract(context, image, evidence.attached_files(image, evidence.INPUTS) | sbom, extract_to)
    return Inspection(
        name=Identity.of(image.labels).name or str(reference),
        reference=str(image.reference),
        digest=image.id,
        size=image.size,
        labels=image.labels,
        verdict=overall_verdict(reports),
        reports=reports,
        sbom=json.loads(text) if text else None,
        platform=f"linux/{image.architecture}",
        platforms=platforms,
    )


def _extract(context: Context, image: RemoteImage, files: dict[str, bytes], folder: Path) -> None:
    if evidence.LOCK_FILE not in files:
        raise InputError(f"{image.reference} has no profile and lock attached", "only `envbuild push` attaches them")
    stem = Path(Identity.of(image.labels).name or "image").name  # a label must not choose the folder
    wanted = {folder / (stem + suffix): files[name] for name, suffix in _SUFFIXES.items() if name in files}
    for path, data in wanted.items():
        if os.path.lexists(path) and head_of(path, len(data) + 1) != data:
            raise InputError(f"{path} exists, and is different", "name another folder")
    for path, data in wanted.items():
        write_text(path, data.decode())
        context.progress.step(f"wrote {path}")
