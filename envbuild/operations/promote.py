"""`promote`: moves a tag inside the registry, and only to a digest that has passed on a GPU."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from envbuild.catalog.gpus import is_target
from envbuild.common.errors import EnvbuildError, InputError
from envbuild.common.files import display_path, read_document
from envbuild.oci.reference import Reference
from envbuild.oci.registry import Repository
from envbuild.oci.remote import RemoteImage
from envbuild.operations.context import Context
from envbuild.publish.evidence import attach_report, attached_reports, copy_with_evidence, known_reports
from envbuild.publish.gate import Policy, decide
from envbuild.publish.sequence import note_promotion, reason_to_stay
from envbuild.publish.signing import Cosign, Trust, Verifier
from envbuild.publish.tags import move_tags, require_movable
from envbuild.recipe.labels import Identity
from envbuild.settings import Settings
from envbuild.validation.report import Card, Verdict, parse_report


@dataclass(frozen=True)
class Promotion:
    """`previous` has the digest that each tag held before: promoting that one rolls back.

    `kept` has the tags that `sequence` left where they were, each with the reason.
    """

    reference: str
    digest: str
    tags: tuple[str, ...]
    previous: dict[str, str]
    passed_on: tuple[str, ...]
    targets_run: tuple[str, ...]
    targets_not_run: tuple[str, ...]
    kept: dict[str, str] = field(default_factory=dict)


def promote(
    reference: str,
    settings: Settings | None = None,
    *,
    tags: Sequence[str] = ("stable",),
    to: str | None = None,
    reports: Sequence[Path] = (),
    require_targets: bool = False,
    verify: str | None = None,
    sequence: int | None = None,
) -> Promotion:
    """Move tags to a published image.

    `to` is another repository of the same registry. `reports` are report files to attach first. With `verify`, a
    public key, only the passes that it has signed count. `sequence` is the number of the pipeline that promotes.
    """
    context = Context(settings)
    trust = None if verify is None else Verifier(Cosign(context.settings.network, context.settings.rekor_url), verify)
    image = context.remote_image(Reference.parse(reference))
    for path in reports:
        attach_report(image, parse_report(read_document(path), display_path(path)))
    cards = _cards_passed_on(context, image, trust)
    run, not_run = [], []
    for target in Identity.of(image.labels).targets:
        if any(is_target(card.name, card.capability, target, context.catalog) for card in cards):
            run.append(target.name)
        else:
            not_run.append(target.name)
    if not_run and require_targets:
        message = f"{image.reference} has not run on {', '.join(not_run)}; no tag was moved"
        raise EnvbuildError(message, "validate it on those GPUs too")

    repository = _other_repository(context, image, to) if to else image.repository
    require_movable(tags, repository, image.id)
    if to:
        image = copy_with_evidence(image, repository)
    previous, kept = {}, {}
    for tag in tags:
        holder = repository.digest_of(tag)
        if holder is None or holder == image.id:
            continue
        if sequence and (
            reason := reason_to_stay(tag, context.remote_image(image.reference.at(holder)), image, sequence)
        ):
            kept[tag] = reason
        else:
            previous[tag] = holder
    moving = [tag for tag in tags if tag not in kept]
    move_tags(image, moving, Policy(), context.cache_dir, trust)  # the other repository may hold a failure of its own
    if sequence and moving:
        note_promotion(image, moving, sequence)
    return Promotion(
        reference=str(image.reference),
        digest=image.id,
        tags=tuple(moving),
        kept=kept,
        previous=previous,
        passed_on=tuple(sorted({card.name for card in cards})),
        targets_run=tuple(run),
        targets_not_run=tuple(not_run),
    )


def _cards_passed_on(context: Context, image: RemoteImage, trust: Trust | None) -> list[Card]:
    """The cards of its passes. Raises if the gate would refuse it."""
    reports = known_reports(image, context.cache_dir, trust)
    decision = decide(reports, Policy())
    if not decision.refusal:
        return [card for report in reports if report.verdict == Verdict.PASSED for card in report.validated_cards]
    command = f"`envbuild validate --attach {'--sign KEY ' if trust else ''}{image.reference}`"
    if decision.verdict == Verdict.FAILED:
        raise EnvbuildError(f"{image.reference} {decision.refusal}; no tag was moved", f"{decision.fix}: {command}")
    if trust and any(report.verdict == Verdict.PASSED for report in attached_reports(image)):
        message = f"{image.reference} has a pass, but none that is signed with that key; no tag was moved"
        raise EnvbuildError(message, f"find out who attached it; on a GPU host, run {command}")
    # The gate's own fix names flags that `promote` does not have.
    message = f"{image.reference} has not passed on a GPU ({decision.verdict or 'no report'}); no tag was moved"
    raise EnvbuildError(message, f"on a GPU host, run {command}")


def _other_repository(context: Context, image: RemoteImage, to: str) -> Repository:
    target = Reference.parse(to)
    if target.registry != image.reference.registry or target.tag or target.digest:
        raise InputError(f"--to takes a repository in {image.reference.registry}, with no tag", "give tags with --tag")
    return context.repository(target).for_pushing()
