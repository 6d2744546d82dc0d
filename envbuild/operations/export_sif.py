"""`export sif`: an Apptainer image, from the engine, from a registry, or straight from a profile."""

from contextlib import ExitStack, suppress
from pathlib import Path

from envbuild.apptainer.record import Sif, SifRecord, read_record, record_path
from envbuild.apptainer.runtime import find_runtime
from envbuild.common import documents
from envbuild.common.errors import HostError, InputError
from envbuild.common.files import display_path, replacing, sha256_of, write_text
from envbuild.common.platform import platform_named
from envbuild.engine.images import EngineImage
from envbuild.oci.assembled import AssembledImage, base_image
from envbuild.oci.image import Image
from envbuild.oci.remote import RemoteImage
from envbuild.operations.direct import assembled, goes_direct, is_kept_directly
from envbuild.operations.engine_layers import as_assembled
from envbuild.operations.known_failures import failure_of_image, places_of, refuse_failure
from envbuild.operations.lock import lock_if_missing
from envbuild.operations.overwriting import OR_FORCE, require_replaceable
from envbuild.operations.sif_files import write_sif
from envbuild.profile.model import Profile
from envbuild.recipe.labels import Identity
from envbuild.session.context import Context
from envbuild.session.locate import Where, image_to_work_in, locate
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
        earlier = _built_before_edits(context, target) if to_work_in else None
        image = earlier or _image_for(context, target, stack)
        identity = Identity.of(image.labels)
        name = identity.name or output.stem
        context.require_platform(name, image.architecture)
        failure = failure_of_image(context, image)
        refuse_failure(context, name, failure, allow_failed=allow_failed)
        context.progress.step(f"building {display_path(output)}")
        with replacing(output) as pending:
            write_sif(context, runtime, _through_the_store(context, image), pending)
            record = SifRecord(
                name=name,
                sif_sha256=sha256_of(pending),
                image_digest=image.id,
                reference=str(image.reference) if isinstance(image, RemoteImage) else "",
                lock_hash=identity.lock_hash,
                torch=identity.torch,
                failure=failure,
                platform=f"linux/{image.architecture}",
                published_at=() if isinstance(image, RemoteImage) else places_of(context, image),
            )
    write_text(record_path(output), documents.dump(record))
    return record


def require_replaceable_sif(output: Path) -> None:
    """Another tool may have written a SIF under the name of an earlier export, and left our record beside it."""

    def is_the_recorded_file(sif: Path) -> bool:
        return read_record(sif, verify=False).sif_sha256 == sha256_of(sif)

    require_replaceable(record_path(output), OR_FORCE)
    require_replaceable(output, OR_FORCE, is_as_written=is_the_recorded_file)


def _through_the_store(context: Context, image: EngineImage | RemoteImage | AssembledImage) -> Image:
    """The same image, with layers that the store keeps and checks, where that can be had."""
    if isinstance(image, RemoteImage):
        return base_image(image.reference.at(image.image_manifest.digest), context.layers, context.settings.network)
    if isinstance(image, EngineImage):
        return as_assembled(context, image) or image
    return image


def _built_before_edits(context: Context, target: Target) -> EngineImage | None:
    if isinstance(target, Profile) and context.locked(target).checkouts and context.settings.builder != "direct":
        with suppress(HostError, InputError):
            return image_to_work_in(context, target).image
    return None


def _image_for(context: Context, target: Target, stack: ExitStack) -> EngineImage | RemoteImage | AssembledImage:
    """A profile's image is the one that is built here, or else the published one, or else one that is assembled now."""
    if not isinstance(target, Profile):
        return _located(context, target)
    if context.settings.builder != "direct":
        try:
            return _located(context, target)
        except (HostError, InputError):
            if not is_kept_directly(context, target) and not goes_direct(context, target):
                raise
    else:
        goes_direct(context, target)  # raises if the profile needs an engine
    locked = lock_if_missing(context, target)
    locked.tell_about_folders(context.progress)
    return stack.enter_context(assembled(context, locked))


def _located(context: Context, target: Target) -> EngineImage | RemoteImage:
    located = locate(context, target, Where.EITHER)
    return located if isinstance(located, RemoteImage) else located.image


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
