"""Pins a base image to a digest, and finds its glibc."""

import re
from contextlib import suppress
from dataclasses import replace

from envbuild.common.errors import EnvbuildError, HostError, InputError
from envbuild.common.platform import LINUX_AMD64, Platform
from envbuild.engine.containers import output_of
from envbuild.engine.emulation import require_runnable
from envbuild.engine.images import EngineImage, find_image
from envbuild.engine.transfers import registry_digest
from envbuild.lock.model import LockedBase
from envbuild.oci.connection import RateLimited
from envbuild.oci.file_system import visible_entries
from envbuild.oci.reference import Reference
from envbuild.oci.registry import Repository
from envbuild.oci.remote import RemoteImage
from envbuild.plan.bases import stand_in_for
from envbuild.recipe.labels import Identity
from envbuild.sources.base import Bases, gone_message

_C_LIBRARY = re.compile(r"(/usr)?/lib(64|/[\w-]+-linux-gnu)?/libc(\.so\.6|-2\.\d+\.so)")
_GLIBC_BANNER = re.compile(rb"GNU C Library .* version (2\.\d+)")


def lock_base(bases: Bases, name: str, platform: Platform, glibc: str, *, custom: bool) -> LockedBase:
    """Pin the image. `glibc` is empty if the catalog does not know it. Only a `custom` base may be a local image.

    If the registry lacks an image that the catalog has not confirmed, a listed one of the same system is pinned.
    """
    local = _local_image(bases, name) if custom else None
    try:
        digest = _published_digest(bases, Reference.parse(name), platform, local)
    except InputError:
        stand_in = "" if custom else stand_in_for(name, bases.catalog)
        if not stand_in:
            raise
        bases.progress.step(f"the registry has no {name} for {platform}, so {stand_in} stands in")
        return lock_base(bases, stand_in, platform, glibc, custom=False)
    if local and not digest:
        bases.progress.warn(
            f"{name} exists only in this engine, so the lock is not portable",
            "push it to a registry, and run `envbuild lock --upgrade base`",
        )
        return LockedBase(name, local.id, portable=False, glibc=_glibc_of(bases, local.id, name, platform))
    base = LockedBase(name, digest, portable=True, glibc=glibc)
    if custom:
        _refuse_our_own(bases, base)
    if glibc:
        return base
    try:
        require_runnable(bases.engine(), platform)
    except HostError:
        return replace(base, glibc=_glibc_in_registry(bases, base))
    return replace(base, glibc=_glibc_of(bases, bases.ensure(base, platform), name, platform))


def _refuse_our_own(bases: Bases, base: LockedBase) -> None:
    with suppress(HostError):  # only the engine may reach its registry
        if Identity.of(bases.in_registry(base).labels).is_envbuilds:
            fix = f"write `from: {base.name}` in place of `base`, which keeps its Python and its torch"
            raise InputError(f"{base.name} is an image of envbuild's, so it cannot be a `base`", fix)


def _glibc_in_registry(bases: Bases, base: LockedBase) -> str:
    """Read the version from the C library itself, since nothing can run the image."""
    image = bases.in_registry(base)
    for path, _, content in visible_entries(image.layers):
        if content and _C_LIBRARY.fullmatch(path) and (found := _GLIBC_BANNER.search(content.read())):
            return found[1].decode()
    raise _no_glibc(base.name)


def _require_architecture(name: str, architecture: str, platform: Platform) -> None:
    if architecture != platform.architecture:
        fix = f"name a {platform} image under `base`; a mirror must copy every platform (`skopeo copy --all`)"
        raise InputError(f"{name} is an {architecture} image, and the profile is for {platform}", fix)


def _no_glibc(name: str) -> InputError:
    return InputError(f"{name} has no glibc, which torch's wheels need", "use a Debian, Ubuntu or Red Hat base")


def _local_image(bases: Bases, name: str) -> EngineImage | None:
    try:
        return find_image(bases.engine(), name)
    except HostError:
        return None


def _published_digest(bases: Bases, reference: Reference, platform: Platform, local: EngineImage | None) -> str:
    """The image's digest in its registry, or "" if only the engine has it."""
    if local is None:
        return _look_up(bases, reference, platform)
    if not any(Reference.parse(entry).home == reference.home for entry in local.digests):
        return ""
    try:
        return _look_up(bases, reference, platform)
    except RateLimited:  # that says nothing of whether the registry has the image
        raise
    except EnvbuildError:  # the containerd store gives digests to images that were never pushed
        return ""


def _look_up(bases: Bases, reference: Reference, platform: Platform) -> str:
    mirrored = reference.through(bases.network.registry_mirror)
    repository = Repository(mirrored, bases.network)
    try:
        manifest = repository.manifest(reference.version)
    except HostError as error:
        if platform == LINUX_AMD64:  # the engine tells only the index's digest
            with suppress(EnvbuildError):
                return registry_digest(bases.engine(), mirrored)
        if isinstance(error, RateLimited):
            raise
        fix = f"{error.fix}. ENVBUILD_REGISTRY_MIRROR names a mirror of Docker Hub, and `base` any other image"
        raise HostError(f"cannot look up the base {mirrored}: {error.message}", fix) from error
    if manifest is None:
        raise InputError(gone_message(str(mirrored)), bases.fix_for_gone(reference))
    own = repository.for_platform(manifest, platform)  # raises if an index has none
    if not manifest.is_index:
        _require_architecture(str(mirrored), RemoteImage(repository, own).architecture, platform)
    # Docker keeps one image under an index's digest, so only one platform can be pinned by that.
    return manifest.digest if platform == LINUX_AMD64 else own.digest


def _glibc_of(bases: Bases, image: str, name: str, platform: Platform) -> str:
    engine = bases.engine()
    if details := find_image(engine, image):
        _require_architecture(name, details.architecture, platform)
    require_runnable(engine, platform, f"reading the glibc of {name}")
    output = output_of(engine, image, ["/bin/sh", "-c", "getconf GNU_LIBC_VERSION || ldd --version"], bases.progress)
    found = re.search(r"(?:glibc|libc)\D*(2\.\d+)", output, re.IGNORECASE)
    if not found:
        raise _no_glibc(name)
    return found[1]
