"""What a build needs before its `run` steps can be given secrets."""

import os

from envbuild.building.dockerfile.backend import Backend
from envbuild.common.errors import HostError, InputError
from envbuild.common.masking import remember
from envbuild.recipe.model import Recipe


def require_builder_for_secrets(recipe: Recipe, backend: Backend) -> None:
    if recipe.secrets and not backend.has_secrets:
        raise HostError(
            "`secrets` need BuildKit: the classic builder and Podman's service would keep them in the image's history",
            "build with Docker and `docker buildx`, and without --builder classic",
        )


def require_secrets(recipe: Recipe, backend: Backend) -> None:
    """Raise unless the builder can keep them, and each one is set. From then on, they are masked in all output."""
    require_builder_for_secrets(recipe, backend)
    if recipe.secrets is None:
        return
    for name in recipe.secrets.names:
        value = os.environ.get(name, "").strip()
        if not value:
            raise InputError(f"{name} is under `secrets`, but is not set", f"export {name}")
        remember(value)
