"""`export sif`: an Apptainer image, from the engine or from a registry."""

from pathlib import Path

from envbuild.apptainer.record import Sif, SifRecord, read_record, record_path
from envbuild.apptainer.runtime import build_sif, find_runtime
from envbuild.common import documents
from envbuild.common.errors import InputError
from envbuild.common.files import display_path, replacing, sha256_of, write_text
from envbuild.oci.image import Image
from envbuild.oci.layout import write_layout
from envbuild.oci.remote import RemoteImage
from envbuild.operations.context import Context
from envbuild.operations.known_failures import failure_of_image, warn_of_failure
from envbuild.operations.locate import Where, locate
from envbuild.operations.targets import SifFile, Target
from envbuild.profile.model import Profile
from envbuild.recipe.labels import Identity
from envbuild.store.workspace import scratch_folder


def export_sif(context: Context, target: Target, output: Path) -> SifRecord:
    """Write the SIF, and its record beside it."""
    if output.suffix != ".sif":
        message = f"{display_path(output)} does not end in .sif"
        raise InputError(message, "change the name: `validate` and `job` know a SIF by that ending")
    runtime = find_runtime(context.settings.cluster.runtime)
    located = locate(context, target, Where.EITHER)
    image = located if isinstance(located, RemoteImage) else located.image
    identity = Identity.of(image.labels)
    name = identity.name or output.stem
    failure = failure_of_image(context, image)
    warn_of_failure(context, name, failure)
    with scratch_folder(context.cache_dir) as scratch, replacing(output) as pending:
        context.progress.step(f"reading the image from {'its registry' if located is image else 'the engine'}")
        _copy_to_layout(context, image, scratch / "image")
        context.progress.step(f"building {display_path(output)}")
        build_sif(runtime, scratch / "image", pending)
        record = SifRecord(
            name=name,
            sif_sha256=sha256_of(pending),
            image_digest=image.id,
            reference=str(image.reference) if isinstance(image, RemoteImage) else "",
            lock_hash=identity.lock_hash,
            torch=identity.torch,
            failure=failure,
        )
    write_text(record_path(output), documents.dump(record))
    return record


def _copy_to_layout(context: Context, image: Image, folder: Path) -> None:
    """The runtime reads a folder, so it needs neither a registry's login nor to know the engine."""
    with scratch_folder(context.cache_dir) as scratch:
        write_layout(image.contents(scratch), folder)


def sif_for(context: Context, target: Profile | SifFile, *, verify: bool) -> Sif:
    """The target's SIF. A profile's is exported once for each input hash, beside it, where the nodes can read it."""
    if isinstance(target, SifFile):
        path = target.path
    else:
        path = target.folder / f"{target.name}-{context.locked(target).recipe.input_hash[:12]}.sif"
        if not (path.exists() and record_path(path).exists()):
            export_sif(context, target, path)
    return Sif(path, read_record(path, verify=verify))
