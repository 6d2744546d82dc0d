"""`build --fix`: brings profiles to where their images are green, before `build` names or pushes any."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from envbuild.common.errors import InputError
from envbuild.common.files import display_path, real_path
from envbuild.fixing.profile_file import ProfileFile
from envbuild.fixing.rounds import Build, Change, Rounds
from envbuild.profile.definition import read_definition
from envbuild.profile.model import Profile
from envbuild.session.context import Context
from envbuild.validation.report import Report


@dataclass(frozen=True)
class Fixed:
    """A profile as its file now has it, with the report on its image or the error that left it with none."""

    profile: Profile
    report: Report | None = None
    error: Exception | None = None
    change: Change | None = None


def fix_profiles(context: Context, profiles: Sequence[Profile], build: Build) -> list[Fixed]:
    """Fix each file in turn. A parent comes before the files that extend it, since its edits reach them."""
    ancestors = {profile.path: read_definition(profile.path).ancestors for profile in profiles}
    fixed: dict[Path, Fixed] = {}
    written: set[Path] = set()
    for path in sorted(ancestors, key=lambda path: len(ancestors[path])):
        heirs = [heir for heir in ancestors if real_path(path) in map(real_path, ancestors[heir])]
        chosen = [profile for profile in profiles if profile.path == path]
        try:
            file = ProfileFile(path, heirs)
            if written.isdisjoint(map(real_path, ancestors[path])):
                _require_as_in_the_file(chosen, file)
            # A context of its own, since it comes to hold drafts that are never written.
            results, change = Rounds(Context(context.settings, context.progress), file, chosen, build).run()
        except Exception as error:  # the other files still get their turn
            fixed |= {profile.lock_path: Fixed(profile, error=error) for profile in chosen}
            continue
        if change.diff:
            written.add(real_path(path))
            context.progress.step(f"changed {change.path}:\n{change.diff}")
        for lock_path, result in results.items():
            fixed[lock_path] = Fixed(result.profile, result.report, result.error, change)
    return [fixed[profile.lock_path] for profile in profiles]


def _require_as_in_the_file(profiles: Sequence[Profile], file: ProfileFile) -> None:
    in_the_file = file.profiles(file.text)
    if any(in_the_file.get(profile.lock_path) != profile for profile in profiles):
        message = f"fixes go into {display_path(file.path)}, which no longer says what this profile does"
        raise InputError(message, "load the profile again")
