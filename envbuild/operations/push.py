"""`push`: sends exactly the image that was validated, with its evidence."""

from dataclasses import dataclass, replace

from envbuild.building.routes.protocol import LocalImage
from envbuild.common.errors import EnvbuildError, InputError
from envbuild.common.progress import SILENT, Progress
from envbuild.oci.reference import Reference
from envbuild.oci.remote import RemoteImage
from envbuild.oci.uploads import Uploads
from envbuild.profile.model import Profile
from envbuild.publish.evidence import attach_evidence
from envbuild.publish.gate import Policy, require_allowed
from envbuild.publish.lineage import tell_the_parent
from envbuild.publish.tags import move_tags, require_movable, require_same_profile, tags_to_move
from envbuild.recipe.labels import Identity
from envbuild.session.context import Context
from envbuild.session.locate import Use, locate, parse_destination
from envbuild.session.targets import Target, parse_target
from envbuild.settings import Settings
from envbuild.validation.kept import kept_reports
from envbuild.validation.origins import kept_origins
from envbuild.validation.report import Verdict


@dataclass(frozen=True)
class PushRequest:
    """`to` is REGISTRY/NAME, with one more tag if wanted. `sign` is a key for cosign."""

    to: str | None = None
    allow_unverified: bool = False
    candidate: bool = False
    sign: str | None = None
    other_profile: bool = False

    @property
    def policy(self) -> Policy:
        return Policy(
            allow_unverified=self.allow_unverified, candidate=self.candidate, other_profile=self.other_profile
        )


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
    other_profile: bool = False,
) -> Pushed:
    """Push a validated image. `to` is REGISTRY/NAME, with one more tag if wanted.

    A candidate does not get its readable tag. `sign` is a key for cosign.
    """
    request = PushRequest(to, allow_unverified, candidate, sign, other_profile)
    return push_target(Context(settings, progress), parse_target(target), request)


def push_target(context: Context, target: Target, request: PushRequest) -> Pushed:
    context.signer(request.sign)  # a wrong key is said first
    with locate(context, target, Use.PUSH) as local:
        identity = Identity.of(local.image.labels)
        if not identity.is_envbuilds:
            fix = "push it with docker, then run `envbuild validate --attach`"
            raise InputError(f"envbuild did not build {local.name}", fix)
        with uploads_to(context, parse_destination(request.to or identity.repository, local.name)) as uploads:
            return push_image(context, local, uploads, request)


def uploads_to(context: Context, destination: Reference) -> Uploads:
    return Uploads(destination, context.settings.network, context.progress)


def push_image(context: Context, local: LocalImage, uploads: Uploads, request: PushRequest) -> Pushed:
    """`uploads` names the destination, and may have sent some of the layers already."""
    image, destination = local.image, uploads.destination
    policy, signer = request.policy, context.signer(request.sign)
    identity = Identity.of(image.labels)
    moving = tags_to_move(identity, destination, policy)
    reports = kept_reports(image.id, context.cache_dir)
    require_allowed(local.name, reports, replace(policy, moves_tags=bool(moving)))
    if not local.is_built_here():
        fix = "push it with docker, or move it with `envbuild promote --to`"
        raise InputError(f"{local.name} was not built by envbuild on this host", fix)
    require_movable(moving, context.repository(destination).for_pushing())
    if not policy.other_profile:
        require_same_profile(moving, context.repository(destination), identity, image.architecture)

    published = _upload(context, local, destination.tagged(identity.immutable_tag), uploads)
    local.note_push(destination)
    context.progress.step("attaching and signing the evidence" if signer else "attaching the evidence")
    origins = kept_origins(image.id, context.layers.records)
    attach_evidence(published, local.read_file, reports, signer, origins, context.progress)
    tell_the_parent(published, context.progress)
    # It may have failed elsewhere, so the gate is asked again.
    verdict = move_tags([published], moving, policy, context.cache_dir, signer=signer, progress=context.progress)
    tags = (identity.immutable_tag, *moving)
    return Pushed(identity.name, image.id, str(published.reference), published.id, tags, verdict)


def _upload(context: Context, local: LocalImage, reference: Reference, uploads: Uploads) -> RemoteImage:
    """Put the image under its immutable tag, unless it is there already."""
    image, repository = local.image, context.repository(reference)
    if manifest := repository.manifest(reference.tag):
        published = RemoteImage(repository, manifest)
        if image.id not in published.ids:
            raise EnvbuildError(
                f"{reference} already holds another build of the same inputs, and is never overwritten",
                f"validate and promote {published.reference}; `build --skip-published` avoids the second build",
            )
        return published
    context.progress.step(f"pushing {reference}")
    digest = local.upload(reference, uploads)
    published = context.remote_image(reference)
    if published.id != digest or image.id not in published.ids:
        message = f"{reference} is not the image that was validated; someone else may have pushed at the same time"
        raise EnvbuildError(message, f"validate and promote {published.reference}")
    return published
