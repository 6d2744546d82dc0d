"""The base image: pinned to a digest when locking, and found again when building."""

import re
from contextlib import suppress

from envbuild.catalog import load_catalog
from envbuild.common.errors import EnvbuildError, HostError, InputError
from envbuild.common.progress import Progress
from envbuild.engine.client import Engine, ImageMissing, connect
from envbuild.engine.containers import capture
from envbuild.lock.model import LockedBase
from envbuild.oci.reference import Reference
from envbuild.oci.registry import Repository
from envbuild.settings import Settings


def lock_base(name: str, glibc: str, custom: bool, settings: Settings, progress: Progress) -> LockedBase:
    """`glibc` is empty if the catalog does not know it. Only a `custom` base may be a local image."""
    reference = Reference.parse(name)
    local = None
    if custom:
        with suppress(HostError):
            local = connect(settings).image(name)
    digest = ""
    if local is None or any(entry.startswith(reference.repository + "@") for entry in local.digests):
        try:
            digest = _registry_digest(reference, settings)
        except EnvbuildError:
            # The containerd store gives digests to images that were never pushed.
            if local is None:
                raise
    if local and not digest:
        progress.warn(f"{name} exists only in this engine, so the lock is not portable")
        return LockedBase(name, local.id, False, _glibc_of(connect(settings), local.id, name, progress))
    if not glibc:
        engine = connect(settings)
        pulled = base_image(LockedBase(name, digest, True, ""), engine, progress, offline=False)
        glibc = _glibc_of(engine, pulled, name, progress)
    return LockedBase(name, digest, True, glibc)


def _registry_digest(reference: Reference, settings: Settings) -> str:
    mirrored = reference.through(settings.registry_mirror)
    try:
        repository = Repository(mirrored, settings)
        manifest = repository.manifest(reference.version)
    except HostError as error:
        with suppress(EnvbuildError):  # the engine may have a proxy or a mirror of its own
            return connect(settings).registry_digest(mirrored)
        fix = f"{error.fix}. ENVBUILD_REGISTRY_MIRROR names a mirror of Docker Hub, and `base` any other image"
        raise HostError(f"cannot look up the base {mirrored}: {error.message}", fix) from error
    if manifest is None:
        raise _gone(str(mirrored), reference, settings, InputError)
    repository.for_amd64(manifest)
    return manifest.digest


def _gone(what: str, reference: Reference, settings: Settings, kind: type[EnvbuildError]) -> EnvbuildError:
    fix = (
        "set `base` to an image that you keep, or mirror it (ENVBUILD_REGISTRY_MIRROR); then `envbuild lock --upgrade`"
    )
    if reference.repository == "nvidia/cuda":
        major = reference.tag.partition(".")[0] + "."
        series = ".".join(reference.tag.split(".")[:2]) + "."
        rows = [
            row
            for row in load_catalog(settings.catalog_dir).bases
            if row.status == "listed" and row.cuda.startswith(major)
        ]
        tags = [row.tag("base") for row in sorted(rows, key=lambda row: row.cuda.startswith(series))]
        surviving = [tag for tag in tags if tag and tag != f"nvidia/cuda:{reference.tag}"][-3:]
        fix = (
            f"NVIDIA deletes old tags; the catalog lists {', '.join(surviving)}. Choose one, or {fix}"
            if surviving
            else fix
        )
    return kind(f"the base {what} is gone from its registry, or was never there", fix)


def _glibc_of(engine: Engine, image: str, name: str, progress: Progress) -> str:
    details = engine.image(image)
    if details and details.architecture != "amd64":
        raise InputError(f"{name} is an {details.architecture} image", "envbuild builds for linux/amd64 only")
    _, output = capture(engine, image, ["/bin/sh", "-c", "getconf GNU_LIBC_VERSION || ldd --version"], progress)
    found = re.search(r"(?:glibc|libc)\D*(2\.\d+)", output, re.IGNORECASE)
    if not found:
        raise InputError(f"{name} has no glibc, which torch's wheels need", "use a Debian, Ubuntu or Red Hat base")
    return found[1]


def pinned_name(base: LockedBase, settings: Settings) -> str:
    if not base.portable:
        return base.name
    reference = Reference.parse(base.name)
    return str(Reference(reference.repository, reference.tag, base.digest).through(settings.registry_mirror))


def base_image(base: LockedBase, engine: Engine, progress: Progress, offline: bool) -> str:
    """Make sure that the engine has exactly the locked image, and return a name for FROM."""
    if not base.portable:
        found = engine.image(base.name)
        if found and found.id == base.digest:
            return base.name
        raise InputError(
            f"the lock is for {base.name} with ID {base.digest[7:19]}, which this engine does not have",
            "load that image, or run `envbuild lock --upgrade base`",
        )
    reference = Reference.parse(base.name)
    wanted = reference.through(engine.settings.registry_mirror).at(base.digest)
    if engine.image(str(wanted)) is None:
        if offline:
            raise HostError(
                f"the engine lacks {wanted}", "build from a bundle (`envbuild export bundle`), or go online"
            )
        try:
            engine.pull(wanted, progress)
        except ImageMissing as error:
            raise _gone(
                f"{base.name} with the locked digest {base.digest[:19]}", reference, engine.settings, EnvbuildError
            ) from error
    return pinned_name(base, engine.settings)
