"""`render`: the Dockerfile, alone or with a context that plain `docker build` builds."""

from pathlib import Path

from envbuild.building.activation import activation_for
from envbuild.building.assembly.assembler import Assembler
from envbuild.building.assembly.below import tree_in_registry
from envbuild.building.assembly.copies import Tree
from envbuild.building.build_files import packages_in
from envbuild.building.dockerfile.apt import AptMirror
from envbuild.building.dockerfile.builder import context_layers
from envbuild.building.dockerfile.buildkit import BuildKit
from envbuild.building.dockerfile.classic import Classic
from envbuild.building.dockerfile.output import require_context_folder, write_context
from envbuild.building.dockerfile.rendering import Dockerfile, Rendering, context_of
from envbuild.common.progress import SILENT, Progress
from envbuild.lock.model import Lock
from envbuild.profile.model import Profile
from envbuild.recipe.model import Recipe
from envbuild.recipe.needs import require_builder_for_secrets
from envbuild.resolve.freshness import require_current_projects
from envbuild.session.context import Context
from envbuild.settings import Settings
from envbuild.sources.fetch import fetch
from envbuild.store.workspace import scratch_folder


def render_profile(
    profile: Profile, settings: Settings | None = None, *, folder: Path | None = None, progress: Progress = SILENT
) -> str:
    """Return the Dockerfile. With a folder, also fetch the files and write the whole context there."""
    return render(Context(settings, progress), profile, folder)


def render(context: Context, profile: Profile, folder: Path | None) -> str:
    locked = context.locked(profile)
    rendering = _rendering(locked.recipe, context.settings)
    if folder is None:
        return Dockerfile(locked.recipe, rendering).text()
    require_context_folder(folder)
    sources = context.sources(profile)
    require_current_projects(locked.plan, locked.lock, sources)
    locked.tell_about_folders(context.progress)
    with scratch_folder(context.cache_dir) as scratch:
        recipe = locked.recipe.snapshot(scratch)
        recipe.require_few_layers()
        with Assembler(recipe, sources, context.layers) as assembler:
            layers = context_layers(assembler, _tree_of_the_parent(context, locked.lock))
            dockerfile = Dockerfile(recipe, rendering, activation_for(assembler))
            text = dockerfile.text()
            files = context_of(text, dockerfile.files(), layers)
            fetch(packages_in(files), sources)
            write_context(files, folder, context.store)
    return text


def _rendering(recipe: Recipe, settings: Settings) -> Rendering:
    backend = Classic() if settings.builder == "classic" else BuildKit()
    require_builder_for_secrets(recipe, has_mounts=backend.has_mounts)
    mirror = AptMirror(settings.apt_mirror)
    return Rendering(backend.has_mounts, settings.cache_dir, settings.registry_mirror, mirror, settings.apt_snapshot)


def _tree_of_the_parent(context: Context, lock: Lock) -> Tree:
    """The added layers must leave its folders as they are. The copies do not count: the Dockerfile does those."""
    if lock.parent is None:
        return Tree()
    return tree_in_registry(context.bases.in_registry(lock.start), (), lock, context.layers.records)
