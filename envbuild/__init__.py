"""Locked, validated PyTorch + CUDA images. The names in ``__all__`` are the public API."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from envbuild.building import build
    from envbuild.checking import check
    from envbuild.errors import EnvbuildError, HostError, InputError
    from envbuild.lock.locker import lock_profile
    from envbuild.profile.family import load_profiles
    from envbuild.publish.promote import promote
    from envbuild.publish.push import push
    from envbuild.rendering import render_profile
    from envbuild.settings import Settings, load_settings
    from envbuild.validation.targets import validate

__all__ = [
    "EnvbuildError",
    "HostError",
    "InputError",
    "Settings",
    "build",
    "check",
    "load_profiles",
    "load_settings",
    "lock_profile",
    "promote",
    "push",
    "render_profile",
    "validate",
]

# Imported on first use, so that `envbuild check` does not pay for the Docker SDK.
_HOMES = {
    "EnvbuildError": "errors",
    "HostError": "errors",
    "InputError": "errors",
    "Settings": "settings",
    "build": "building",
    "check": "checking",
    "load_profiles": "profile.family",
    "load_settings": "settings",
    "lock_profile": "lock.locker",
    "promote": "publish.promote",
    "push": "publish.push",
    "render_profile": "rendering",
    "validate": "validation.targets",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'envbuild' has no attribute {name!r}")
    return getattr(import_module(f"envbuild.{_HOMES[name]}"), name)
