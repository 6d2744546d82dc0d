"""An image in a registry, and what is attached to it there: reports, an SBOM, and its profile and lock."""

import json
import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from envbuild.catalog.gpus import Gpu
from envbuild.common import documents, layout
from envbuild.common.errors import InputError
from envbuild.common.files import write_text
from envbuild.oci.reference import Reference
from envbuild.oci.registry import OCI_INDEX, OCI_MANIFEST, Manifest, Repository
from envbuild.profile.folders.recognition import head_of
from envbuild.settings import Settings
from envbuild.validation.failures import current_reports, open_failures
from envbuild.validation.kept import kept_reports
from envbuild.validation.report import Report, parse_report

REPORT = "application/vnd.envbuild.report.v1+json"
INPUTS = "application/vnd.envbuild.inputs.v1"
SBOM = "application/vnd.cyclonedx+json"
_EMPTY = "application/vnd.oci.empty.v1+json"
_TITLE = "org.opencontainers.image.title"


class PublishedImage:
    def __init__(self, repository: Repository, manifest: Manifest) -> None:
        self.repository, self.manifest = repository, manifest

    @classmethod
    def find(cls, name: str, settings: Settings) -> "PublishedImage":
        reference = Reference.parse(name)
        repository = Repository(reference, settings)
        return cls(repository, repository.existing(reference.version))

    @property
    def reference(self) -> Reference:
        return self.repository.reference.at(self.manifest.digest)

    @cached_property
    def image_manifest(self) -> Manifest:
        return self.repository.for_amd64(self.manifest)

    @cached_property
    def labels(self) -> dict[str, str]:
        config = json.loads(self.repository.blob(self.image_manifest.body["config"]["digest"]))
        return dict((config.get("config") or {}).get("Labels") or {})

    @property
    def targets(self) -> list[Gpu]:
        return [Gpu(*entry.rsplit("=", 1)) for entry in self.labels.get(layout.LABEL_TARGETS, "").split(", ") if entry]

    @property
    def size(self) -> int:
        """Compressed, as it is pulled."""
        return sum(layer["size"] for layer in self.image_manifest.body["layers"])

    @property
    def ids(self) -> set[str]:
        """An engine's image ID is the config's digest, or, in the containerd store, the manifest's."""
        return {self.manifest.digest, self.image_manifest.digest, self.image_manifest.body["config"]["digest"]}

    def has_id(self, image_id: str) -> bool:
        return image_id in self.ids

    @property
    def _fallback_tag(self) -> str:
        return self.manifest.digest.replace(":", "-")

    def _fallback_entries(self) -> list[dict[str, Any]]:
        index = self.repository.manifest(self._fallback_tag)
        return list(index.body.get("manifests", ())) if index else []

    def artifacts(self) -> list[Manifest]:
        listed = self.repository.referrers(self.manifest.digest) or []
        versions = [entry["digest"] for entry in (*listed, *self._fallback_entries())]
        own_tags = [tag for tag in self.repository.tags() if tag.startswith(self._fallback_tag + ".")]
        versions += [
            tag for tag in own_tags if not any(version[7:].startswith(tag.partition(".")[2]) for version in versions)
        ]
        found = filter(None, map(self.repository.manifest, dict.fromkeys(versions)))
        return [
            manifest for manifest in found if manifest.body.get("subject", {}).get("digest") == self.manifest.digest
        ]

    def attachments(self, kind: str) -> list[dict[str, bytes]]:
        """Each attachment of this kind, as its files."""
        return [
            {
                layer.get("annotations", {}).get(_TITLE, ""): self.repository.blob(layer["digest"])
                for layer in artifact.body["layers"]
            }
            for artifact in self.artifacts()
            if artifact.body.get("artifactType") == kind
        ]

    def attach(self, kind: str, files: Mapping[str, bytes]) -> None:
        layers = [
            {
                "mediaType": kind,
                "digest": self.repository.put_blob(data),
                "size": len(data),
                "annotations": {_TITLE: name},
            }
            for name, data in files.items()
        ]
        body = {
            "schemaVersion": 2,
            "mediaType": OCI_MANIFEST,
            "artifactType": kind,
            "config": {"mediaType": _EMPTY, "digest": self.repository.put_blob(b"{}"), "size": 2},
            "layers": layers,
            "subject": self.manifest.descriptor,
        }
        self.put_artifact(Manifest(json.dumps(body).encode(), OCI_MANIFEST))

    def put_artifact(self, artifact: Manifest) -> None:
        if self.repository.put_manifest(artifact.digest, artifact):
            return
        # Two hosts that update the fallback index at once can lose an entry, so each artifact gets a tag as well.
        self.repository.put_manifest(f"{self._fallback_tag}.{artifact.digest[7:19]}", artifact)
        entries = [entry for entry in self._fallback_entries() if entry["digest"] != artifact.digest]
        entries.append({**artifact.descriptor, "artifactType": artifact.body.get("artifactType", "")})
        index = {"schemaVersion": 2, "mediaType": OCI_INDEX, "manifests": entries}
        self.repository.put_manifest(self._fallback_tag, Manifest(json.dumps(index).encode(), OCI_INDEX))

    def attach_report(self, report: Report) -> None:
        if not self.has_id(report.image_id):
            message = f"the report is for image {report.image_id[:19] or 'unknown'}, which is not {self.reference}"
            raise InputError(message, "validate that digest itself")
        self.attach(REPORT, {"report.json": documents.dump(report.masked()).encode()})

    def all_reports(self) -> list[Report]:
        origin = f"a report attached to {self.reference}"
        found = (parse_report(data, origin) for files in self.attachments(REPORT) for data in files.values())
        return [report for report in found if self.has_id(report.image_id)]

    def reports(self) -> list[Report]:
        return current_reports(self.all_reports())

    def known_reports(self) -> list[Report]:
        """What is attached, and the failures that this host has seen and not attached."""
        cache_dir = self.repository.settings.cache_dir
        kept = [report for image_id in self.ids for report in kept_reports(image_id, cache_dir)]
        return [*self.all_reports(), *open_failures(kept)]

    def extract(self, folder: Path) -> list[Path]:
        """Write the profile and the lock, to rebuild from, and the SBOM."""
        files = {
            name: data for kind in (INPUTS, SBOM) for found in self.attachments(kind) for name, data in found.items()
        }
        if "lock.json" not in files:
            raise InputError(f"{self.reference} has no profile and lock attached", "only `envbuild push` attaches them")
        stem = Path(self.labels.get(layout.LABEL_NAME, "image")).name
        suffixes = {"profile.yaml": ".yaml", "lock.json": ".lock", "sbom.cdx.json": ".cdx.json"}
        wanted = {folder / (stem + suffix): files[name] for name, suffix in suffixes.items() if name in files}
        for path, data in wanted.items():
            if os.path.lexists(path) and head_of(path, len(data) + 1) != data:
                raise InputError(f"{path} exists, and is different", "name another folder")
        for path, data in wanted.items():
            write_text(path, data.decode())
        return list(wanted)
