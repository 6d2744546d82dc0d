"""What envbuild needs of a program that builds Dockerfiles."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from envbuild.common.platform import Platform
from envbuild.common.progress import Progress
from envbuild.engine.client import Engine


@dataclass(frozen=True)
class BuildRequest:
    context: Path
    tag: str
    platform: Platform
    network: str = ""
    compression: str = "gzip"
    secrets: Mapping[str, Path] = field(default_factory=dict)
    secret_variables: Sequence[str] = ()  # the names of secrets that are in this process's environment
    no_cache: bool = False


class StepFailed(Exception):
    """The build ended in an error. Its log says which."""


class Backend(Protocol):
    # The template with the Dockerfile instructions that differ between back ends.
    macros: str
    # Whether a step can read a secret that stays out of the image.
    has_secrets: bool

    def build(self, engine: Engine, request: BuildRequest, progress: Progress) -> Iterator[str]:
        """Build the context, and yield the lines of the log. Raises StepFailed."""
