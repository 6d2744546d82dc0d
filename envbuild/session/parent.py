"""Reads the published image that a profile names under `from`."""

import json

from envbuild.common import layout
from envbuild.common.errors import InputError
from envbuild.common.platform import LINUX_AMD64, Platform
from envbuild.lock.model import Lock, LockedParent
from envbuild.oci.reference import Reference
from envbuild.oci.remote import RemoteImage
from envbuild.plan.platforms import MATRIX, platform_of
from envbuild.profile.model import Profile
from envbuild.publish.evidence import attached_lock, known_reports
from envbuild.resolve.settled import Parent
from envbuild.session.context import Context
from envbuild.session.failures import warn_of_failure
from envbuild.validation.failures import describe, open_failures


def wanted_platform(context: Context, profile: Profile) -> Platform | None:
    """None if the profile leaves it to its parent."""
    platform = platform_of(profile, context.catalog)
    return None if profile.parent and not profile.platform and platform == LINUX_AMD64 else platform


def find_parent(context: Context, profile: Profile) -> RemoteImage:
    reference = Reference.parse(profile.parent).through(context.settings.registry_mirror)
    wanted = wanted_platform(context, profile)
    try:
        return context.remote_image(reference, wanted or LINUX_AMD64)  # never the host's, or locks would differ
    except InputError as error:
        raise InputError(error.message, error.fix, profile.place("from")) from error


def read_parent(context: Context, profile: Profile) -> Parent:
    """The parent as it is published now."""
    context.progress.step(f"looking up {profile.parent}")
    image, wanted = find_parent(context, profile), wanted_platform(context, profile)
    lock = attached_lock(image)
    if lock is None:
        fix = "name an image that `envbuild push` published; any other image goes under `base`"
        raise InputError(f"{profile.parent} has no lock attached", fix, profile.place("from"))
    if wanted not in (None, lock.target):
        fix = f"publish it for {wanted} too, with {MATRIX}"
        raise InputError(f"{profile.parent} has no {wanted} image, only {lock.target}", fix, profile.place("from"))
    failures = open_failures(known_reports(image, context.cache_dir))
    warn_of_failure(context, profile.parent, describe(failures) if failures else "")
    return Parent.of(_described(profile.parent, image, lock), lock)


def _described(name: str, image: RemoteImage, lock: Lock) -> LockedParent:
    # The file is in one of the top layers, which are small.
    expected = json.loads(image.read_file(f"{layout.HOME}/expected.json") or "{}")
    start = expected.get("start", {})
    return LockedParent(
        name,
        image.id,
        packages=tuple(lock.packages),
        has_compiler=bool(expected.get("compiler")),
        requested=tuple(expected.get("requested", ())),
        extensions=tuple(expected.get("extensions", ())),
        imports=tuple(expected.get("imports", ())),
        skip_imports=tuple(expected.get("skip_imports", ())),
        overrides=tuple(expected.get("overrides", ())),
        gpus=tuple(target["name"] for target in expected.get("targets", ())),
        projects=tuple(expected.get("projects", ())),
        conda=lock.all_conda,
        rdma=lock.all_rdma,
        user=start.get("user", ""),
        entrypoint=tuple(start.get("entrypoint", ())),
        command=tuple(start.get("command", ())),
        cuda_compat=expected.get("cuda_compat"),
    )
