"""`diff`: what changed between two locks, profiles or images."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from envbuild.common import documents
from envbuild.common.errors import InputError
from envbuild.common.files import human_size, read_document, sha256_of_text
from envbuild.common.progress import SILENT, Progress
from envbuild.lock.model import Lock, parse_lock
from envbuild.oci.remote import RemoteImage
from envbuild.operations.comparing import declared
from envbuild.operations.comparing.changes import (
    FILE_SIZES,
    IMAGE_SIZE,
    PULL_SIZE,
    Change,
    Kind,
    Summary,
    Value,
    compare,
    summarize,
)
from envbuild.profile.family import looks_like_profile
from envbuild.profile.model import Profile
from envbuild.profile.writer import dump_profile
from envbuild.publish.evidence import INPUTS, LOCK_FILE, PROFILE_FILE, attached_files, attached_reports, inputs_in
from envbuild.recipe.model import FILE_LIST
from envbuild.session.context import Context
from envbuild.session.locate import Use, locate, locate_published
from envbuild.session.targets import SifFile, Target, parse_target
from envbuild.settings import Settings
from envbuild.validation.kept import kept_reports
from envbuild.validation.report import Report


@dataclass(frozen=True)
class _Side:
    """A lock has only `lock`, a profile also `inputs`, and an image all. `ids` are the digests that it goes by."""

    lock: Lock
    inputs: Mapping[str, bytes] = field(default_factory=dict)
    reports: list[Report] = field(default_factory=list)
    runtime: Mapping[str, Any] | None = None
    sizes: Mapping[str, Value] = field(default_factory=dict)
    ids: tuple[str, ...] = ()


def diff(
    before: Profile | str | Path,
    after: Profile | str | Path,
    settings: Settings | None = None,
    *,
    progress: Progress = SILENT,
) -> list[Change]:
    """Each side is a lock file, a profile, or an image by its name."""
    return changes_between(Context(settings, progress), before, after)


def changes_between(context: Context, before: Profile | str | Path, after: Profile | str | Path) -> list[Change]:
    old, new = _side_of(context, before), _side_of(context, after)
    are_images = bool(old.ids and new.ids)
    if are_images and set(old.ids) & set(new.ids):
        return []
    summaries = [_summary_of(side, is_beside_an_image=are_images) for side in (old, new)]
    changes = compare(*summaries)
    if bool(old.inputs) != bool(new.inputs):
        context.progress.step("one side is a lock, so variables, `run` steps and files are not compared")
    elif are_images and not all(Kind.FILE in summary for summary in summaries):
        context.progress.step("an earlier release built one side, so its files cannot be named")
    if all(change.name in (FILE_SIZES, IMAGE_SIZE, PULL_SIZE) for change in changes):
        changes += _what_is_left(old, new)
    return changes


def _what_is_left(old: _Side, new: _Side) -> list[Change]:
    """Two that differ never show as equal, even if nothing says how. A `run` step may have fetched another file."""
    if old.ids and new.ids:
        return [Change(Kind.IDENTITY, "image, whose layers differ", old.ids[0], new.ids[0])]
    first, second = (sha256_of_text(documents.dump(side.lock.ordered()))[:12] for side in (old, new))
    return [Change(Kind.IDENTITY, "lock, in its other fields", first, second)] if first != second else []


def _summary_of(side: _Side, *, is_beside_an_image: bool) -> Summary:
    summary = summarize(side.lock, side.reports)
    summary[Kind.STACK] |= side.sizes
    if PROFILE_FILE in side.inputs:
        summary |= declared.of_profile(side.inputs[PROFILE_FILE].decode(), with_configuration=not is_beside_an_image)
    if FILE_LIST in side.inputs:
        summary |= declared.of_files(side.inputs[FILE_LIST])
    if side.runtime is not None:
        summary |= declared.of_configuration(side.runtime)
    return summary


def _side_of(context: Context, given: Profile | str | Path) -> _Side:
    typed = given if isinstance(given, Profile) else str(given)
    if isinstance(typed, str) and _is_a_lock(typed):
        return _Side(_lock_at(Path(typed)))
    target = parse_target(typed)
    if isinstance(target, Profile):
        return _side_of_profile(context, target)
    if isinstance(target, SifFile):
        return _side_of_published(locate_published(context, target))
    return _side_of_image(context, target)


def _is_a_lock(typed: str) -> bool:
    is_file = typed.endswith((".lock", ".json")) or Path(typed).is_file()
    return is_file and not looks_like_profile(typed) and not typed.endswith((".sif", ".sqsh"))


def _lock_at(path: Path) -> Lock:
    return parse_lock(read_document(path), str(path))


def _side_of_profile(context: Context, profile: Profile) -> _Side:
    lock = _lock_at(profile.lock_path)
    with suppress(InputError):  # a stale lock can be compared too
        return _Side(lock, context.locked(profile).recipe.own_texts)
    return _Side(lock, {PROFILE_FILE: dump_profile(profile).encode()})


def _side_of_published(image: RemoteImage) -> _Side:
    inputs, sizes = attached_files(image, INPUTS), {PULL_SIZE: Value(human_size(image.size))}
    runtime, ids = image.runtime, (image.id, *image.ids)
    return _Side(_lock_among(inputs, str(image.reference)), inputs, attached_reports(image), runtime, sizes, ids)


def _side_of_image(context: Context, target: Target) -> _Side:
    with locate(context, target, Use.READ) as found:
        if isinstance(found, RemoteImage):
            return _side_of_published(found)
        image, inputs = found.image, inputs_in(found.read_file)
        runtime = image.runtime
        ids = (image.id, *(place.partition("@")[2] for place in found.places()))
        sizes = {IMAGE_SIZE: Value(human_size(found.size))}
        return _Side(
            _lock_among(inputs, found.name), inputs, kept_reports(image.id, context.cache_dir), runtime, sizes, ids
        )


def _lock_among(inputs: Mapping[str, bytes], name: str) -> Lock:
    if not inputs.get(LOCK_FILE):
        raise InputError(f"{name} has no lock attached", "compare images that envbuild built")
    return parse_lock(inputs[LOCK_FILE], f"the lock of {name}")
