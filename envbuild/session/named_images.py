"""The image that a name means, where both the engine and a registry may have one under it."""

from contextlib import suppress
from dataclasses import replace

from envbuild.building.routes.engine import InEngine
from envbuild.common.errors import EnvbuildError, HostError, InputError
from envbuild.common.platform import LINUX_AMD64, Platform, find_platform
from envbuild.engine.images import STAGE_PREFIX, EngineImage, find_image
from envbuild.engine.transfers import ImageMissing, pull
from envbuild.oci.platforms import image_for
from envbuild.oci.reference import Reference
from envbuild.oci.registry import Repository
from envbuild.oci.remote import RemoteImage
from envbuild.recipe.labels import Identity
from envbuild.recipe.model import Stage
from envbuild.session.context import Context

_LOOKUP_SECONDS = 10  # the engine's copy must still be usable where its registry is out of reach


def in_engine_or_registry(context: Context, reference: Reference) -> InEngine | RemoteImage:
    """The engine's copy if that is the current one, and else the registry's. Nothing is pulled."""
    if reference.digest:  # the registry's digest is then what the image is known by
        return context.remote_image(reference)
    try:
        local = in_engine(context, reference)
    except (HostError, InputError):
        return context.remote_image(reference)
    if context.platform and local.image.architecture != context.platform.architecture and local.image.digests:
        return context.remote_image(reference)
    moved = _moved_to(context, reference, local.image)
    return context.remote_image(moved) if moved else local


def _engines_copy(context: Context, reference: Reference) -> EngineImage | None:
    mirrored = reference.through(context.settings.registry_mirror)
    return find_image(context.engine, str(reference)) or find_image(context.engine, str(mirrored))


def in_engine(context: Context, reference: Reference) -> InEngine:
    """The engine's copy, as it is."""
    image = _engines_copy(context, reference)
    if image is None:
        raise InputError(f"the engine has no image {reference}", "check the name with `docker images`")
    return InEngine(context, image, str(reference))


def pulled(context: Context, reference: Reference) -> InEngine:
    """The engine's copy, pulled if it is missing or its tag has moved."""
    image = _engines_copy(context, reference)
    mirrored = reference.through(context.settings.registry_mirror)
    wanted = _moved_to(context, reference, image) if image else mirrored
    if context.platform and (wanted or (image and image.architecture != context.platform.architecture)):
        # The engine keeps one image under a tag, so that of another platform is pulled by its own digest.
        published = context.remote_image(mirrored)
        context.require_platform(str(reference), published.architecture)
        wanted = mirrored.at(published.image_manifest.digest)
    if wanted is None:
        return in_engine(context, reference)
    if find_image(context.engine, str(wanted)) is None:
        try:
            pull(context.engine, wanted, _platform_to_pull(context, wanted), context.progress)
        except ImageMissing as error:
            message = f"{reference} is neither in the engine nor in its registry"
            raise InputError(message, "check the image's name") from error
    return replace(in_engine(context, wanted), name=str(reference))


def _impatient(context: Context, reference: Reference) -> Repository:
    network = context.settings.network
    return Repository(reference, replace(network, timeout=min(network.timeout, _LOOKUP_SECONDS)))


def _platform_to_pull(context: Context, reference: Reference) -> Platform | None:
    """The engine's own if the image has that, and else the one that it has. None if only the engine can ask."""
    own = find_platform(context.engine.info.get("Architecture", "")) or LINUX_AMD64
    with suppress(EnvbuildError, KeyError):
        repository = _impatient(context, reference)
        return find_platform(image_for(repository, repository.existing(reference.version), own).architecture)
    return None


def _moved_to(context: Context, reference: Reference, image: EngineImage) -> Reference | None:
    """Where the tag points now, if the engine's image is an old copy of what its registry had under that name."""
    network = context.settings.network
    mirrored = reference.through(network.registry_mirror)
    copies = [Reference.parse(name) for name in image.digests]
    digests = {copy.digest for copy in copies if copy.home in (reference.home, mirrored.home)}
    # `build` gives an image its readable tag whether it is pushed or not.
    is_built_here = any(tag.startswith(f"{STAGE_PREFIX}{Stage.IMAGE}:") for tag in image.tags)
    is_own_name = is_built_here and reference.tag == Identity.of(image.labels).readable_tag
    if reference.digest or not digests or is_own_name or reference.registry == "localhost":
        return None
    repository = _impatient(context, mirrored)
    try:
        current = repository.digest_of(reference.version)
        if current is None or current in digests:
            return None
        if is_built_here and not any(map(repository.digest_of, digests)):  # some engines give digests before a push
            return None
    except HostError as error:
        context.progress.warn(f"using the engine's copy of {reference}, which may be old: {error.message}", error.fix)
        return None
    context.progress.step(f"{reference} has moved since the engine got it, so {current[:19]} is used")
    return mirrored.at(current)
