"""A profile that has a lock, with all that follows from the two."""

from dataclasses import dataclass
from pathlib import Path

from envbuild.common.errors import InputError
from envbuild.common.files import absolute
from envbuild.common.progress import SILENT, Progress
from envbuild.lock.model import Lock
from envbuild.plan.advice import accepted_plan, assess
from envbuild.plan.model import Plan
from envbuild.profile.model import Profile
from envbuild.project.folders.notices import notices, outputs_left_out
from envbuild.recipe.labels import immutable_tag, local_name, readable_tag
from envbuild.recipe.make import Listings, list_folders, make_recipe
from envbuild.recipe.model import Recipe
from envbuild.resolve.freshness import current_lock
from envbuild.resolve.locked_plan import assess_locked
from envbuild.session.context import Context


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


def read_locked(context: Context, profile: Profile) -> LockedProfile:
    try:
        lock = current_lock(profile)
    except InputError:
        if not profile.parent:
            accepted_plan(assess(profile, context.catalog), SILENT)  # a wrong profile is said before its lock
        raise
    plan = accepted_plan(assess_locked(profile, lock, context.catalog), context.progress)
    listings = list_folders(profile, lock, context.cache_dir)
    recipe = make_recipe(plan, lock, listings)
    snapshot = context.settings.apt_snapshot
    if snapshot not in ("", lock.apt_snapshot) and recipe.uses_apt:
        effect = (
            f"the lock's {lock.apt_snapshot} stands" if lock.apt_snapshot else "it does not change the image's name"
        )
        context.progress.warn(f"`apt_snapshot` {snapshot} is not in the lock, so {effect}\n  fix: run `envbuild lock`")
    return LockedProfile(plan, lock, listings, recipe)
