"""`render`: the Dockerfile, alone or with a context that plain `docker build` builds."""

from dataclasses import replace
from pathlib import Path

from envbuild.building.activation import Activation, activation_for
from envbuild.building.assembly.assembler import Assembler, Layers
from envbuild.building.assembly.below import tree_in_registry
from envbuild.building.assembly.bytecode import why_not_runnable
from envbuild.building.assembly.copies import Tree
from envbuild.building.dockerfile.apt import AptMirror
from envbuild.building.dockerfile.builder import context_layers
from envbuild.building.dockerfile.buildkit import BuildKit
from envbuild.building.dockerfile.classic import Classic
from envbuild.building.dockerfile.context import BuildContext
from envbuild.building.dockerfile.output import require_context_folder, write_context
from envbuild.building.dockerfile.rendering import Rendering, make_context
from envbuild.building.dockerfile.secrets import require_builder_for_secrets
from envbuild.common.progress import SILENT, Progress
from envbuild.lock.model import Lock
from envbuild.profile.model import Profile
from envbuild.recipe.model import Recipe, Stage
from envbuild.resolve.local_projects import require_current_projects
from envbuild.session.context import Context
from envbuild.settings import Settings
from envbuild.sources.base import pinned_name
from envbuild.sources.fetch import fetch
from envbuild.store.workspace import scratch_folder


def render_profile(
    profile: Profile, settings: Settings | None = None, *, folder: Path | None = None, progress: Progress = SILENT
) -> str:
    """Return the Dockerfile. With a folder, also fetch the files and write the whole context there."""
    return render(Context(settings, progress), profile, folder)


def render(context: Context, profile: Profile, folder: Path | None) -> str:
    locked = context.locked(profile)
    if folder is None:
        return _whole_context(locked.recipe, context.settings, layers={}).dockerfile
    require_context_folder(folder)
    sources = context.sources(profile)
    require_current_projects(locked.plan, locked.lock, sources)
    locked.tell_about_folders(context.progress)
    with scratch_folder(context.cache_dir) as scratch:
        recipe = locked.recipe.snapshot(scratch)
        recipe.require_few_layers()
        with Assembler(recipe, sources, context.layers) as assembler:
            layers = context_layers(assembler, _tree_of_the_parent(context, recipe, locked.lock))
            build_context = _whole_context(recipe, context.settings, layers, activation_for(assembler))
            fetch(build_context.packages, sources)
            write_context(build_context, folder, context.store)
    return build_context.dockerfile


def _tree_of_the_parent(context: Context, recipe: Recipe, lock: Lock) -> Tree:
    """The added layers must leave its folders as they are. The copies do not count: the Dockerfile does those."""
    if lock.parent is None:
        return Tree()
    return tree_in_registry(
        context.bases.in_registry(lock.start), replace(recipe, copies=()), lock, context.layers.records
    )


def _whole_context(
    recipe: Recipe, settings: Settings, layers: Layers, activation: Activation | None = None
) -> BuildContext:
    """The context that builds every stage, and starts from no image but the bases."""
    bases = {Stage.FOUNDATION: pinned_name(recipe.foundation.base, settings.registry_mirror)}
    if recipe.devel:
        bases[Stage.DEVEL] = pinned_name(recipe.devel.base, settings.registry_mirror)
    backend = Classic() if settings.builder == "classic" else BuildKit()
    require_builder_for_secrets(recipe, backend)
    macros = backend.macros
    apt_mirror = AptMirror(settings.apt_mirror).public_url
    lacks_bytecode = bool(
        why_not_runnable(recipe.platform, settings.cache_dir, has_cross_tools=bool(recipe.cross_tools))
    )
    rendering = Rendering(Stage.IMAGE, macros, bases, apt_mirror=apt_mirror, compiles_bytecode=lacks_bytecode)
    return make_context(recipe, replace(rendering, apt_snapshot=settings.apt_snapshot, activation=activation), layers)
