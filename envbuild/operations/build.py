"""`build`: check, lock if there is no lock, fetch, render, build, validate."""

import time
from collections.abc import Sequence
from dataclasses import replace

from envbuild.builders.dockerfile.stages import Assembler
from envbuild.common.errors import InputError
from envbuild.common.progress import SILENT, Progress
from envbuild.engine.client import connect
from envbuild.engine.gpus import select_gpus
from envbuild.oci.reference import Reference
from envbuild.operations.check import check
from envbuild.operations.render import locked_recipe, tell_about_folders
from envbuild.plan.advice import accepted_plan
from envbuild.profile.model import Profile
from envbuild.publish.gate import LOCAL_NAMES, decide
from envbuild.recipe.model import Recipe
from envbuild.resolver.locker import lock_profile
from envbuild.settings import Settings, load_settings
from envbuild.validation.container import validate_image
from envbuild.validation.kept import kept_reports
from envbuild.validation.report import Report


def prepare(profile: Profile, settings: Settings, locked: bool, progress: Progress) -> Recipe:
    if not (locked or profile.lock_path.exists()):
        accepted_plan(check(profile, settings), progress)
        connect(settings)  # a missing engine is said before any download
        lock_profile(profile, settings, progress=progress)
    return locked_recipe(profile, settings, progress)


def build(
    profile: Profile,
    settings: Settings | None = None,
    *,
    gpus: str | bool = True,
    locked: bool = False,
    offline: bool = False,
    tags: Sequence[str] = (),
    progress: Progress = SILENT,
) -> Report:
    """Build the profile's image, and validate it. `gpus` is False, True, or text as for `docker run --gpus`."""
    settings = settings or load_settings()
    selection = select_gpus(gpus)
    for tag in tags:
        if Reference.parse(tag).digest:
            raise InputError(f"{tag} has a digest, so it cannot be a tag", "write NAME:TAG")
    started = time.monotonic()
    recipe = prepare(profile, settings, locked or offline, progress)
    engine = connect(settings)
    tell_about_folders(recipe, progress)
    assembler = Assembler(recipe, engine, progress, offline)
    image = assembler.assemble()
    seconds = round(time.monotonic() - started, 2)
    report = validate_image(engine, image, tags[0] if tags else recipe.tag, selection, progress)
    # A failed image keeps only its hash tag, so that the readable names stay on the last good one.
    decision = decide(kept_reports(image.id, settings.cache_dir), LOCAL_NAMES)
    if decision.refusal:
        report = replace(report, image=assembler.recipe.stage_tag("image"))
        if report.verdict != "failed":
            progress.warn(f"{profile.name} {decision.refusal}, so it does not get its tags\n  fix: {decision.fix}")
    else:
        for tag in (recipe.tag, *tags):
            engine.tag(image.id, tag)
    return replace(report, build_seconds=seconds)
