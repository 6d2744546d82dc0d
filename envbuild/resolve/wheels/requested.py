"""What a profile asks for on one platform."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace

from envbuild.catalog import TORCH_FAMILY
from envbuild.common.errors import InputError
from envbuild.plan.model import ALWAYS_INSTALLED
from envbuild.profile.model import Profile
from envbuild.project.requirements.model import Requirement, admits
from envbuild.resolve.wheels.selection import WheelPlatform


class Requested:
    """The profile's requirements, without those whose markers exclude the image's platform.

    `versions_of` lists a package's releases. No specifier can say "1.x or 3.x", so it names those in between.
    """

    def __init__(
        self, profile: Profile, platform: WheelPlatform, versions_of: Callable[[str], Iterable[str]] = lambda name: ()
    ) -> None:
        def without_gaps(entry: Requirement) -> Requirement:
            if not entry.alternatives:
                return entry
            spanned = [version for version in versions_of(entry.name) if admits(entry.specifier, version)]
            clauses = [entry.specifier, *(f"!={version}" for version in spanned if not entry.admits(version))]
            return replace(entry, specifier=",".join(filter(None, clauses)))

        def applicable(requirements: Iterable[Requirement]) -> list[Requirement]:
            return [without_gaps(entry) for entry in requirements if platform.satisfies(entry.marker)]

        self.packages = applicable(profile.packages)
        self.constraints = applicable(profile.constraints)
        self.extensions = applicable(profile.extensions)
        self.build_packages = applicable(profile.build_packages)
        self.overrides = applicable(profile.overrides)
        # An override whose marker does not hold counts too: it takes its package out.
        self.overridden = {override.name for override in profile.overrides}
        self.dropped = self.overridden - {override.name for override in self.overrides}
        kept_anyway = self.dropped & {"torch", *ALWAYS_INSTALLED}
        for override in profile.overrides:
            if override.name in kept_anyway and not override.from_project:
                raise InputError(f"every image has {override.name}", "remove this override", override.place)
        self.overridden -= kept_anyway
        self.dropped -= kept_anyway
        # As with uv, an override also replaces what the profile asks of a package from an index.
        self.packages = [entry for entry in self.packages if entry.name not in self.dropped]
        kept = [entry for entry in self.packages if entry.name not in self.overridden]
        self._by_name: dict[str, list[Requirement]] = defaultdict(list)
        for requirement in (*kept, *self.constraints, *self.overrides):
            self._by_name[requirement.name].append(requirement)

    @property
    def from_indexes(self) -> list[Requirement]:
        """The packages that are asked for by name, and not by a URL or a path."""
        return [requirement for requirement in self.packages if not requirement.location]

    @property
    def located_constraints(self) -> dict[str, Requirement]:
        """The constraints and overrides that give a package a URL or a path, by name."""
        return {entry.name: entry for entry in (*self.constraints, *self.overrides) if entry.location}

    def about(self, name: str) -> list[Requirement]:
        """The packages, constraints and overrides with this name."""
        return self._by_name.get(name, [])

    def specifier(self, name: str) -> str:
        """All the limits on this package's version, as one specifier."""
        return ",".join(requirement.specifier for requirement in self.about(name) if requirement.specifier)


def line_for_uv(requirement: Requirement) -> str:
    line = requirement.name + requirement.extras_suffix
    if requirement.name in TORCH_FAMILY and "+" in requirement.specifier:
        # PyPI's own wheel has no +cuXXX in its metadata, and `check` has already compared the suffix.
        return line
    return line + requirement.specifier
