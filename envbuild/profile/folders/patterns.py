"""The patterns of .dockerignore files and of the `ignore` key."""

import os
import posixpath
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from pathspec.patterns.gitignore.basic import GitIgnoreBasicPattern

from envbuild.common import limits
from envbuild.common.errors import InputError
from envbuild.common.files import display_path, read_text
from envbuild.profile.model import Profile

IGNORE_FILE = ".dockerignore"
NO_MATCH = -1


@dataclass(frozen=True)
class Pattern:
    """`prefix` is the way from where the pattern starts to the folder that is being listed."""

    text: str
    expression: re.Pattern[str]
    is_exception: bool
    prefix: str
    from_profile: bool

    def matches(self, name: str) -> bool:
        return self.expression.match(self.prefix + name) is not None

    def matches_the_folder(self) -> bool:
        parts = self.prefix.split("/")[:-1]
        return any(self.expression.match("/".join(parts[: index + 1])) for index in range(len(parts)))

    def may_match_inside(self, folder_name: str) -> bool:
        literal = re.split(r"[*?\[\\]", self.text)[0]
        inside = self.prefix + (f"{folder_name}/" if folder_name else "")
        return literal.startswith(inside) or (literal != self.text and inside.startswith(literal))


class Patterns:
    """All that apply to one folder. As in Docker, the last one that matches a path or a folder above it decides."""

    def __init__(self, folder: Path, profile: Profile) -> None:
        top = Path(os.path.commonpath([folder, profile.folder]))
        places = [place for place in (*reversed(folder.parents), folder) if place.is_relative_to(top)]
        self.files = [place / IGNORE_FILE for place in places if os.path.lexists(place / IGNORE_FILE)]
        self.patterns: list[Pattern] = []
        for file in self.files:
            lines = [
                (line, f"{display_path(file)}:{number}") for number, line in enumerate(read_text(file).split("\n"), 1)
            ]
            self.patterns += _without_the_folder(_parse(lines, [_prefix(file.parent, folder)], from_profile=False))
        own = [(line, profile.place("ignore")) for line in profile.ignore]
        prefixes = list(dict.fromkeys(["", _prefix(profile.folder, folder)]))
        self.patterns += _without_the_folder(_parse(own, prefixes, from_profile=True))
        matching = [index for index, pattern in enumerate(self.patterns) if pattern.matches_the_folder()]
        self.folder_match = max(matching, default=NO_MATCH)

    def last_match(self, name: str, parents_match: int) -> int:
        for index in range(len(self.patterns) - 1, parents_match, -1):
            if self.patterns[index].matches(name):
                return index
        return parents_match

    def excludes(self, match: int) -> bool:
        return match != NO_MATCH and not self.patterns[match].is_exception

    def has_exception_inside(self, folder_name: str, match: int) -> bool:
        later = self.patterns[match + 1 :]
        return any(pattern.is_exception and pattern.may_match_inside(folder_name) for pattern in later)

    def asks_for(self, name: str, match: int) -> bool:
        """Whether the profile names exactly this path as an exception."""
        if match == NO_MATCH:
            return False
        pattern = self.patterns[match]
        return pattern.from_profile and pattern.is_exception and pattern.text == pattern.prefix + name


def _prefix(start: Path, folder: Path) -> str:
    return "" if start == folder else os.path.relpath(folder, start) + "/"


def _parse(lines: Iterable[tuple[str, str]], prefixes: list[str], from_profile: bool) -> list[Pattern]:
    patterns = []
    for line, place in lines:
        if line.startswith("#") or not line.strip():
            continue
        typed = line.strip()
        text = posixpath.normpath(typed.removeprefix("!").strip() or ".").lstrip("/")
        if text in ("", "."):
            continue
        expression = _expression(text, place)
        patterns += [Pattern(text, expression, typed.startswith("!"), prefix, from_profile) for prefix in prefixes]
        if len(patterns) > limits.IGNORE_PATTERNS:
            raise InputError(f"there are over {limits.IGNORE_PATTERNS:,} patterns", "name whole folders", place)
    return patterns


def _expression(text: str, place: str) -> re.Pattern[str]:
    if text.count("*") > limits.PATTERN_STARS:  # each one multiplies the time that a match may take
        raise InputError(f"the pattern has over {limits.PATTERN_STARS} stars", "write it as several", place)
    # Docker's patterns are git's, but always start at the top, and **.pt means **/*.pt.
    anchored = "/" + re.sub(r"(?<![^/])\*\*(?=[^/])", "**/*", text)
    try:
        expression = GitIgnoreBasicPattern(anchored).regex
    except (ValueError, re.error):
        expression = None
    if expression is None:
        raise InputError(f"{text!r} is not a pattern", "close each [, and use / between folders", place)
    return expression


def _without_the_folder(patterns: list[Pattern]) -> list[Pattern]:
    """The profile names the folder, so a pattern that leaves out all of it does not count."""
    if any(pattern.is_exception and pattern.prefix and _is_inside(pattern) for pattern in patterns):
        return patterns
    return [pattern for pattern in patterns if pattern.is_exception or not pattern.matches_the_folder()]


def _is_inside(pattern: Pattern) -> bool:
    return pattern.text.startswith(pattern.prefix)
