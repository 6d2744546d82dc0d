"""A profile that has a lock, with all that follows from the two."""

from dataclasses import dataclass
from pathlib import Path

from envbuild.common.files import absolute
from envbuild.common.progress import Progress
from envbuild.lock.model import Lock
from envbuild.plan.model import Plan
from envbuild.profile.model import Profile
from envbuild.project.folders.notices import notices, outputs_left_out
from envbuild.recipe.labels import immutable_tag, local_name, readable_tag
from envbuild.recipe.make import Listings
from envbuild.recipe.model import Recipe


@dataclass(frozen=True)
class LockedProfile:
    plan: Plan
    lock: Lock
    listings: Listings
    recipe: Recipe

    @property
    def profile(self) -> Profile:
        return self.plan.profile

    @property
    def local_name(self) -> str:
        return local_name(self.plan)

    @property
    def immutable_tag(self) -> str:
        return immutable_tag(readable_tag(self.plan), self.recipe.input_hash)

    @property
    def checkouts(self) -> dict[str, Path]:
        """The folder of each editable package, by the package's name."""
        editable = [build.package for build in self.recipe.builds if build.is_editable]
        return {package.name: absolute(package.location, self.profile.folder) for package in editable}

    def tell_about_folders(self, progress: Progress) -> None:
        """Say what stays out of the user's folders, and what they may not expect to go in."""
        for listing in self.listings.values():
            for notice in notices(listing):
                progress.warn(notice)
            if line := outputs_left_out(listing):
                progress.step(line)
