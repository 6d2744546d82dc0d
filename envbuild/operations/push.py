"""`push`: sends exactly the image that was validated, with its evidence."""

from contextlib import suppress
from dataclasses import dataclass, replace

from envbuild.building.dockerfile.stages import tag_for_hash
from envbuild.common.errors import EnvbuildError, HostError, InputError
from envbuild.common.platform import platform_named
from envbuild.common.progress import SILENT, Progress
from envbuild.engine import transfers
from envbuild.engine.images import EngineImage
from envbuild.oci.assembled import AssembledImage
from envbuild.oci.connection import RateLimited, Stalled
from envbuild.oci.reference import Reference
from envbuild.oci.registry import Repository
from envbuild.oci.remote import RemoteImage
from envbuild.oci.uploads import Uploads
from envbuild.operations.direct import Assembled, assembled, stands_for_direct_image
from envbuild.operations.engine_layers import as_assembled
from envbuild.operations.known_failures import note_push
from envbuild.profile.model import Profile
from envbuild.publish.evidence import attach_evidence
from envbuild.publish.gate import Policy, require_allowed
from envbuild.publish.signing import Signer
from envbuild.publish.tags import move_tags, require_movable, tags_to_move
from envbuild.recipe.labels import Identity
from envbuild.recipe.model import Stage
from envbuild.session.context import Context
from envbuild.session.locate import LocalImage, Where, locate, parse_destination
from envbuild.session.targets import Target, parse_target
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
    verdict: Verdict | None  # None only for a candidate that has not been validated


def push(
    target: Profile | str,
    settings: Settings | None = None,
    *,
    to: str | None = None,
    allow_unverified: bool = False,
    candidate: bool = False,
    progress: Progress = SILENT,
    sign: str | None = None,
) -> Pushed:
    """Push a validated image. `to` is REGISTRY/NAME, with one more tag if wanted.

    A candidate does not get its readable tag. `sign` is a key for cosign.
    """
    policy = Policy(allow_unverified=allow_unverified, candidate=candidate)
    context = Context(settings, progress)
    return push_target(context, parse_target(target), to, policy, context.signer(sign))


def push_target(context: Context, target: Target, to: str | None, policy: Policy, signer: Signer | None) -> Pushed:
    if isinstance(target, Profile) and stands_for_direct_image(context, target):
        locked, destination = context.locked(target), parse_destination(to or target.image, target.name)
        with assembled(context, locked) as image, uploads_to(context, destination) as uploads:
            return push_image(context, Assembled(image, locked.local_name), uploads, policy, signer)
    local = locate(context, target, Where.ENGINE)
    identity = Identity.of(local.image.labels)
    if not identity.is_envbuilds:
        fix = "push it with docker, then run `envbuild validate --attach`"
        raise InputError(f"envbuild did not build {local.name}", fix)
    with uploads_to(context, parse_destination(to or identity.repository, local.name)) as uploads:
        return push_image(context, local, uploads, policy, signer)


def uploads_to(context: Context, destination: Reference) -> Uploads:
    return Uploads(destination, context.settings.network, context.progress)


def push_image(
    context: Context, local: LocalImage | Assembled, uploads: Uploads, policy: Policy, signer: Signer | None
) -> Pushed:
    """`uploads` names the destination, and may have sent some of the layers already."""
    image, destination = local.image, uploads.destination
    identity = Identity.of(image.labels)
    moving = tags_to_move(identity, destination, policy)
    reports = kept_reports(image.id, context.cache_dir)
    require_allowed(local.name, reports, replace(policy, moves_tags=bool(moving)))
    # An image built FROM ours inherits its labels, and must not take its tags.
    if isinstance(image, EngineImage) and tag_for_hash(Stage.IMAGE, identity.input_hash) not in image.tags:
        fix = "push it with docker, or move it with `envbuild promote --to`"
        raise InputError(f"{local.name} was not built by envbuild on this host", fix)
    require_movable(moving, context.repository(destination).for_pushing())

    published = _upload(context, image, destination.tagged(identity.immutable_tag), uploads)
    if isinstance(image, AssembledImage):
        note_push(context, image, destination)
    context.progress.step("attaching and signing the evidence" if signer else "attaching the evidence")
    attach_evidence(published, image, reports, signer)
    verdict = move_tags([published], moving, policy, context.cache_dir, signer=signer)  # it may have failed elsewhere
    tags = (identity.immutable_tag, *moving)
    return Pushed(identity.name, image.id, str(published.reference), published.id, tags, verdict)


def _upload(
    context: Context, image: EngineImage | AssembledImage, reference: Reference, uploads: Uploads
) -> RemoteImage:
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
    if isinstance(image, AssembledImage):
        digest = _push_blobs(image, repository, reference.tag, uploads)
    else:
        image.add_tag(str(reference))
        digest = _push_from_engine(context, image, reference, uploads)
    published = context.remote_image(reference)
    if published.id != digest or image.id not in published.ids:
        message = f"{reference} is not the image that was validated; someone else may have pushed at the same time"
        raise EnvbuildError(message, f"validate and promote {published.reference}")
    return published


def _push_blobs(image: AssembledImage, repository: Repository, tag: str, uploads: Uploads) -> str:
    """Return the manifest's digest."""
    uploads.finish(image.layers)
    repository.put_blob(image.description.config)
    repository.put_manifest(tag, image.description.manifest)
    return image.id


def _push_from_engine(context: Context, image: EngineImage, reference: Reference, uploads: Uploads) -> str:
    """Docker's own store would compress every layer again. The containerd store holds our blobs, and Podman its own."""
    repository = context.repository(reference)
    if outside := as_assembled(context, image, repository):
        digest = _push_blobs(outside, repository, reference.tag, uploads)
        with suppress(EnvbuildError):  # no layer is transferred: the engine only learns where the image is published
            transfers.pull(context.engine, reference.at(digest), platform_named(image.architecture), SILENT)
        return digest
    uploads.wait()
    try:
        return transfers.push(context.engine, reference, context.progress)
    except (Stalled, RateLimited):
        raise
    except HostError as error:  # a second attempt gets a fresh token, and keeps the layers that arrived
        context.progress.warn(f"{error.message}; trying again")
        return transfers.push(context.engine, reference, context.progress)
