"""`promote`: moves a tag inside the registry, and only to a digest that has passed on a GPU."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from envbuild.errors import EnvbuildError, InputError
from envbuild.files import read_text, shown
from envbuild.publish.evidence import PublishedImage
from envbuild.publish.push import move_tags, require_movable
from envbuild.reference import Reference
from envbuild.registry import Manifest, Repository
from envbuild.settings import Settings, load_settings
from envbuild.validation.report import overall_verdict, parse_report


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
        image.attach_report(parse_report(read_text(path), shown(path)))
    standing = image.reports()
    verdict = overall_verdict(standing)
    if verdict != "passed":
        failed = [report.hardware or "the checks that need no GPU" for report in standing if report.verdict == "failed"]
        problem = f"failed on {', '.join(failed)}" if failed else f"has not passed on a GPU ({verdict or 'no report'})"
        raise EnvbuildError(
            f"{image.reference} {problem}; no tag was moved",
            f"on a GPU host, run `envbuild validate --attach {image.reference}`",
        )
    cards = [card for report in standing for card in report.gpus if card.validated]
    run = [gpu.name for gpu in image.targets if gpu.capability in {card.capability for card in cards}]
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
    move_tags(image, tags)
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
