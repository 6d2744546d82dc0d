"""`reproduce`: builds a lock again with no cache, and compares every file under /opt."""

from dataclasses import dataclass

from envbuild.builders.dockerfile.stages import stage_tag
from envbuild.engine.images import remove_tag
from envbuild.oci.file_system import fingerprints
from envbuild.oci.image import Image
from envbuild.operations.build import build_image, make_builder
from envbuild.operations.context import Context
from envbuild.operations.locate import LocalImage, Where, locate
from envbuild.operations.targets import Target
from envbuild.profile.model import Profile
from envbuild.recipe.model import Stage
from envbuild.store.workspace import scratch_folder


@dataclass(frozen=True)
class Comparison:
    files: int
    different: tuple[str, ...]


def reproduce(context: Context, profile: Profile, against: Target | None = None) -> Comparison:
    """`against` is any image, such as one that was published. By default it is the profile's own."""
    locked = context.locked(profile)
    first: Image
    if against:
        located = locate(context, against, Where.EITHER)
        first = located.image if isinstance(located, LocalImage) else located
    else:
        first = build_image(context, locked)
    tag = stage_tag(locked.recipe, Stage.IMAGE) + "-again"
    with scratch_folder(context.cache_dir) as scratch:
        second = make_builder(context, profile).build_from_scratch(locked.recipe.snapshot(scratch), tag)
    try:
        context.progress.step("comparing the files under /opt")
        one, other = _files_of(context, first), _files_of(context, second)
    finally:
        remove_tag(context.engine, tag)
    paths = one.keys() | other.keys()
    return Comparison(len(paths), tuple(sorted(path for path in paths if one.get(path) != other.get(path))))


def _files_of(context: Context, image: Image) -> dict[str, str]:
    with scratch_folder(context.cache_dir) as scratch:
        return fingerprints(image.contents(scratch).layers, "/opt")
