"""`build --fix`: edits one profile's file, locks and builds, until its images are green or nothing is left to try."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from envbuild.common.errors import EnvbuildError, InputError
from envbuild.common.files import display_path, human_count
from envbuild.fixing.edits import contradict, merged, users_choice
from envbuild.fixing.failed_steps import fix_for_error, with_fix
from envbuild.fixing.profile_file import ProfileFile
from envbuild.fixing.results import Result
from envbuild.fixing.trials import fresh_lock, relocked
from envbuild.lock.model import Lock
from envbuild.probe.fixes import ADD, SET, Edit, Fix, describe_edits
from envbuild.profile.model import Profile
from envbuild.session.context import Context
from envbuild.validation.report import Report

MOST_ROUNDS = 8

# Builds a profile, and validates its image if that is wanted. The second profile is the first as the user wrote it.
Build = Callable[[Context, Profile, Profile], Report | None]


@dataclass(frozen=True)
class Change:
    """What was done to a file. `diff` is empty if it was left as it was. `rounds` counts the drafts that were tried."""

    path: str
    diff: str
    edits: tuple[Edit, ...]
    rounds: int


@dataclass(frozen=True)
class _Draft:
    """The file with some edits. `results` are for the images that are built, and `locks` for all that it bears on."""

    edits: tuple[Edit, ...]
    text: str
    results: dict[Path, Result]
    locks: dict[Path, Lock]

    @property
    def is_green(self) -> bool:
        return all(result.is_green for result in self.results.values())

    def is_better_than(self, other: "_Draft") -> bool:
        pairs = [(result, other.results[path]) for path, result in self.results.items()]
        return any(new.is_better_than(old) for new, old in pairs) and not any(
            new.is_worse_than(old) for new, old in pairs
        )


class Rounds:
    """`chosen` are the file's images that are to be built. Its others, and its heirs', only keep their locks fresh."""

    def __init__(self, context: Context, file: ProfileFile, chosen: Sequence[Profile], build: Build) -> None:
        self.context = context
        self.progress = context.progress
        self.file = file
        self.build = build
        self.originals = file.profiles(file.text)
        self.chosen = [profile.lock_path for profile in chosen]
        self.tried: set[frozenset[Edit]] = set()

    def run(self) -> tuple[dict[Path, Result], Change]:
        """The result for each chosen image by the path of its lock, as the files are afterwards."""
        first = best = current = self._first_draft()
        while not best.is_green:
            # A draft that is no better may still lead somewhere. If it does not, the best one's fixes go in one by one.
            steps = [
                *((current, edits) for edits in self._together(current)),
                *((best, edits) for edits in self._apart(best)),
            ]
            step = next(((base, edits) for base, edits in steps if frozenset(edits) not in self.tried), None)
            if step is None:
                break
            if len(self.tried) == MOST_ROUNDS:
                self.progress.warn(f"--fix stops after {human_count(MOST_ROUNDS, 'round')}", "run it again to go on")
                break
            current = self._next_draft(*step) or best
            if current.is_better_than(best):
                best = current
        self._tell_what_is_left(best, first)
        if best is not first:
            changed = {path: lock for path, lock in best.locks.items() if lock != first.locks.get(path)}
            self.file.write(best.text, changed, best.edits)
        return best.results, Change(
            display_path(self.file.path), self.file.diff(best.text), best.edits, len(self.tried)
        )

    def _first_draft(self) -> _Draft:
        for path in self.originals:
            self.file.watch(path)
        results = {path: self._built(self.originals[path]) for path in self.chosen}
        locks = {}
        for path, profile in self.originals.items():
            if lock := results[path].lock if path in results else fresh_lock(profile):
                locks[path] = lock
                self.file.watch(path, only_if_missing=True)  # the first build has made it
        return _Draft((), self.file.text, results, locks)

    def _together(self, draft: _Draft) -> Iterator[tuple[Edit, ...]]:
        """The draft's edits with all of its fixes."""
        yield from _added(draft, list(self._allowed_fixes(draft)))

    def _apart(self, draft: _Draft) -> Iterator[tuple[Edit, ...]]:
        """The draft's edits with each fix alone. In a matrix, a fix may also hold for only its image's Python."""
        for fix in self._allowed_fixes(draft):
            yield from _added(draft, [fix])
        if len({profile.python for profile in self.originals.values()}) > 1:
            for path, result in draft.results.items():
                fixes = [fix for fix in result.fixes if not users_choice(fix, self.originals[path])]
                yield from _added(draft, [_only_for(result.profile.python, fix) for fix in fixes])

    def _allowed_fixes(self, draft: _Draft) -> Iterator[Fix]:
        for path, result in draft.results.items():
            yield from (fix for fix in result.fixes if not users_choice(fix, self.originals[path]))

    def _next_draft(self, base: _Draft, edits: tuple[Edit, ...]) -> _Draft | None:
        """None if the edits cannot be written or locked."""
        self.tried.add(frozenset(edits))
        new = [edit for edit in edits if edit not in base.edits]
        self.progress.step(f"fixing {display_path(self.file.path)}, round {len(self.tried)}: {describe_edits(new)}")
        try:
            text = self.file.with_edits(edits, self.originals[self.chosen[0]])
            profiles = self.file.profiles(text)
            locks = {path: self._relocked(profiles[path], base.locks.get(path)) for path in {*base.locks, *self.chosen}}
        except EnvbuildError as error:
            self.progress.warn(f"that fix is left out: {error.message}", error.fix)
            return None
        return _Draft(edits, text, {path: self._built(profiles[path], locks[path]) for path in self.chosen}, locks)

    def _relocked(self, profile: Profile, previous: Lock | None) -> Lock:
        """A project's lock has pins of the user's too. The solver takes those as mere preferences."""
        lock = relocked(self.context, profile, previous)
        before = {package.name: package.version for package in previous.packages} if previous else {}
        pinned = {pin.name for pin in profile.project.pins()} if profile.project else set()
        for package in lock.packages:
            if package.name in pinned and before.get(package.name, package.version) != package.version:
                message = f"it would move {package.name} {before[package.name]}, which the project's lock pins"
                raise InputError(message, "make the change in that project, and lock it again")
        return lock

    def _built(self, profile: Profile, lock: Lock | None = None) -> Result:
        """With no lock, the files count, as for a plain `build`."""
        try:
            if lock:
                self.context.assume_lock(profile, lock)
            report = self.build(self.context, profile, self.originals[profile.lock_path])
        except EnvbuildError as error:
            lock = lock or fresh_lock(profile)
            fix = fix_for_error(self.context, error, profile, lock)
            return Result(profile, lock, error=with_fix(error, fix), fix=fix)
        return Result(profile, self.context.locked(profile).lock, report)

    def _tell_what_is_left(self, best: _Draft, first: _Draft) -> None:
        for path, result in best.results.items():
            for fix in result.fixes:
                if choice := users_choice(fix, self.originals[path]):
                    self.progress.step(f"--fix leaves `{choice}` to you, since you chose it")
        if best is first and self.tried:
            rounds = human_count(len(self.tried), "round")
            self.progress.step(f"{rounds} made nothing better, so {display_path(self.file.path)} stays as it was")
        elif not self.tried and any(result.report for result in best.results.values() if not result.is_green):
            self.progress.step("--fix knows no edit that it may make")


def _added(draft: _Draft, fixes: list[Fix]) -> Iterator[tuple[Edit, ...]]:
    """The draft's edits with those of the fixes, if that is anything new."""
    new = [edit for fix in fixes for edit in fix.edits]
    set_anew = {edit.key for edit in new if edit.action == SET}
    edits = merged([*(edit for edit in draft.edits if edit.key not in set_anew), *new])
    if set(edits) != set(draft.edits) and not contradict(edits):
        yield edits


def _only_for(python: str, fix: Fix) -> Fix:
    marker = f' ; python_version == "{".".join(python.split(".")[:2])}"'

    def marked(edit: Edit) -> Edit:
        takes_one = edit.action == ADD and edit.key in ("packages", "constraints") and ";" not in edit.value
        return replace(edit, value=edit.value + marker) if takes_one else edit

    return Fix(tuple(map(marked, fix.edits)))
