"""What envbuild needs of a program that builds Dockerfiles."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from envbuild.common.errors import InputError
from envbuild.common.masking import remember
from envbuild.common.platform import Platform
from envbuild.common.progress import Progress
from envbuild.engine.client import Engine
from envbuild.recipe.model import Recipe
from envbuild.recipe.needs import require_builder_for_secrets


@dataclass(frozen=True)
class BuildCall:
    """One run of a builder. `target` is the Dockerfile's stage to build, if that is not its last."""

    context: Path
    tag: str
    platform: Platform
    target: str = ""
    arguments: Mapping[str, str] = field(default_factory=dict)
    network: str = ""
    compression: str = "gzip"
    secrets: Mapping[str, Path] = field(default_factory=dict)
    secret_variables: Sequence[str] = ()  # the names of secrets that are in this process's environment
    no_cache: bool = False


class StepFailed(Exception):
    """The build ended in an error. Its log says which."""


class Backend(Protocol):
    # Whether a step can read files and secrets that stay out of the image.
    has_mounts: bool
    # Whether it passes over the stages that its target does not need.
    skips_stages: bool

    def build(self, engine: Engine, call: BuildCall, progress: Progress) -> Iterator[str]:
        """Build the context, and yield the lines of the log. Raises StepFailed."""


def require_secrets(recipe: Recipe, backend: Backend) -> None:
    """Raise unless the builder can keep them, and each one is set. From then on, they are masked in all output."""
    require_builder_for_secrets(recipe, has_mounts=backend.has_mounts)
    if recipe.secrets is None:
        return
    for name in recipe.secrets.names:
        value = os.environ.get(name, "").strip()
        if not value:
            raise InputError(f"{name} is under `secrets`, but is not set", f"export {name}")
        remember(value)
