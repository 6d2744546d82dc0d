"""A package whose file has been chosen, on its way into the lock."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import date

from envbuild.lock.model import Package, SourceBuild
from envbuild.project.declared import Redirect
from envbuild.project.requirements.model import Requirement


@dataclass(frozen=True)
class Entry:
    """A requirement, and the name of the package that it stands for. A bare path or URL has no name of its own."""

    name: str
    requirement: Requirement


@dataclass(frozen=True)
class Resolved:
    """A wheel has only its `package`. The other fields are for a package that is built from source."""

    package: Package
    build: SourceBuild | None = None
    # The requirements from which the build's `build_requires` are still to be resolved.
    tools: tuple[str, ...] = ()
    # The sources that its pyproject.toml names for its dependencies, by their names.
    redirects: Mapping[str, Redirect] = field(default_factory=dict)
    # The day of its commit, if its git URL names a tag or a commit.
    pinned_on: date | None = None
