"""Which of a folder's files to start from, when it has several that say what it needs."""

import re
from datetime import timedelta
from pathlib import Path

from envbuild.common.errors import InputError
from envbuild.common.files import display_path, read_text
from envbuild.importing.found import Found
from envbuild.importing.history import last_changed
from envbuild.importing.readme.installs import is_for_developers
from envbuild.importing.readme.snippets import text_of
from envbuild.project.project import Project
from envbuild.project.pyproject import PYPROJECT

# Each of these is meant to list all that is needed. The files that say the most come first. A cog.yaml is for one
# hosting service, and is often written by its staff.
_WHOLE_LISTS = (
    *("pixi.toml", "environment.y*ml", "env.y*ml", "conda.y*ml", "requirements.txt", "pylock.toml", "poetry.lock"),
    *("pdm.lock", "environment*.y*ml", "conda*env*.y*ml", "requirements.in", "cog.yaml"),
)
_OTHER_FILES = (
    *("setup.py", "setup.cfg", "[rR]equirement*.txt", "requirements/*.txt"),
    *("Dockerfile", "docker/Dockerfile", "*.[dD]ockerfile"),
)
_FOR_OTHER_SYSTEMS = re.compile(r"(^|[^a-z])(cpu|mac(os)?|osx|win(dows)?|rocm|amd|npu)([^a-z]|$)")
_FOR_GPUS = re.compile(r"gpu|cuda|cu\d|linux|base|main|core|runtime")
_LEFT_BEHIND = timedelta(days=180)


class Candidates:
    """`named` are the files that the README installs from."""

    def __init__(self, project: Project, named: list[Path]) -> None:
        self.project = project
        self.named = named
        self.whole_lists = [self._matching(pattern) for pattern in _WHOLE_LISTS]
        self.others = [self._matching(pattern) for pattern in _OTHER_FILES]

    def best(self, *, may_do_without: bool) -> tuple[Path | None, str]:
        """The file, and the end of a sentence that says why, if it is not the usual one."""
        if self.project.lists_dependencies or self.project.pixi.values:
            return self.project.folder / PYPROJECT, ""
        whole = [self._one_of(_for_users(paths)) for paths in self.whole_lists]
        lists = list(dict.fromkeys([*filter(None, whole), *self.named[:1]]))
        if lists:
            return _kept_up(lists)
        for paths in map(_for_users, (*self.whole_lists, *self.others)):
            if best := self._one_of(paths):
                return best, ""
            if len(paths) > 1 and not may_do_without:
                names = ", ".join(map(display_path, paths))
                message = f"{display_path(self.project.folder)} has several files that may be meant: {names}"
                raise InputError(message, "name one of them")
        return None, ""

    def rivals_of(self, best: Path | None) -> list[Path]:
        """The whole lists that it was preferred to."""
        is_a_list = best is not None and best.name != PYPROJECT
        return [path for paths in self.whole_lists for path in paths if is_a_list and path != best]

    def unread(self, best: Path | None, found: Found) -> list[Path]:
        """A file that the best one names counts as read."""
        text = text_of(best) if best and best.suffix != ".lock" else ""
        used = ["setup.py", "setup.cfg", *(path.name for path in (found.project.files if found.project else ()))]
        every = dict.fromkeys(path for paths in (*self.whole_lists, *self.others) for path in paths)
        paths = [path for path in every if path != best and path.name not in used and path.name not in text]
        return [path for path in paths if path not in self.named or path in self.rivals_of(best)]

    def _matching(self, pattern: str) -> list[Path]:
        return [path for path in sorted(self.project.folder.glob(pattern)) if self._says_something(path)]

    def _says_something(self, path: Path) -> bool:
        if path.name in ("setup.py", "setup.cfg"):
            return self.project.has_setup_files
        if path.is_file() and path.suffix in (".yml", ".yaml") and path.name != "cog.yaml":
            return "dependencies" in read_text(path).lower()  # a profile may have such a name too
        return path.is_file() and re.search(r"^[ \t]*[^#\s]", text_of(path), re.MULTILINE) is not None

    def _one_of(self, paths: list[Path]) -> Path | None:
        """Of files with like names, the one that the README names, or else the one for running on a GPU."""
        usual = [path for path in paths if not _FOR_OTHER_SYSTEMS.search(path.stem.lower())]
        named = [path for path in self.named if path in usual]
        for_gpus = [path for path in usual if _FOR_GPUS.search(path.stem.lower())]
        return next((some[0] for some in (named[:1], usual, for_gpus, paths) if len(some) == 1), None)


def _for_users(paths: list[Path]) -> list[Path]:
    return [path for path in paths if not is_for_developers(path.stem)]


def _kept_up(lists: list[Path]) -> tuple[Path, str]:
    """The first, unless another was changed long after it. A file that names another is as new as that one."""
    usual = lists[0]
    rivals = [path for path in lists[1:] if path.name not in text_of(usual)]
    days = {path: day for path in ([usual, *rivals] if rivals else []) if (day := last_changed(path))}
    if usual not in days or len(days) == 1:
        return usual, ""
    newest = max(days.values())
    best = next(path for path, day in days.items() if newest - day <= _LEFT_BEHIND)
    stale = [f"{display_path(path)} on {day}" for path, day in days.items() if newest - day > _LEFT_BEHIND]
    return best, f", since it is kept up: it was last changed on {days[best]}, and {', '.join(stale)}" if stale else ""
