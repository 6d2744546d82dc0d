"""`push`: sends exactly the image that was validated, with its evidence."""

from dataclasses import dataclass, replace

from envbuild.common import layout
from envbuild.common.errors import EnvbuildError, HostError, InputError
from envbuild.common.progress import SILENT, Progress
from envbuild.engine.client import Engine, Image, connect
from envbuild.engine.containers import read_file
from envbuild.lock.model import parse_lock
from envbuild.oci.reference import Reference
from envbuild.oci.registry import Repository
from envbuild.operations.targets import find_image
from envbuild.profile.model import Profile
from envbuild.publish.evidence import INPUTS, SBOM, PublishedImage
from envbuild.publish.gate import Policy, require_allowed
from envbuild.publish.tags import immutable_tag, move_tags, own_immutable_tag, require_movable
from envbuild.recipe.metadata import readable_tag
from envbuild.recipe.model import Recipe
from envbuild.settings import Settings, load_settings
from envbuild.validation.failures import current_reports
from envbuild.validation.kept import kept_reports
from envbuild.validation.report import Report

_ATTEMPTS = 2  # the second gets a fresh token, and keeps the layers that arrived


@dataclass(frozen=True)
class Pushed:
    name: str
    image_id: str
    reference: str
    digest: str
    tags: tuple[str, ...]
    verdict: str


def destination(name: str, *choices: str | None) -> Reference:
    chosen = next(filter(None, choices), None)
    if chosen is None:
        raise InputError(f"{name} has no repository to go to", "set `image` in the profile, or pass --to REGISTRY/NAME")
    reference = Reference.parse(chosen)
    if reference.digest:
        raise InputError(f"{chosen} has a digest, so nothing can be pushed to it", "write REGISTRY/NAME[:TAG]")
    return reference


def tags_to_move(labels: dict[str, str], where: Reference, candidate: bool) -> list[str]:
    """The readable tag, unless this is a candidate, and the tag that the destination names."""
    tags = [where.tag] if candidate else [labels[layout.LABEL_TAG], where.tag]
    return [tag for tag in dict.fromkeys(tags) if tag not in ("", own_immutable_tag(labels))]


def find_published(recipe: Recipe, to: str | None) -> PublishedImage | None:
    profile = recipe.plan.profile
    repository = Repository(destination(profile.name, to, profile.image), recipe.settings)
    manifest = repository.manifest(immutable_tag(readable_tag(recipe.plan), recipe.hash("image")))
    return PublishedImage(repository, manifest) if manifest else None


def push(
    target: Profile | str,
    settings: Settings | None = None,
    *,
    to: str | None = None,
    allow_unverified: bool = False,
    candidate: bool = False,
    progress: Progress = SILENT,
) -> Pushed:
    """`to` is REGISTRY/NAME, with one more tag if wanted. A candidate gets only its immutable tag."""
    settings = settings or load_settings()
    engine = connect(settings)
    image, name = find_image(target, engine, progress, pull=False)
    return push_image(engine, image, name, to, Policy(allow_unverified=allow_unverified, candidate=candidate), progress)


def push_image(engine: Engine, image: Image, name: str, to: str | None, policy: Policy, progress: Progress) -> Pushed:
    if layout.LABEL_INPUT_HASH not in image.labels:
        raise InputError(f"envbuild did not build {name}", "push it with docker, then run `envbuild validate --attach`")
    where = destination(name, to, image.labels.get(layout.LABEL_REPOSITORY))
    fixed, moving = own_immutable_tag(image.labels), tags_to_move(image.labels, where, policy.candidate)
    policy = replace(policy, moves_tags=bool(moving))
    reports = kept_reports(image.id, engine.settings.cache_dir)
    require_allowed(name, reports, policy)
    _require_unchanged(image, name)

    repository = Repository(where, engine.settings)
    require_movable(moving, repository)
    published = _upload(engine, image, repository, fixed, progress)
    progress.step("attaching the evidence")
    _attach(published, engine, image, reports)
    verdict = move_tags(published, moving, policy)  # another host may have seen it fail
    reference, digest = str(published.reference), published.manifest.digest
    return Pushed(image.labels[layout.LABEL_NAME], image.id, reference, digest, (fixed, *moving), verdict)


def _require_unchanged(image: Image, name: str) -> None:
    """An image built FROM ours inherits its labels, and must not take its tags."""
    if not any(tag.endswith(image.labels[layout.LABEL_INPUT_HASH][:24]) for tag in image.tags):
        raise InputError(
            f"{name} was not built by envbuild on this host",
            "push it with docker, or move it with `envbuild promote --to`",
        )


def _upload(engine: Engine, image: Image, repository: Repository, tag: str, progress: Progress) -> PublishedImage:
    reference = repository.reference.tagged(tag)
    if manifest := repository.manifest(tag):
        published = PublishedImage(repository, manifest)
        if not published.has_id(image.id):
            raise EnvbuildError(
                f"{reference} already holds another build of the same inputs, and is never overwritten",
                f"validate and promote {published.reference}; `build --skip-published` avoids the second build",
            )
        return published
    progress.step(f"pushing {reference}")
    engine.tag(image.id, str(reference))
    for attempts_left in reversed(range(_ATTEMPTS)):
        try:
            digest = engine.push(reference, progress)
            break
        except HostError as error:
            if not attempts_left:
                raise
            progress.warn(f"{error.message}; trying again")
    published = PublishedImage(repository, repository.existing(tag))
    if published.manifest.digest != digest or not published.has_id(image.id):
        raise EnvbuildError(
            f"{reference} is not the image that was validated", "someone else may have pushed it at the same time"
        )
    return published


def _attach(published: PublishedImage, engine: Engine, image: Image, reports: list[Report]) -> None:
    present = {artifact.body.get("artifactType") for artifact in published.artifacts()}
    if not {INPUTS, SBOM} <= present:
        from envbuild.publish.sbom import make_sbom

        inputs = {
            name: read_file(engine, image.id, f"{layout.HOME}/{name}") or b"" for name in ("profile.yaml", "lock.json")
        }
        published.attach(INPUTS, inputs)
        lock = parse_lock(inputs["lock.json"], "the image's lock")
        published.attach(
            SBOM,
            {
                "sbom.cdx.json": make_sbom(
                    published.reference.path, published.manifest.digest, lock, current_reports(reports)[-1]
                )
            },
        )
    for report in reports:
        published.attach_report(report)
