"""What a project's git history says: when its code was written, and which pins a bot has raised since."""

import os
import re
import subprocess
from dataclasses import dataclass
from datetime import date, datetime, timedelta, timezone
from pathlib import Path

from packaging.utils import canonicalize_name

from envbuild.common.processes import run_program

# The files whose changes say which packages their author had: the code, and the lists of what it needs.
_TELLING_FILES = (
    *("*.py", "*.pyx", "*.ipynb", "*.cu", "*.cpp", "*requirements*.txt", "*requirements*.in", "*pyproject.toml"),
    *("*setup.cfg", "*environment*.y*ml", "env.y*ml", "conda*.y*ml", "pixi.toml", "*.lock", "pylock.toml"),
)
# Commits that may touch every file, although nobody ran the code.
_CHORE = re.compile(
    r"\[bot\]|\b(typos?|spelling|licen[sc]e|copyright|docstrings?|lint\w*|reformat\w*|formatting|isort|pre-commit)\b",
    re.IGNORECASE,
)
_BOTS = r"\[bot\]|(dependabot|snyk|pyup|renovate)[- ]?(bot|preview)"
_LISTS_OF_PINS = ("*requirements*.txt", "*environment*.y*ml")
_CHANGED_PIN = re.compile(r"^([-+])[ -]*(\w[\w.-]*)(?:\[.*\])? *== *(\d[\w.]*)", re.MULTILINE)
# These options overrule the settings with which a repository could have `git log` start a program.
_NO_PROGRAMS = ("--no-show-signature", "--no-ext-diff", "--no-textconv")
# A commit is part of real work if the time up to it has commits on several days, or changes much of the project.
_SPELL_OF_WORK = timedelta(days=180)
_FEWEST_DAYS = 3
_SMALLEST_SHARE_OF_FILES = 0.25
# A project that was worked on this recently is taken to be alive.
_ALIVE = timedelta(days=180)
# An earlier date comes from a clock that was not set.
_EARLIEST = date(2008, 1, 1)
_MOST_COMMITS = 2_000
_SECONDS_FOR_GIT = 60
_SET_IT_YOURSELF = "if the code is old, set `as_of` to its date, and choose a torch of that time with --torch"


class NoHistory(Exception):
    """Its text says why git cannot tell."""


@dataclass(frozen=True)
class Commit:
    """`day` is when it was written, which a rebase does not change. `files` are the telling ones that it changes."""

    day: date
    files: frozenset[str]
    is_chore: bool


def date_of_the_code(source: Path) -> tuple[str, str]:
    """The `as_of` for a project's folder or file, and a note that explains it. It is empty for a living project."""
    folder = source if source.is_dir() else source.parent
    try:
        commits = _commits(folder, _TELLING_FILES)
        if not source.is_dir() and not any(name.endswith(".py") for commit in commits for name in commit.files):
            # A file such as requirements/base.txt or docker/Dockerfile is for code that lies elsewhere.
            commits = _commits(folder, tuple(f":(top){pattern}" for pattern in _TELLING_FILES))
        if not commits:
            raise NoHistory("git has no commit of this code")
        is_shallow = _is_shallow(folder)
    except NoHistory as reason:
        return "", f"assumed: current releases, since {reason}; {_SET_IT_YOURSELF}"
    day = _last_day_of_work(commits)
    doubt = ". This clone is shallow, so the code may be older: `git fetch --unshallow` shows" if is_shallow else ""
    if _today() - day <= _ALIVE:
        return "", f"assumed: current releases, since the code was worked on as late as {day}{doubt}"
    note = f"assumed: as_of {day}, when the code and its requirements were last worked on"
    if commits[0].day > day:
        note += f" (stray commits follow until {commits[0].day})"
    return day.isoformat(), f"{note}; `as_of: now` takes current releases{doubt}"


def last_changed(path: Path) -> date | None:
    """The day of a file's last commit. None if git cannot tell, as in a shallow clone."""
    try:
        commits = [] if _is_shallow(path.parent) else _commits(path.parent, (f":(literal){path.name}",))
    except NoHistory:
        return None
    return commits[0].day if commits else None


def raised_by_bots(source: Path) -> dict[tuple[str, str], str]:
    """The version that a pin had before, by the package's name and the version that a bot gave it."""
    folder = source if source.is_dir() else source.parent
    of_bots = ("--extended-regexp", "--regexp-ignore-case", f"--author={_BOTS}", f"--max-count={_MOST_COMMITS}")
    shape = ("--no-merges", "--no-follow", "--no-color", "--unified=0", "--format=%x00")
    try:
        changes = _git(folder, "log", *_NO_PROGRAMS, *of_bots, *shape, "--", *_LISTS_OF_PINS)
    except NoHistory:
        return {}
    raises = {}
    for change in changes.split("\0"):
        pins = [(sign, str(canonicalize_name(name)), version) for sign, name, version in _CHANGED_PIN.findall(change)]
        before = {name: version for sign, name, version in pins if sign == "-"}
        for sign, name, version in pins:
            if sign == "+" and before.get(name, version) != version:
                raises[name, version] = before[name]
    return raises


def _last_day_of_work(newest_first: list[Commit]) -> date:
    """The day of the last commit that is no stray one."""
    commits = [commit for commit in newest_first if not commit.is_chore] or newest_first
    all_files = {name for commit in newest_first for name in commit.files}
    many_files = max(2, len(all_files) * _SMALLEST_SHARE_OF_FILES)
    for last in commits:
        spell = [commit for commit in commits if last.day - _SPELL_OF_WORK <= commit.day <= last.day]
        days = {commit.day for commit in spell}
        files = {name for commit in spell for name in commit.files}
        if len(days) >= _FEWEST_DAYS or len(files) >= many_files or commits[-1] in spell:
            return last.day
    return commits[-1].day


def _commits(folder: Path, patterns: tuple[str, ...]) -> list[Commit]:
    """The commits that add or change such files in this folder, newest first."""
    listing = ("--no-merges", "--no-renames", "--no-follow", "--root", "--name-only", "--diff-filter=d")
    shape = (f"--max-count={_MOST_COMMITS}", "--format=%x00%at %an %s")
    commits = []
    for entry in _git(folder, "log", *_NO_PROGRAMS, *listing, *shape, "--", *patterns).split("\0")[1:]:
        heading, *files = entry.split("\n")
        seconds, _, author_and_subject = heading.partition(" ")
        day = _day_of(seconds)
        if day and _EARLIEST <= day <= _today() + timedelta(days=1):
            commits.append(Commit(day, frozenset(filter(None, files)), bool(_CHORE.search(author_and_subject))))
    return sorted(commits, key=lambda commit: commit.day, reverse=True)


def _day_of(seconds: str) -> date | None:
    if not re.fullmatch(r"\d{1,10}", seconds):
        return None
    return datetime.fromtimestamp(int(seconds), timezone.utc).date()


def _today() -> date:
    return datetime.now(timezone.utc).date()


def _is_shallow(folder: Path) -> bool:
    return _git(folder, "rev-parse", "--is-shallow-repository").strip() == "true"


def _git(folder: Path, *arguments: str) -> str:
    """What git prints. The repository may be a stranger's, so git gets no chance to start a program that it names."""
    # In a git hook, GIT_DIR and its like point at another repository.
    env = {name: value for name, value in os.environ.items() if not re.match("GIT_(?!CONFIG|CEILING)", name)}
    # A partial clone would fetch what it lacks, by whatever command its settings give.
    env |= {"GIT_ALLOW_PROTOCOL": "none", "GIT_NO_LAZY_FETCH": "1", "LC_ALL": "C"}
    command = ["git", "--no-pager", "-c", "core.fsmonitor=false", "-c", f"core.hooksPath={os.devnull}", *arguments]
    try:
        done = run_program(command, folder=folder, env=env, timeout=_SECONDS_FOR_GIT)
    except FileNotFoundError as error:
        raise NoHistory("git is not installed, to tell the code's age") from error
    except subprocess.TimeoutExpired as error:
        raise NoHistory("git takes too long to read the history") from error
    if "not a git repository" in done.stderr:
        raise NoHistory("the code has no git history")
    if done.returncode:
        complaint = done.stderr.strip().partition("\n")[0].removeprefix("fatal: ")
        raise NoHistory(f"git cannot read the history ({complaint[:200]})")
    return done.stdout
