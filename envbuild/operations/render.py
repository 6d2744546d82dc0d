"""`render`: the Dockerfile, alone or with a context that plain `docker build` builds."""

from pathlib import Path

from envbuild.builders.dockerfile.output import require_context_folder, write_context
from envbuild.catalog import load_catalog
from envbuild.common.errors import InputError
from envbuild.common.progress import SILENT, Progress
from envbuild.operations.check import assess_locked
from envbuild.plan.advice import accepted_plan, assess
from envbuild.profile.folders.notices import notices
from envbuild.profile.model import Profile
from envbuild.recipe.model import Context, Recipe
from envbuild.resolver.base import pinned_name
from envbuild.resolver.freshness import current_lock
from envbuild.resolver.local_projects import require_current_projects
from envbuild.settings import Settings, load_settings
from envbuild.sources.fetch import fetch
from envbuild.sources.indexes import Sources
from envbuild.store.workspace import scratch_folder


def locked_recipe(profile: Profile, settings: Settings, progress: Progress) -> Recipe:
    try:
        lock = current_lock(profile)
    except InputError:
        accepted_plan(assess(profile, load_catalog(settings.catalog_dir)), SILENT)  # a wrong profile is said first
        raise
    return Recipe(accepted_plan(assess_locked(profile, lock, settings), progress), lock, settings)


def tell_about_folders(recipe: Recipe, progress: Progress) -> None:
    for listing in recipe.listings():
        for notice in notices(listing):
            progress.warn(notice)


def render_profile(
    profile: Profile, settings: Settings | None = None, *, folder: Path | None = None, progress: Progress = SILENT
) -> str:
    """Return the Dockerfile. With a folder, also fetch the files and write the whole context there."""
    settings = settings or load_settings()
    recipe = locked_recipe(profile, settings, progress)
    if folder is None:
        return _whole_context(recipe).dockerfile
    require_context_folder(folder)
    sources = Sources(profile, settings, progress)
    require_current_projects(recipe.plan, recipe.lock, sources)
    tell_about_folders(recipe, progress)
    with scratch_folder(settings.cache_dir) as scratch:
        context = _whole_context(recipe.snapshot(scratch))
        fetch(context.packages, sources)
        write_context(context, folder, settings.cache_dir)
    return context.dockerfile


def _whole_context(recipe: Recipe) -> Context:
    settings, lock = recipe.settings, recipe.lock
    bases = {"base": pinned_name(lock.base, settings)}
    if lock.devel_base:
        bases["devel_base"] = pinned_name(lock.devel_base, settings)
    return recipe.context("image", bases, {}, buildkit=settings.builder != "classic")
