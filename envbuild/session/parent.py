"""Reads the published image that a profile names under `from`."""

import json

from envbuild.common import layout
from envbuild.common.errors import InputError
from envbuild.common.platform import LINUX_AMD64
from envbuild.lock.model import Lock, LockedParent, parse_lock
from envbuild.oci.reference import Reference
from envbuild.oci.remote import RemoteImage
from envbuild.plan.platforms import MATRIX, wanted_platform
from envbuild.profile.model import Profile
from envbuild.publish.evidence import LOCK_FILE, attached_lock, known_reports
from envbuild.publish.signing import keys_that_signed
from envbuild.publish.withdrawals import withdrawal_of
from envbuild.recipe.labels import Identity
from envbuild.resolve.settled import Parent
from envbuild.session.context import Context
from envbuild.session.failures import warn_of_failure
from envbuild.session.withdrawals import refuse_withdrawn_parent, withdrawal_below
from envbuild.validation.failures import describe, open_failures


def find_parent(context: Context, profile: Profile) -> RemoteImage:
    reference = Reference.parse(profile.parent).through(context.settings.registry_mirror)
    wanted = wanted_platform(profile, context.catalog)
    try:
        return context.remote_image(reference, wanted or LINUX_AMD64)  # never the host's, or locks would differ
    except InputError as error:
        raise InputError(error.message, error.fix, profile.place("from")) from error


def read_parent(context: Context, profile: Profile) -> Parent:
    """The parent as it is published now."""
    context.progress.step(f"looking up {profile.parent}")
    image, wanted = find_parent(context, profile), wanted_platform(profile, context.catalog)
    is_signed = require_signature(context, profile, image.reference)
    # A signature covers the image, and anyone who may push can attach another lock to that.
    lock = _lock_inside(image) if is_signed else attached_lock(image)
    if lock is None:
        fix = "name an image that `envbuild push` published; any other image goes under `base`"
        raise InputError(f"{profile.parent} has no lock attached", fix, profile.place("from"))
    if wanted not in (None, lock.target):
        fix = f"publish it for {wanted} too, with {MATRIX}"
        raise InputError(f"{profile.parent} has no {wanted} image, only {lock.target}", fix, profile.place("from"))
    refuse_withdrawn_parent(profile.parent, withdrawal_of(image, context.progress), profile.place("from"))
    failures = open_failures(known_reports(image, context.cache_dir))
    warn_of_failure(context, profile.parent, describe(failures) if failures else "")
    return Parent.of(_described(profile.parent, image, lock), lock)


def require_signature(context: Context, profile: Profile, parent: Reference) -> bool:
    """Raise if the site has keys for the parent's repository, and none has signed it. Return whether it has any."""
    keys = context.trusted_keys(Reference.parse(profile.parent).repository)
    if keys and not any(keys_that_signed(context.cosign, keys, context.repository(parent), parent.digest)):
        fix = "have its owners push it with --sign; or name an image that they have signed"
        raise InputError(f"{parent} is not signed by any of its `trusted_keys`", fix, profile.place("from"))
    return bool(keys)


def require_good_parent(context: Context, profile: Profile, lock: Lock) -> None:
    """Before a build. The lock may be older than a withdrawal, or come from a site with no keys."""
    if lock.parent:
        require_signature(context, profile, lock.parent.reference.through(context.settings.registry_mirror))
        refuse_withdrawn_parent(profile.name, withdrawal_below(context, lock), profile.place("from"))


def _lock_inside(image: RemoteImage) -> Lock | None:
    text = image.read_file(f"{layout.HOME}/{LOCK_FILE}") if Identity.of(image.labels).is_envbuilds else None
    return parse_lock(text, f"the lock in {image.reference}") if text else None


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
