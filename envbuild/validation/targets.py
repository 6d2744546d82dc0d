"""`validate`: finds what a target names, and runs the probe there."""

from pathlib import Path

from envbuild.engine.client import Engine, Image, ImageMissing, connect
from envbuild.engine.gpus import select_gpus
from envbuild.errors import InputError
from envbuild.files import shown
from envbuild.profile.model import Profile
from envbuild.progress import SILENT, Progress
from envbuild.reference import Reference
from envbuild.rendering import locked_recipe
from envbuild.settings import Settings, load_settings
from envbuild.validation.container import validate_image
from envbuild.validation.report import Report


def is_sif(target: object) -> bool:
    return isinstance(target, str | Path) and str(target).lower().endswith(".sif")


def find_image(target: Profile | str, engine: Engine, progress: Progress, pull: bool = True) -> tuple[Image, str]:
    """A profile's image as it was built from today's files, or any image by name. Returns it with a name for it."""
    if isinstance(target, Profile):
        recipe = locked_recipe(target, engine.settings, progress)
        image = engine.image(recipe.stage_tag("image"))
        if image is None:
            message = f"{target.name} has not been built, or has changed since"
            raise InputError(message, f"run `envbuild build {shown(target.path)}`")
        named = engine.image(recipe.tag)
        return image, recipe.tag if named and named.id == image.id else recipe.stage_tag("image")
    reference = Reference.parse(target)
    mirrored = reference.through(engine.settings.registry_mirror)
    image = engine.image(target) or engine.image(str(mirrored))
    if image is None and pull:
        try:
            engine.pull(mirrored, progress)
        except ImageMissing as error:
            raise InputError(f"{target} is neither in the engine nor in its registry", "check the name") from error
        image = engine.image(str(mirrored))
    if image is None:
        raise InputError(f"the engine has no image {target}", "check the name with `docker images`")
    return image, target


def validate(
    target: Profile | str | Path,
    settings: Settings | None = None,
    *,
    gpus: str | bool = True,
    progress: Progress = SILENT,
) -> Report:
    """Validate a profile's image, any image by name, or a SIF file."""
    settings = settings or load_settings()
    selection = select_gpus(gpus)
    if isinstance(target, Path) or is_sif(target):
        from envbuild.hpc.validation import validate_sif

        return validate_sif(Path(str(target)), settings, selection, progress)
    engine = connect(settings)
    image, name = find_image(target, engine, progress)
    return validate_image(engine, image, name, selection, progress)
