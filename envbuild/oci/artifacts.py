"""Files that are attached to an image in its registry, as OCI referrers.

Where a registry has no referrers API, the list of them is an index under the tag sha256-DIGEST.
"""

from collections.abc import Mapping
from dataclasses import replace

from envbuild.oci.manifest import OCI_INDEX, OCI_MANIFEST, Descriptor, Manifest
from envbuild.oci.remote import RemoteImage

_EMPTY = "application/vnd.oci.empty.v1+json"
_TITLE = "org.opencontainers.image.title"


def artifacts_of(image: RemoteImage) -> list[Manifest]:
    repository = image.repository
    digests = [entry.digest for entry in (*repository.referrers(image.id), *_fallback_entries(image))]
    listed = {_own_tag(image, digest) for digest in digests}
    unlisted = [tag for tag in repository.tags() if tag.startswith(_fallback_tag(image) + ".") and tag not in listed]
    manifests = [repository.manifest(version) for version in dict.fromkeys([*digests, *unlisted])]
    return [manifest for manifest in manifests if manifest and manifest.subject == image.id]


def attachments_of(image: RemoteImage, kind: str) -> list[dict[str, bytes]]:
    """Each attachment of this kind, as its files by name."""
    attachments = []
    for artifact in artifacts_of(image):
        if artifact.artifact_type == kind:
            names = {layer.annotations.get(_TITLE, ""): layer.digest for layer in artifact.layers}
            attachments.append({name: image.repository.blob(digest) for name, digest in names.items()})
    return attachments


def attach(image: RemoteImage, kind: str, files: Mapping[str, bytes]) -> None:
    layers = [
        Descriptor(kind, image.repository.put_blob(data), len(data), {_TITLE: name}) for name, data in files.items()
    ]
    image.repository.put_blob(b"{}")
    artifact = Manifest.of(
        OCI_MANIFEST,
        artifactType=kind,
        config=Descriptor.of(_EMPTY, b"{}").as_json(),
        layers=[layer.as_json() for layer in layers],
        subject=image.manifest.descriptor.as_json(),
    )
    put_artifact(image, artifact)


def put_artifact(image: RemoteImage, artifact: Manifest) -> None:
    """Upload the manifest of an artifact whose blobs the repository has, and list it under the image."""
    repository = image.repository
    if repository.put_manifest(artifact.digest, artifact):
        return
    # Two hosts that update the fallback index at once can lose an entry, so each artifact gets a tag as well.
    repository.put_manifest(_own_tag(image, artifact.digest), artifact)
    entries = [entry for entry in _fallback_entries(image) if entry.digest != artifact.digest]
    entries.append(replace(artifact.descriptor, artifact_type=artifact.artifact_type))
    index = Manifest.of(OCI_INDEX, manifests=[entry.as_json() for entry in entries])
    repository.put_manifest(_fallback_tag(image), index)


def is_artifact_tag(tag: str) -> bool:
    return tag.startswith("sha256-")


def _fallback_tag(image: RemoteImage) -> str:
    return image.id.replace(":", "-")


def _own_tag(image: RemoteImage, artifact_digest: str) -> str:
    return f"{_fallback_tag(image)}.{artifact_digest.removeprefix('sha256:')[:12]}"


def _fallback_entries(image: RemoteImage) -> list[Descriptor]:
    index = image.repository.manifest(_fallback_tag(image))
    return index.children if index else []
