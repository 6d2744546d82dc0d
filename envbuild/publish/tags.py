"""Tags in a registry. `move_tags` is the only code that moves one, and it asks the gate first."""

import re
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from envbuild.common.errors import EnvbuildError, InputError
from envbuild.oci.artifacts import is_artifact_tag
from envbuild.oci.platforms import images_in, manifest_for
from envbuild.oci.reference import Reference
from envbuild.oci.registry import Repository
from envbuild.oci.remote import RemoteImage
from envbuild.publish.evidence import known_reports
from envbuild.publish.gate import Policy, require_allowed
from envbuild.publish.signing import Signer, Trust
from envbuild.recipe.labels import Identity
from envbuild.validation.report import Verdict

# `build --jobs` may push two platforms at once, and each reads the tag before it writes it.
_MOVING = threading.Lock()


def tags_to_move(identity: Identity, destination: Reference, policy: Policy) -> list[str]:
    """The readable tag, unless this is a candidate, and the tag that the destination names."""
    tags = [destination.tag] if policy.candidate else [identity.readable_tag, destination.tag]
    return [tag for tag in dict.fromkeys(tags) if tag not in ("", identity.immutable_tag)]


def require_movable(tags: Sequence[str], repository: Repository, digest: str = "") -> None:
    """Refuse a tag that evidence is kept under, or that another image than `digest` holds as its immutable one."""
    for tag in tags:
        repository.reference.tagged(tag)  # raises unless it is a valid tag
        if is_artifact_tag(tag) or _is_anothers_immutable_tag(tag, repository, digest):
            raise InputError(f"{tag} is an immutable tag", "choose another tag")


def _is_anothers_immutable_tag(tag: str, repository: Repository, digest: str) -> bool:
    holder = repository.manifest(tag) if re.search(r"-[0-9a-f]{16}$", tag) else None
    if holder is None or holder.digest == digest:
        return False
    return tag == Identity.of(RemoteImage(repository, holder).labels).immutable_tag


def holders_of(tag: str, repository: Repository) -> dict[str, RemoteImage]:
    """The images of envbuild's that the tag gives now, by architecture."""
    digest = repository.digest_of(tag)
    images = images_in(repository, repository.existing(digest)) if digest else []
    with suppress(InputError, KeyError, ValueError):  # the tag may be on something that is no image for Linux
        return {image.architecture: image for image in images if Identity.of(image.labels).is_envbuilds}
    return {}


def move_tags(
    images: Sequence[RemoteImage],
    tags: Sequence[str],
    policy: Policy,
    cache_dir: Path,
    *,
    trust: Trust | None = None,
    signer: Signer | None = None,
) -> Verdict | None:
    """Point the tags at the images' very bytes, if the reports of each, there and in the store, allow.

    There is one image for each platform. A tag keeps what it has for any other platform. Return the first's verdict.
    """
    policy = replace(policy, moves_tags=bool(tags))
    verdicts = [require_allowed(str(one.reference), known_reports(one, cache_dir, trust), policy) for one in images]
    for tag in tags:
        with _MOVING:
            _move(tag, images, signer)
    return verdicts[0]


def _move(tag: str, images: Sequence[RemoteImage], signer: Signer | None) -> None:
    repository = images[0].repository
    members = {image.architecture: image for image in images}
    if Identity.of(images[0].labels).is_envbuilds:  # another tool's image may have several platforms itself
        members = holders_of(tag, repository) | members
    manifest = manifest_for(members.values())
    # A signature of the index vouches for all its images.
    if signer and len(members) > 1 and all(signer.is_signed(repository, image.id) for image in members.values()):
        repository.put_manifest(manifest.digest, manifest)
        signer.sign(repository, [manifest.digest])
    repository.put_tag(tag, manifest)
    if repository.digest_of(tag) != manifest.digest:
        message = f"{repository.reference}:{tag} points elsewhere, since someone else has just moved it"
        raise EnvbuildError(message, "find out who, and move it again if that is right")
