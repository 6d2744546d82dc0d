"""`push`: sends exactly the image that was validated, with its evidence."""

from collections.abc import Sequence
from dataclasses import dataclass

from envbuild import layout
from envbuild.engine.client import Engine, Image, connect
from envbuild.engine.containers import read_file
from envbuild.errors import EnvbuildError, HostError, InputError
from envbuild.lock.model import parse_lock
from envbuild.profile.model import Profile
from envbuild.progress import SILENT, Progress
from envbuild.publish.evidence import INPUTS, SBOM, PublishedImage
from envbuild.reference import Reference
from envbuild.registry import Repository
from envbuild.render.metadata import readable_tag
from envbuild.render.recipe import Recipe
from envbuild.settings import Settings, load_settings
from envbuild.validation.report import Report, kept_reports, overall_verdict
from envbuild.validation.targets import find_image

_ATTEMPTS = 2  # the second gets a fresh token, and keeps the layers that arrived


@dataclass(frozen=True)
class Pushed:
    name: str
    image_id: str
    reference: str
    digest: str
    tags: tuple[str, ...]
    verdict: str


def immutable_tag(readable: str, input_hash: str) -> str:
    return f"{readable}-{input_hash[:16]}"


def destination(name: str, *choices: str | None) -> Reference:
    chosen = next(filter(None, choices), None)
    if chosen is None:
        raise InputError(f"{name} has no repository to go to", "set `image` in the profile, or pass --to REGISTRY/NAME")
    reference = Reference.parse(chosen)
    if reference.digest:
        raise InputError(f"{chosen} has a digest, so nothing can be pushed to it", "write REGISTRY/NAME[:TAG]")
    return reference


def require_movable(tags: Sequence[str], repository: Repository, digest: str = "") -> None:
    """No tag may be one that an image holds as its immutable one."""
    for tag in tags:
        held = repository.manifest(repository.reference.tagged(tag).tag)
        if held and held.digest != digest:
            labels = {} if tag.startswith("sha256-") else PublishedImage(repository, held).labels
            own = immutable_tag(labels.get(layout.LABEL_TAG, ""), labels.get(layout.LABEL_INPUT_HASH, ""))
            if tag == own or tag.startswith("sha256-"):
                raise InputError(f"{tag} is an immutable tag", "choose another tag")


def move_tags(image: PublishedImage, tags: Sequence[str]) -> None:
    """By the manifest's own bytes, so the digest cannot change."""
    for tag in tags:
        image.repository.put_manifest(tag, image.manifest)
        if image.repository.existing(tag).digest != image.manifest.digest:
            raise EnvbuildError(
                f"{image.repository.reference}:{tag} points elsewhere", "someone else has just moved it"
            )


def find_published(recipe: Recipe, to: str | None) -> PublishedImage | None:
    profile = recipe.plan.profile
    repository = Repository(destination(profile.name, to, profile.image), recipe.settings)
    manifest = repository.manifest(immutable_tag(readable_tag(recipe.lock), recipe.hash("image")))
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
    if layout.LABEL_INPUT_HASH not in image.labels:
        raise InputError(f"envbuild did not build {name}", "push it with docker, then run `envbuild validate --attach`")
    where = destination(name, to, image.labels.get(layout.LABEL_REPOSITORY))
    reports = kept_reports(image.id, settings.cache_dir)
    _gate(name, reports, allow_unverified or candidate)
    _require_unchanged(image, name)

    repository, readable = Repository(where, settings), image.labels[layout.LABEL_TAG]
    fixed = immutable_tag(readable, image.labels[layout.LABEL_INPUT_HASH])
    moving = [tag for tag in dict.fromkeys([*([] if candidate else [readable]), where.tag]) if tag not in ("", fixed)]
    require_movable(moving, repository)
    published = _upload(engine, image, repository, fixed, progress)
    progress.step("attaching the evidence")
    _attach(published, engine, image, reports)
    verdict = _gate(name, published.reports(), allow_unverified or candidate)  # another host may have seen it fail
    move_tags(published, moving)
    return Pushed(
        image.labels[layout.LABEL_NAME],
        image.id,
        str(published.reference),
        published.manifest.digest,
        (fixed, *moving),
        verdict,
    )


def _gate(name: str, reports: list[Report], allow_unverified: bool) -> str:
    verdict = overall_verdict(reports)
    if verdict is None:
        raise EnvbuildError(
            f"{name} has not been validated on this host, so it is not pushed", "run `envbuild validate` first"
        )
    if verdict == "failed":
        raise EnvbuildError(f"{name} failed validation, so it is not published", "`envbuild validate` shows the check")
    if verdict == "static-only" and not allow_unverified:
        fix = "validate it on a GPU host; or pass --candidate or --allow-unverified, and the evidence will say so"
        raise EnvbuildError(f"{name} has not passed on a GPU, so it is not pushed", fix)
    return verdict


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
            SBOM, {"sbom.cdx.json": make_sbom(published.reference.path, published.manifest.digest, lock, reports[-1])}
        )
    for report in reports:
        published.attach_report(report)
