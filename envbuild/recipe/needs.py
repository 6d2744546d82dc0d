"""What in an image can be made only by a container engine."""

from dataclasses import dataclass

from envbuild.profile.model import Profile
from envbuild.recipe.locked import LockedProfile

_ENGINE_KEYS = ("run", "apt", "apt_upgrade", "extensions")
_OR_AN_ENGINE = "build it where there is an engine"


@dataclass(frozen=True)
class Need:
    """`key` is the key of the profile that causes it."""

    key: str
    message: str
    fix: str


def needs_of_keys(profile: Profile) -> list[Need]:
    """What the profile shows by itself, so that it can be said before a lock is made."""
    return [
        Need(key, f"`{key}` needs an engine, and the direct builder has none", f"remove `{key}`, or {_OR_AN_ENGINE}")
        for key in _ENGINE_KEYS
        if getattr(profile, key)
    ]


def needs(locked: LockedProfile) -> list[Need]:
    """Why this image needs an engine. Empty if it needs none."""
    lock, profile = locked.lock, locked.profile
    found = needs_of_keys(profile)
    if not lock.start.portable:
        fix = "push it to a registry, and run `envbuild lock --upgrade base`"
        found.append(Need("base", f"{lock.base.name} exists only in an engine", fix))
    if locked.recipe.foundation.apt_packages and not profile.flavor.endswith("devel"):  # those bases have gcc
        fix = f"run `envbuild lock --upgrade compiler`; or set `compiler: false`; or {_OR_AN_ENGINE}"
        found.append(Need("compiler", "this lock takes its `compiler` from apt, which needs an engine", fix))
    for build in lock.builds:
        if build.compiles and not build.package.sha256:  # an archive often has C files that it never compiles
            message = f"{build.package.name}, under `packages`, has code to compile, which needs an engine"
            fix = f"name a wheel of it, or {_OR_AN_ENGINE}. If it compiles none of those files, `ignore` them"
            found.append(Need("packages", message, fix))
    return found


def surely_needs_no_engine(profile: Profile, locked: LockedProfile | None) -> bool:
    """Whether the image can be planned for a host with no engine. `locked` is None if there is no lock yet."""
    if locked is None:  # a local package may have code to compile
        return not needs_of_keys(profile) and not any(entry.local_path for entry in profile.packages)
    return not needs(locked) and not any(build.compiles for build in locked.lock.builds)
