"""`export sif`: an Apptainer image, from the engine, from a registry, or straight from a profile."""

from contextlib import ExitStack
from pathlib import Path

from envbuild.apptainer.record import Sif, SifRecord, read_record, record_path
from envbuild.apptainer.runtime import find_runtime
from envbuild.apptainer.writing import write_sif
from envbuild.building.routes.protocol import LocalImage
from envbuild.common import documents
from envbuild.common.errors import HostError, InputError
from envbuild.common.files import display_path, replacing, sha256_of, write_text
from envbuild.common.platform import platform_named
from envbuild.oci.assembled import base_image
from envbuild.oci.image import Image
from envbuild.oci.remote import RemoteImage
from envbuild.operations.lock import lock_if_missing
from envbuild.profile.model import Profile
from envbuild.project.folders.overwriting import OR_FORCE, require_replaceable
from envbuild.recipe.labels import Identity
from envbuild.session.context import Context
from envbuild.session.failures import failure_of_image, refuse_failure
from envbuild.session.locate import Use, locate
from envbuild.session.routing import route_for
from envbuild.session.targets import SifFile, Target


def export_sif(
    context: Context, target: Target, output: Path, *, to_work_in: bool = False, allow_failed: bool = False
) -> SifRecord:
    """Write the SIF, and its record beside it. One that is only `to_work_in` may hold older editable code."""
    if output.suffix != ".sif":
        message = f"{display_path(output)} does not end in .sif"
        raise InputError(message, "change the name: `validate` and `job` know a SIF by that ending")
    runtime = find_runtime(context.settings.cluster.runtime)
    with ExitStack() as stack:
        found = _found_or_made(context, target, Use.READ_TO_WORK_IN if to_work_in else Use.READ, stack)
        image = found if isinstance(found, RemoteImage) else found.image
        identity = Identity.of(image.labels)
        name = identity.name or output.stem
        context.require_platform(name, image.architecture)
        failure = failure_of_image(context, found)
        refuse_failure(context, name, failure, allow_failed=allow_failed)
        context.progress.step(f"building {display_path(output)}")
        with replacing(output) as pending:
            write_sif(runtime, _through_the_store(context, found), pending, context.cache_dir)
            record = SifRecord(
                name=name,
                sif_sha256=sha256_of(pending),
                image_digest=image.id,
                reference=str(found.reference) if isinstance(found, RemoteImage) else "",
                lock_hash=identity.lock_hash,
                torch=identity.torch,
                failure=failure,
                platform=f"linux/{image.architecture}",
                published_at=() if isinstance(found, RemoteImage) else found.places(),
            )
    write_text(record_path(output), documents.dump(record))
    return record


def require_replaceable_sif(output: Path) -> None:
    """Another tool may have written a SIF under the name of an earlier export, and left our record beside it."""

    def is_the_recorded_file(sif: Path) -> bool:
        return read_record(sif, verify=False).sif_sha256 == sha256_of(sif)

    require_replaceable(record_path(output), OR_FORCE)
    require_replaceable(output, OR_FORCE, is_as_written=is_the_recorded_file)


def _through_the_store(context: Context, found: LocalImage | RemoteImage) -> Image:
    """The same image, with layers that the store keeps and checks, where that can be had."""
    if isinstance(found, RemoteImage):
        return base_image(found.reference.at(found.image_manifest.digest), context.layers, context.settings.network)
    return found.to_read()


def _found_or_made(context: Context, target: Target, use: Use, stack: ExitStack) -> LocalImage | RemoteImage:
    """A profile needs no `build` first, on a route that gives the same image whenever it is taken."""
    if not isinstance(target, Profile):
        return stack.enter_context(locate(context, target, use))
    if context.routes.preferred.has_one_digest:
        route = route_for(context, target)
    else:
        try:
            return stack.enter_context(locate(context, target, use))
        except (HostError, InputError):
            route = route_for(context, target)
            if not route.has_one_digest:
                raise
    locked = lock_if_missing(context, target)
    locked.tell_about_folders(context.progress)
    return stack.enter_context(route.build(locked))


def sif_for(
    context: Context, target: Profile | SifFile, *, verify: bool, to_work_in: bool = False, allow_failed: bool = True
) -> Sif:
    """The target's SIF. A profile's is exported once for each input hash, beside it, where the nodes can read it.

    A SIF `to_work_in` gets its editable packages from their folders, so it outlasts edits there.
    An image that has failed is exported by default, since validating it again is how a failure is answered.
    """
    if isinstance(target, SifFile):
        path = target.path
    else:
        recipe = lock_if_missing(context, target).recipe
        path = target.folder / f"{target.name}-{(recipe.working_hash if to_work_in else recipe.input_hash)[:12]}.sif"
        if not (path.exists() and record_path(path).exists()):
            export_sif(context, target, path, to_work_in=to_work_in, allow_failed=allow_failed)
    record = read_record(path, verify=verify)
    if record.platform:
        context.require_platform(display_path(path), platform_named(record.platform).architecture)
    return Sif(path, record)
