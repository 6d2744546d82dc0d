"""Tags in a registry. `move_tags` is the only code that moves one, and it asks the gate first."""

from collections.abc import Sequence

from envbuild.common import layout
from envbuild.common.errors import EnvbuildError, InputError
from envbuild.oci.registry import Repository
from envbuild.publish.evidence import PublishedImage
from envbuild.publish.gate import Policy, require_allowed


def immutable_tag(readable: str, input_hash: str) -> str:
    return f"{readable}-{input_hash[:16]}"


def own_immutable_tag(labels: dict[str, str]) -> str:
    return immutable_tag(labels.get(layout.LABEL_TAG, ""), labels.get(layout.LABEL_INPUT_HASH, ""))


def require_movable(tags: Sequence[str], repository: Repository, digest: str = "") -> None:
    """No tag may be one that an image holds as its immutable one, or one that evidence is kept under."""
    for tag in tags:
        held = repository.manifest(repository.reference.tagged(tag).tag)
        is_another = held is not None and held.digest != digest
        if tag.startswith("sha256-") or (
            held and is_another and tag == own_immutable_tag(PublishedImage(repository, held).labels)
        ):
            raise InputError(f"{tag} is an immutable tag", "choose another tag")


def move_tags(image: PublishedImage, tags: Sequence[str], policy: Policy) -> str:
    """Point the tags at the image's very bytes, if the evidence allows it. Return its verdict."""
    verdict = require_allowed(str(image.reference), image.known_reports(), policy)
    for tag in tags:
        image.repository.put_manifest(tag, image.manifest)
        if image.repository.existing(tag).digest != image.manifest.digest:
            raise EnvbuildError(
                f"{image.repository.reference}:{tag} points elsewhere", "someone else has just moved it"
            )
    return verdict
