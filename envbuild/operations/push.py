"""`push`: sends exactly the image that was validated, with its evidence."""

from dataclasses import dataclass, replace

from envbuild.builders.dockerfile.stages import tag_for_hash
from envbuild.common.errors import EnvbuildError, HostError, InputError
from envbuild.common.progress import SILENT, Progress
from envbuild.engine import transfers
from envbuild.engine.images import EngineImage
from envbuild.oci.reference import Reference
from envbuild.oci.remote import RemoteImage
from envbuild.operations.context import Context
from envbuild.operations.locate import LocalImage, Where, locate, parse_destination
from envbuild.operations.targets import Target, parse_target
from envbuild.profile.model import Profile
from envbuild.publish.evidence import attach_evidence
from envbuild.publish.gate import Policy, require_allowed
from envbuild.publish.tags import move_tags, require_movable, tags_to_move
from envbuild.recipe.labels import Identity
from envbuild.recipe.model import Stage
from envbuild.settings import Settings
from envbuild.validation.kept import kept_reports
from envbuild.validation.report import Verdict


@dataclass(frozen=True)
class Pushed:
    name: str
    image_id: str
    reference: str
    digest: str
    tags: tuple[str, ...]
    verdict: Verdict


def push(
    target: Profile | str,
    settings: Settings | None = None,
    *,
    to: str | None = None,
    allow_unverified: bool = False,
    candidate: bool = False,
    progress: Progress = SILENT,
) -> Pushed:
    """Push a validated image. `to` is REGISTRY/NAME, with one more tag if wanted.

    A candidate does not get its readable tag.
    """
    policy = Policy(allow_unverified=allow_unverified, candidate=candidate)
    return push_target(Context(settings, progress), parse_target(target), to, policy)


def push_target(context: Context, target: Target, to: str | None, policy: Policy) -> Pushed:
    local = locate(context, target, Where.ENGINE)
    identity = Identity.of(local.image.labels)
    if not identity.is_envbuilds:
        fix = "push it with docker, then run `envbuild validate --attach`"
        raise InputError(f"envbuild did not build {local.name}", fix)
    return push_image(context, local, parse_destination(to or identity.repository, local.name), policy)


def push_image(context: Context, local: LocalImage, destination: Reference, policy: Policy) -> Pushed:
    image = local.image
    identity = Identity.of(image.labels)
    moving = tags_to_move(identity, destination, policy)
    reports = kept_reports(image.id, context.cache_dir)
    require_allowed(local.name, reports, replace(policy, moves_tags=bool(moving)))
    # An image built FROM ours inherits its labels, and must not take its tags.
    if tag_for_hash(Stage.IMAGE, identity.input_hash) not in image.tags:
        fix = "push it with docker, or move it with `envbuild promote --to`"
        raise InputError(f"{local.name} was not built by envbuild on this host", fix)
    require_movable(moving, context.repository(destination))

    published = _upload(context, image, destination.tagged(identity.immutable_tag))
    context.progress.step("attaching the evidence")
    attach_evidence(published, image, reports)
    verdict = move_tags(published, moving, policy, context.cache_dir)  # another host may have seen it fail
    tags = (identity.immutable_tag, *moving)
    return Pushed(identity.name, image.id, str(published.reference), published.id, tags, verdict)


def _upload(context: Context, image: EngineImage, reference: Reference) -> RemoteImage:
    """Put the image under its immutable tag, unless it is there already."""
    repository = context.repository(reference)
    if manifest := repository.manifest(reference.tag):
        published = RemoteImage(repository, manifest)
        if image.id not in published.ids:
            raise EnvbuildError(
                f"{reference} already holds another build of the same inputs, and is never overwritten",
                f"validate and promote {published.reference}; `build --skip-published` avoids the second build",
            )
        return published
    context.progress.step(f"pushing {reference}")
    image.add_tag(str(reference))
    try:
        digest = transfers.push(context.engine, reference, context.progress)
    except HostError as error:  # a second attempt gets a fresh token, and keeps the layers that arrived
        context.progress.warn(f"{error.message}; trying again")
        digest = transfers.push(context.engine, reference, context.progress)
    published = context.remote_image(reference)
    if published.id != digest or image.id not in published.ids:
        message = f"{reference} is not the image that was validated; someone else may have pushed at the same time"
        raise EnvbuildError(message, f"validate and promote {published.reference}")
    return published
