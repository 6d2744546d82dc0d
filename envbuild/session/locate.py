"""Which image a target means. Every command asks `locate`, so they all mean the same one.

A profile means the image of today's files: the one on this host, in the engine or else in the store, and failing that
the published one. A name means the engine's copy while that is current, and else what its registry has.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from enum import Enum, auto
from typing import Literal, overload

from envbuild.apptainer.record import read_record
from envbuild.building.routes.engine import EngineRoute, InEngine
from envbuild.building.routes.protocol import LocalImage
from envbuild.common import layout
from envbuild.common.errors import EnvbuildError, HostError, InputError
from envbuild.common.files import display_path
from envbuild.lock.model import Lock, parse_lock
from envbuild.oci.reference import Reference
from envbuild.oci.remote import RemoteImage
from envbuild.profile.model import Profile
from envbuild.publish.evidence import LOCK_FILE, attached_lock
from envbuild.session import named_images
from envbuild.session.context import Context
from envbuild.session.targets import SifFile, Target


class Use(Enum):
    """What a command does with the image. That says where it may be."""

    PUSH = auto()  # on this host, as it is
    PROBE = auto()  # on this host; a name is pulled
    RUN = auto()  # in the engine; a name is pulled, and editable code may be older
    READ = auto()  # on this host, or in its registry
    READ_TO_WORK_IN = auto()  # the same, but editable code may be older


@overload
def locate(context: Context, target: Target, use: Literal[Use.RUN]) -> AbstractContextManager[InEngine]: ...
@overload
def locate(
    context: Context, target: Target, use: Literal[Use.PUSH, Use.PROBE]
) -> AbstractContextManager[LocalImage]: ...
@overload
def locate(context: Context, target: Target, use: Use) -> AbstractContextManager[LocalImage | RemoteImage]: ...
def locate(context: Context, target: Target, use: Use) -> AbstractContextManager[LocalImage | RemoteImage]:
    """The target's image, which can be read until the `with` block ends. Nothing is built."""
    if isinstance(target, SifFile):
        fix = "name its profile or its image. A SIF is for `validate` and `job`"
        raise InputError(f"{display_path(target.path)} is a SIF, which this command does not take", fix)
    if isinstance(target, Profile):
        return _of_profile(context, target, use)
    return _of_name(context, target, use)


@contextmanager
def _of_profile(context: Context, profile: Profile, use: Use) -> Iterator[LocalImage | RemoteImage]:
    locked = context.locked(profile)
    routes = [EngineRoute(context)] if use is Use.RUN else context.routes.searched
    before_edits = use in (Use.RUN, Use.READ_TO_WORK_IN)
    error: EnvbuildError = InputError(
        f"{profile.name} has not been built, or has changed since", f"run `envbuild build {display_path(profile.path)}`"
    )
    for route in routes:
        with ExitStack() as stack:
            try:
                found = stack.enter_context(route.find(locked, before_edits=before_edits))
            except HostError as unreachable:  # it is said only if the image is nowhere else
                found, error = None, unreachable
            if found:
                yield found
                return
    may_be_published = use in (Use.READ, Use.READ_TO_WORK_IN) and profile.image
    if may_be_published and (published := published_image(context, profile, Reference.parse(profile.image))):
        yield published
        return
    raise error


@contextmanager
def _of_name(context: Context, reference: Reference, use: Use) -> Iterator[LocalImage | RemoteImage]:
    if use is Use.PUSH:
        yield named_images.in_engine(context, reference)
    elif use in (Use.PROBE, Use.RUN):
        yield named_images.pulled(context, reference)
    else:
        yield named_images.in_engine_or_registry(context, reference)


def locate_published(context: Context, target: Target) -> RemoteImage:
    """The registry's copy of the target's image, to which evidence is attached."""
    if isinstance(target, Reference):
        return context.remote_image(target)
    if isinstance(target, SifFile):
        return _origin_of(context, target)
    context.locked(target)  # a stale lock is said before a missing repository
    if image := published_image(context, target, parse_destination(target.image, target.name)):
        return image
    raise InputError(f"{target.name} has not been pushed", "run `envbuild push --candidate` first")


def published_image(context: Context, profile: Profile, destination: Reference) -> RemoteImage | None:
    """The profile's image in that repository, if it has one with today's input hash."""
    repository = context.repository(destination)
    manifest = repository.manifest(context.locked(profile).immutable_tag)
    return RemoteImage(repository, manifest) if manifest else None


def _origin_of(context: Context, sif: SifFile) -> RemoteImage:
    record = read_record(sif.path, verify=False)
    if record.reference:
        return context.remote_image(Reference.parse(record.reference))
    for place in map(Reference.parse, record.published_at):
        if context.repository(place).digest_of(place.version):
            return context.remote_image(place)
    message = f"{display_path(sif.path)} was not exported from a registry"
    raise InputError(message, "push the image and export it from there; or use --reports, and then `promote --report`")


def lock_of_image(found: LocalImage | RemoteImage) -> Lock | None:
    """None if it has none. For a published image, no layer is pulled."""
    if isinstance(found, RemoteImage):
        return attached_lock(found)
    text = found.read_file(f"{layout.HOME}/{LOCK_FILE}")
    return parse_lock(text, f"the lock in {found.name}") if text else None


def parse_destination(typed: str | None, image_name: str) -> Reference:
    """Where an image is to be pushed: a repository, with one more tag if wanted."""
    if not typed:
        fix = "set `image` in the profile, or pass --to REGISTRY/NAME"
        raise InputError(f"{image_name} has no repository to go to", fix)
    reference = Reference.parse(typed)
    if reference.digest:
        raise InputError(f"{typed} has a digest, so nothing can be pushed to it", "write REGISTRY/NAME[:TAG]")
    return reference
