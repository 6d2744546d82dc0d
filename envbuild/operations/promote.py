"""`promote`: moves a tag inside the registry, and only to a digest that has passed on a GPU."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from envbuild.catalog import load_catalog
from envbuild.catalog.gpus import is_target
from envbuild.common.errors import EnvbuildError, InputError
from envbuild.common.files import display_path, read_document
from envbuild.oci.reference import Reference
from envbuild.oci.registry import Manifest, Repository
from envbuild.publish.evidence import PublishedImage
from envbuild.publish.gate import Policy, decide
from envbuild.publish.tags import move_tags, require_movable
from envbuild.settings import Settings, load_settings
from envbuild.validation.report import parse_report


@dataclass(frozen=True)
class Promotion:
    """`previous` has the digest that each tag held before: promoting that one rolls back."""

    reference: str
    digest: str
    tags: tuple[str, ...]
    previous: dict[str, str]
    passed_on: tuple[str, ...]
    targets_run: tuple[str, ...]
    targets_not_run: tuple[str, ...]


def promote(
    reference: str,
    settings: Settings | None = None,
    *,
    tags: Sequence[str] = ("stable",),
    to: str | None = None,
    reports: Sequence[Path] = (),
    require_targets: bool = False,
) -> Promotion:
    """`to` is another repository of the same registry. `reports` are report files to attach first."""
    settings = settings or load_settings()
    image = PublishedImage.find(reference, settings)
    for path in reports:
        image.attach_report(parse_report(read_document(path), display_path(path)))
    known = image.known_reports()
    decision = decide(known, Policy())
    if decision.refusal:
        # `promote` has no flag that lets an image through, so the remedy is always the same.
        problem = decision.refusal if decision.verdict else "has not passed on a GPU (it has no report)"
        fix = f"on a GPU host, run `envbuild validate --attach {image.reference}`"
        raise EnvbuildError(
            f"{image.reference} {problem}; no tag was moved",
            f"{decision.fix}: {fix}" if decision.verdict == "failed" else fix,
        )
    cards = [card for report in known if report.verdict == "passed" for card in report.gpus if card.validated]
    catalog = load_catalog(settings.catalog_dir)
    run = [
        gpu.name for gpu in image.targets if any(is_target(card.name, card.capability, gpu, catalog) for card in cards)
    ]
    not_run = [gpu.name for gpu in image.targets if gpu.name not in run]
    if not_run and require_targets:
        raise EnvbuildError(
            f"{image.reference} has not run on {', '.join(not_run)}; no tag was moved", "validate it there too"
        )
    repository = _other_repository(image, to, settings) if to else image.repository
    require_movable(tags, repository, image.manifest.digest)
    if to:
        image = _copy(image, repository)
    previous = {
        tag: held.digest for tag in tags if (held := repository.manifest(tag)) and held.digest != image.manifest.digest
    }
    move_tags(image, tags, Policy())  # the other repository may hold a failure of its own
    passed_on = tuple(sorted({card.name for card in cards}))
    return Promotion(
        str(image.reference), image.manifest.digest, tuple(tags), previous, passed_on, tuple(run), tuple(not_run)
    )


def _other_repository(image: PublishedImage, to: str, settings: Settings) -> Repository:
    target = Reference.parse(to)
    if target.registry != image.reference.registry or target.tag or target.digest:
        raise InputError(f"--to takes a repository in {image.reference.registry}, with no tag", "give tags with --tag")
    return Repository(target, settings)


def _copy(image: PublishedImage, target: Repository) -> PublishedImage:
    """The layers are shared inside the registry, and the evidence comes along."""

    def share(manifest: Manifest) -> None:
        body = manifest.body
        for child in (image.repository.existing(entry["digest"]) for entry in body.get("manifests", ())):
            share(child)
            target.put_manifest(child.digest, child)
        for blob in [body["config"], *body["layers"]] if "config" in body else ():
            target.mount(blob["digest"], image.reference)

    copy = PublishedImage(target, image.manifest)
    share(image.manifest)
    target.put_manifest(image.manifest.digest, image.manifest)
    for artifact in image.artifacts():
        share(artifact)
        copy.put_artifact(artifact)
    return copy
