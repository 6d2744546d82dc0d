"""Finds the image that a target names: in the engine, or in a registry."""

from contextlib import suppress
from dataclasses import dataclass, replace
from enum import Enum
from typing import Literal, overload

from envbuild.apptainer.record import read_record
from envbuild.building.dockerfile.stages import stage_tag, working_tag
from envbuild.common.errors import EnvbuildError, HostError, InputError
from envbuild.common.files import display_path
from envbuild.common.platform import LINUX_AMD64, Platform, find_platform
from envbuild.engine.images import STAGE_PREFIX, EngineImage, find_image
from envbuild.engine.transfers import ImageMissing, pull
from envbuild.oci.platforms import image_for
from envbuild.oci.reference import Reference
from envbuild.oci.registry import Repository
from envbuild.oci.remote import RemoteImage
from envbuild.profile.model import Profile
from envbuild.recipe.labels import Identity
from envbuild.recipe.model import Stage
from envbuild.session.context import Context
from envbuild.session.targets import SifFile, Target

_LOOKUP_SECONDS = 10  # the engine's copy must still be usable where its registry is out of reach


class Where(Enum):
    ENGINE = "in the engine, as it is"
    ENGINE_OR_PULL = "in the engine, pulled if it is missing or its tag has moved"
    REGISTRY = "in its registry"
    EITHER = "in the engine if that has the current one, and else in its registry"


@dataclass(frozen=True)
class LocalImage:
    """An image in the engine, with the name to call it by."""

    image: EngineImage
    name: str


@overload
def locate(context: Context, target: Target, where: Literal[Where.ENGINE, Where.ENGINE_OR_PULL]) -> LocalImage: ...
@overload
def locate(context: Context, target: Target, where: Literal[Where.REGISTRY]) -> RemoteImage: ...
@overload
def locate(context: Context, target: Target, where: Literal[Where.EITHER]) -> LocalImage | RemoteImage: ...
def locate(context: Context, target: Target, where: Where) -> LocalImage | RemoteImage:
    """Find the target's image. A profile's is the one that is built from today's files."""
    if where is Where.REGISTRY:
        return _in_registry(context, target)
    if isinstance(target, SifFile):
        fix = "name its profile or its image. A SIF is for `validate` and `job`"
        raise InputError(f"{display_path(target.path)} is a SIF, which this command does not take", fix)
    if where is Where.EITHER:
        return _in_either(context, target)
    if isinstance(target, Profile):
        return _built_image(context, target)
    if where is Where.ENGINE_OR_PULL:
        return _pulled_image(context, target)
    return _named_image(context, target)


def published_image(context: Context, profile: Profile, destination: Reference) -> RemoteImage | None:
    """The profile's image in that repository, if it has one with today's input hash."""
    repository = context.repository(destination)
    manifest = repository.manifest(context.locked(profile).immutable_tag)
    return RemoteImage(repository, manifest) if manifest else None


def parse_destination(typed: str | None, image_name: str) -> Reference:
    """Where an image is to be pushed: a repository, with one more tag if wanted."""
    if not typed:
        fix = "set `image` in the profile, or pass --to REGISTRY/NAME"
        raise InputError(f"{image_name} has no repository to go to", fix)
    reference = Reference.parse(typed)
    if reference.digest:
        raise InputError(f"{typed} has a digest, so nothing can be pushed to it", "write REGISTRY/NAME[:TAG]")
    return reference


def _in_registry(context: Context, target: Target) -> RemoteImage:
    if isinstance(target, Reference):
        return context.remote_image(target)
    if isinstance(target, SifFile):
        origin = read_record(target.path, verify=False).reference
        if not origin:
            message = f"{display_path(target.path)} was not exported from a registry"
            raise InputError(message, "use --reports, and then `promote --report`")
        return context.remote_image(Reference.parse(origin))
    context.locked(target)  # a stale lock is said before a missing repository
    if image := published_image(context, target, parse_destination(target.image, target.name)):
        return image
    raise InputError(f"{target.name} has not been pushed", "run `envbuild push --candidate` first")


def _in_either(context: Context, target: Profile | Reference) -> LocalImage | RemoteImage:
    if isinstance(target, Profile):
        try:
            return _built_image(context, target)
        except (HostError, InputError):
            if target.image and (image := published_image(context, target, Reference.parse(target.image))):
                return image
            raise
    if target.digest:  # the registry's digest is then what the image is known by
        return context.remote_image(target)
    try:
        local = _named_image(context, target)
    except (HostError, InputError):
        return context.remote_image(target)
    if context.platform and local.image.architecture != context.platform.architecture and local.image.digests:
        return context.remote_image(target)
    moved = _moved_to(context, target, local.image)
    return context.remote_image(moved) if moved else local


def _built_image(context: Context, profile: Profile) -> LocalImage:
    engine = context.engine
    locked = context.locked(profile)
    hash_tag = stage_tag(locked.recipe, Stage.IMAGE)
    image = find_image(engine, hash_tag)
    if image is None:
        raise not_built(profile)
    named = find_image(engine, locked.local_name)
    has_its_name = named is not None and named.id == image.id
    return LocalImage(image, locked.local_name if has_its_name else hash_tag)


def image_to_work_in(context: Context, profile: Profile) -> LocalImage:
    """The profile's image; or, after edits in its editable packages, the one that was built before them."""
    engine = context.engine
    locked = context.locked(profile)
    if locked.checkouts and not find_image(engine, stage_tag(locked.recipe, Stage.IMAGE)):
        earlier = find_image(engine, working_tag(locked.recipe))
        if earlier:
            return LocalImage(earlier, locked.local_name)
    return _built_image(context, profile)


def not_built(profile: Profile) -> InputError:
    message = f"{profile.name} has not been built, or has changed since"
    return InputError(message, f"run `envbuild build {display_path(profile.path)}`")


def _engines_copy(context: Context, reference: Reference) -> EngineImage | None:
    mirrored = reference.through(context.settings.registry_mirror)
    return find_image(context.engine, str(reference)) or find_image(context.engine, str(mirrored))


def _named_image(context: Context, reference: Reference) -> LocalImage:
    image = _engines_copy(context, reference)
    if image is None:
        raise InputError(f"the engine has no image {reference}", "check the name with `docker images`")
    return LocalImage(image, str(reference))


def _pulled_image(context: Context, reference: Reference) -> LocalImage:
    image = _engines_copy(context, reference)
    mirrored = reference.through(context.settings.registry_mirror)
    wanted = _moved_to(context, reference, image) if image else mirrored
    if context.platform and (wanted or (image and image.architecture != context.platform.architecture)):
        # The engine keeps one image under a tag, so that of another platform is pulled by its own digest.
        published = context.remote_image(mirrored)
        context.require_platform(str(reference), published.architecture)
        wanted = mirrored.at(published.image_manifest.digest)
    if wanted is None:
        return _named_image(context, reference)
    if find_image(context.engine, str(wanted)) is None:
        try:
            pull(context.engine, wanted, _platform_to_pull(context, wanted), context.progress)
        except ImageMissing as error:
            message = f"{reference} is neither in the engine nor in its registry"
            raise InputError(message, "check the image's name") from error
    return replace(_named_image(context, wanted), name=str(reference))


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
        context.progress.warn(f"using the engine's copy of {reference}, which may be old: {error.message}")
        return None
    context.progress.step(f"{reference} has moved since the engine got it, so {current[:19]} is used")
    return mirrored.at(current)
