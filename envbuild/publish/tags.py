"""Tags in a registry. `move_tags` is the only code that moves one, and it asks the gate first."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from envbuild.common.errors import EnvbuildError, InputError
from envbuild.oci.artifacts import is_artifact_tag
from envbuild.oci.reference import Reference
from envbuild.oci.registry import Repository
from envbuild.oci.remote import RemoteImage
from envbuild.publish.evidence import known_reports
from envbuild.publish.gate import Policy, require_allowed
from envbuild.publish.signing import Trust
from envbuild.recipe.labels import Identity
from envbuild.validation.report import Verdict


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


def move_tags(
    image: RemoteImage, tags: Sequence[str], policy: Policy, cache_dir: Path, trust: Trust | None = None
) -> Verdict | None:
    """Point the tags at the image's very bytes, if its reports, there and in the store, allow. Return its verdict."""
    policy = replace(policy, moves_tags=bool(tags))
    verdict = require_allowed(str(image.reference), known_reports(image, cache_dir, trust), policy)
    for tag in tags:
        image.repository.put_tag(tag, image.manifest)
        if image.repository.digest_of(tag) != image.id:
            message = f"{image.repository.reference}:{tag} points elsewhere, since someone else has just moved it"
            raise EnvbuildError(message, "find out who, and move it again if that is right")
    return verdict
