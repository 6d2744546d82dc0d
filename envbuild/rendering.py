"""`render`: the Dockerfile, alone or with a context that plain `docker build` builds."""

import shutil
from dataclasses import replace
from pathlib import Path

from envbuild.errors import InputError
from envbuild.fetch import fetch
from envbuild.lock.base import pinned_name
from envbuild.lock.inputs import current_lock
from envbuild.lock.sources import Sources
from envbuild.plan.advice import check, checked_plan
from envbuild.profile.model import Profile
from envbuild.progress import SILENT, Progress
from envbuild.render.recipe import CONTEXT_MARK, Recipe
from envbuild.settings import Settings, load_settings


def locked_recipe(profile: Profile, settings: Settings, progress: Progress) -> Recipe:
    plan = checked_plan(profile, settings, progress)
    lock = current_lock(profile)
    if lock.torch != plan.build.torch:  # `torch: 2.4` was locked before the catalog knew a newer patch
        plan = replace(plan, build=check(replace(profile, torch=lock.torch), settings).plan.build)
    return Recipe(plan, lock, settings)


def render_profile(
    profile: Profile, settings: Settings | None = None, *, folder: Path | None = None, progress: Progress = SILENT
) -> str:
    """Return the Dockerfile. With a folder, also fetch the files and write the whole context there."""
    settings = settings or load_settings()
    recipe = locked_recipe(profile, settings, progress)
    lock = recipe.lock
    bases = {
        key: pinned_name(base, settings) for key, base in (("base", lock.base), ("devel_base", lock.devel_base)) if base
    }
    context = recipe.context("image", bases, {}, buildkit=settings.builder != "classic")
    if folder:
        if folder.exists() and (
            not folder.is_dir() or (any(folder.iterdir()) and not (folder / CONTEXT_MARK).exists())
        ):
            raise InputError(f"{folder} is not empty, and envbuild did not write it", "name a new or empty folder")
        fetch(context.packages, Sources(profile, settings, progress))
        folder.mkdir(parents=True, exist_ok=True)
        # Only what an earlier render wrote is replaced.
        mark = folder / CONTEXT_MARK
        earlier = mark.read_text().split() if mark.exists() else []
        for path in folder.iterdir():
            if path.name in earlier:
                shutil.rmtree(path) if path.is_dir() else path.unlink()
        mark.write_text("\n".join(sorted({name.partition("/")[0] for name in context.entries})) + "\n")
        context.write(folder, settings.cache_dir)
    return context.dockerfile
