"""Follows the `git clone` and `cd` of a repository's instructions, to know where each command is meant to run."""

import os
import re
from itertools import pairwise
from pathlib import Path

from envbuild.common.files import absolute
from envbuild.importing.readme.snippets import text_of
from envbuild.project.project import Project


class Checkout:
    """A position is a folder of this repository, or the URL with which pip would install a folder of another one."""

    def __init__(self, top: Path) -> None:
        self.top = top
        self._clones: dict[str, Path | str] = {}  # by the name of the folder
        self._entered_clones: set[str] = set()
        self._remotes = re.findall(r"url = .*/([\w.-]+?)(?:\.git)?/?$", text_of(top / ".git/config"), re.MULTILINE)
        self._own_names = set(map(_letters, (top.name, Project(top).name, *self._remotes)))

    def after(self, words: list[str], position: Path | str) -> Path | str:
        """The position after this command."""
        if words[:2] == ["git", "clone"]:
            self._clone(words)
        elif words[:2] == ["git", "checkout"] and isinstance(position, str) and not words[-1].startswith(("-", "$")):
            url, mark, fragment = position.partition("#")
            return f"{url.partition('@')[0]}@{words[-1]}{mark}{fragment}"
        elif words[0] == "popd" or words == ["cd", "-"]:
            return self.top
        elif words[0] in ("cd", "pushd") and words[1:]:
            return self._entered(words[1].removeprefix("./").rstrip("/"), position)
        return position

    def _entered(self, target: str, position: Path | str) -> Path | str:
        name, _, below = target.partition("/")
        if name in self._clones and name not in self._entered_clones:  # a later `cd` means its package of that name
            self._entered_clones.add(name)
            position, target = self._clones[name], below
        if isinstance(position, str):
            if target.startswith(("..", "/", "$", "~")):
                return self.top
            return position + (("/" if "#" in position else "#subdirectory=") + target if target else "")
        # A folder that is not there is the checkout itself, under another name.
        for path in (absolute(target, position), absolute(below, self.top)):
            if path.is_relative_to(self.top) and os.path.isdir(path):
                return path
        return self.top

    def _clone(self, words: list[str]) -> None:
        urls = [word for word in words if re.match(r"https?://|git@", word)]
        if not urls:
            return
        url = re.sub(r"^git@([\w.-]+):", r"https://\1/", urls[0]).rstrip("/")
        name = url.rpartition("/")[2].removesuffix(".git")
        following = dict(pairwise(words))
        folder = following.get(urls[0], "-")
        branch = following.get("-b") or following.get("--branch")
        # With no remote to tell by, the first clone is taken to be of this repository.
        is_own = _letters(name) in self._own_names or not (self._remotes or self._clones)
        other = f"git+{url}@{branch}" if branch else f"git+{url}"
        self._clones[name if folder.startswith("-") else folder] = self.top if is_own else other


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())
