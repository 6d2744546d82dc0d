"""`reproduce`: builds a lock again with no cache, and compares the digests, or every file under /opt."""

from contextlib import ExitStack
from dataclasses import dataclass, replace

from envbuild.building.assembly.assembler import Assembler
from envbuild.building.dockerfile.builder import DockerfileBuilder
from envbuild.building.dockerfile.stages import stage_tag
from envbuild.engine.images import remove_tag
from envbuild.oci.file_system import fingerprints
from envbuild.oci.image import Image
from envbuild.oci.layer_store import LayerStore
from envbuild.operations.build import build_image, make_stages
from envbuild.operations.direct import assembled, goes_direct
from envbuild.profile.model import Profile
from envbuild.recipe.model import Stage
from envbuild.session.context import Context
from envbuild.session.locate import LocalImage, Where, locate
from envbuild.session.locked import LockedProfile
from envbuild.session.targets import Target
from envbuild.store.workspace import scratch_folder


@dataclass(frozen=True)
class Comparison:
    """The direct route compares `digests`, and files only to show where two images differ."""

    files: int
    different: tuple[str, ...]
    digests: tuple[str, str] | None = None

    @property
    def is_same(self) -> bool:
        return self.digests[0] == self.digests[1] if self.digests else not self.different


def reproduce(context: Context, profile: Profile, against: Target | None = None) -> Comparison:
    """`against` is any image, such as one that was published. By default it is the profile's own."""
    locked = context.locked(profile)
    is_direct = goes_direct(context, profile)
    with ExitStack() as stack:
        first: Image
        if against:
            located = locate(context, against, Where.EITHER)
            first = located.image if isinstance(located, LocalImage) else located
        else:
            first = stack.enter_context(assembled(context, locked)) if is_direct else build_image(context, locked)
        # The downloads are used again, since their hashes are locked. No layer is.
        empty = LayerStore(stack.enter_context(scratch_folder(context.cache_dir)), context.progress)
        if not is_direct:
            return _compare_files(context, first, _built_again(context, locked, empty, stack))
        second = stack.enter_context(assembled(context, locked, store=empty))
        comparison = Comparison(0, ()) if first.id == second.id else _compare_files(context, first, second)
        return replace(comparison, digests=(first.id, second.id))


def _built_again(context: Context, locked: LockedProfile, layers: LayerStore, stack: ExitStack) -> Image:
    """The image from the whole Dockerfile, as `render -o` writes it."""
    stages, tag = make_stages(context, locked.profile), stage_tag(locked.recipe, Stage.IMAGE) + "-again"
    with scratch_folder(context.cache_dir) as scratch:
        with Assembler(locked.recipe.snapshot(scratch), stages.sources, layers) as assembler:
            image = DockerfileBuilder(stages, assembler).build_from_scratch(tag)
        stack.callback(remove_tag, context.engine, tag)
    return image


def _compare_files(context: Context, first: Image, second: Image) -> Comparison:
    context.progress.step("comparing the files under /opt")
    one, other = _files_of(context, first), _files_of(context, second)
    paths = one.keys() | other.keys()
    return Comparison(len(paths), tuple(sorted(path for path in paths if one.get(path) != other.get(path))))


def _files_of(context: Context, image: Image) -> dict[str, str]:
    with scratch_folder(context.cache_dir) as scratch:
        return fingerprints(image.contents(scratch).layers, "/opt")
