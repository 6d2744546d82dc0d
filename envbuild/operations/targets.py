"""`validate`: finds what a target names, and runs the probe there."""

from dataclasses import replace
from pathlib import Path

from envbuild.common import layout
from envbuild.common.errors import HostError, InputError
from envbuild.common.files import display_path
from envbuild.common.progress import SILENT, Progress
from envbuild.engine.client import Engine, Image, ImageMissing, connect
from envbuild.engine.gpus import select_gpus
from envbuild.oci.reference import Reference
from envbuild.oci.registry import Repository
from envbuild.operations.render import locked_recipe
from envbuild.profile.model import Profile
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
            raise InputError(message, f"run `envbuild build {display_path(target.path)}`")
        named = engine.image(recipe.tag)
        return image, recipe.tag if named and named.id == image.id else recipe.stage_tag("image")
    reference = Reference.parse(target)
    mirrored = reference.through(engine.settings.registry_mirror)
    image = engine.image(target) or engine.image(str(mirrored))
    if image and pull and (moved := moved_to(target, image, engine.settings, progress)):
        mirrored, image = moved, engine.image(str(moved))
    if image is None and pull:
        try:
            engine.pull(mirrored, progress)
        except ImageMissing as error:
            raise InputError(f"{target} is neither in the engine nor in its registry", "check the name") from error
        image = engine.image(str(mirrored))
    if image is None:
        raise InputError(f"the engine has no image {target}", "check the name with `docker images`")
    return image, target


def moved_to(name: str, image: Image, settings: Settings, progress: Progress) -> Reference | None:
    """Where the tag points now, if the engine's image is an old copy of what its registry had under that name."""
    reference = Reference.parse(name)
    mirrored = reference.through(settings.registry_mirror)
    places = {(place.registry, place.path) for place in (reference, mirrored)}
    copies = map(Reference.parse, image.digests)
    digests = {copy.digest for copy in copies if (copy.registry, copy.path) in places}
    # `build` gives an image its readable tag whether it is pushed or not.
    is_built_here = any(tag.startswith("localhost/envbuild/image:") for tag in image.tags)
    is_own_name = is_built_here and reference.tag == image.labels.get(layout.LABEL_TAG)
    if reference.digest or not digests or is_own_name or reference.registry == "localhost":
        return None
    repository = Repository(mirrored, replace(settings, network_timeout=min(settings.network_timeout, 10)))
    try:
        current = repository.manifest(reference.version)
        if current is None or current.digest in digests:
            return None
        # Some engines give digests to images that were never pushed.
        if is_built_here and not any(map(repository.manifest, digests)):
            return None
    except HostError as error:
        progress.warn(f"using the engine's copy of {name}, which may be old: {error.message}")
        return None
    progress.step(f"{name} has moved since the engine got it, so the registry's {current.digest[:19]} is used")
    return mirrored.at(current.digest)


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
        from envbuild.validation.sif import validate_sif

        return validate_sif(Path(str(target)), settings, selection, progress)
    engine = connect(settings)
    image, name = find_image(target, engine, progress)
    return validate_image(engine, image, name, selection, progress)
