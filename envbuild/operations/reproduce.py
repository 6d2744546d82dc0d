"""`reproduce`: builds a lock again with no cache, and compares the digests, or every file under /opt."""

from contextlib import ExitStack
from dataclasses import dataclass, replace

from envbuild.oci.file_system import fingerprints
from envbuild.oci.image import Image
from envbuild.oci.layer_store import LayerStore
from envbuild.oci.remote import RemoteImage
from envbuild.profile.model import Profile
from envbuild.session.context import Context
from envbuild.session.locate import Use, locate
from envbuild.session.routing import route_for
from envbuild.session.targets import Target
from envbuild.store.workspace import scratch_folder


@dataclass(frozen=True)
class Comparison:
    """Where one lock gives one digest, `digests` decide, and files only show where two images differ."""

    files: int
    different: tuple[str, ...]
    digests: tuple[str, str] | None = None

    @property
    def is_same(self) -> bool:
        return self.digests[0] == self.digests[1] if self.digests else not self.different


def reproduce(context: Context, profile: Profile, against: Target | None = None) -> Comparison:
    """`against` is any image, such as one that was published. By default it is the profile's own."""
    locked = context.locked(profile)
    route = route_for(context, profile)
    with ExitStack() as stack:
        if against:
            found = stack.enter_context(locate(context, against, Use.READ))
        else:
            locked.tell_about_folders(context.progress)
            found = stack.enter_context(route.build(locked))
        first = found if isinstance(found, RemoteImage) else found.image
        # The downloads are used again, since their hashes are locked. No layer is.
        empty = LayerStore(stack.enter_context(scratch_folder(context.cache_dir)), context.progress)
        second = stack.enter_context(route.build_anew(locked, empty))
        if not route.has_one_digest:
            return _compare_files(context, first, second)
        comparison = Comparison(0, ()) if first.id == second.id else _compare_files(context, first, second)
        return replace(comparison, digests=(first.id, second.id))


def _compare_files(context: Context, first: Image, second: Image) -> Comparison:
    context.progress.step("comparing the files under /opt")
    one, other = _files_of(context, first), _files_of(context, second)
    paths = one.keys() | other.keys()
    return Comparison(len(paths), tuple(sorted(path for path in paths if one.get(path) != other.get(path))))


def _files_of(context: Context, image: Image) -> dict[str, str]:
    with scratch_folder(context.cache_dir) as scratch:
        return fingerprints(image.contents(scratch).layers, "/opt")
