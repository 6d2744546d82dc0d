"""The patterns of .dockerignore files and of the `ignore` key."""

import os
import posixpath
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from pathspec.patterns.gitignore.basic import GitIgnoreBasicPattern

from envbuild.common import limits
from envbuild.common.errors import InputError
from envbuild.common.files import display_path, read_text

IGNORE_FILE = ".dockerignore"
NO_MATCH = -1


@dataclass(frozen=True)
class Pattern:
    """One pattern. An exception starts with ! and brings back what earlier patterns left out.

    `prefix` is the way from where the pattern starts to the folder that is being listed.
    """

    text: str
    expression: re.Pattern[str]
    is_exception: bool
    prefix: str
    from_profile: bool

    def matches(self, name: str) -> bool:
        return self.expression.match(self.prefix + name) is not None

    def matches_the_folder(self) -> bool:
        """Whether it matches the listed folder itself, or a folder above that."""
        parts = self.prefix.split("/")[:-1]
        return any(self.expression.match("/".join(parts[: index + 1])) for index in range(len(parts)))

    def may_match_inside(self, folder_name: str) -> bool:
        """Whether it could match something below this subfolder, judged by its text before the first wildcard."""
        literal = re.split(r"[*?\[\\]", self.text)[0]
        inside = self.prefix + (f"{folder_name}/" if folder_name else "")
        return literal.startswith(inside) or (literal != self.text and inside.startswith(literal))


@dataclass(frozen=True)
class IgnoreKey:
    """The `ignore` key: its patterns, the folder of the file that sets it, and its FILE:LINE."""

    patterns: tuple[str, ...]
    folder: Path
    place: str


class Patterns:
    """All the patterns for one folder. As in Docker, the last that matches a path or a folder above it decides.

    A `match` is that pattern's index, or NO_MATCH.
    """

    def __init__(self, folder: Path, ignore: IgnoreKey) -> None:
        top = Path(os.path.commonpath([folder, ignore.folder]))
        folders = [above for above in (*reversed(folder.parents), folder) if above.is_relative_to(top)]
        self.files = [above / IGNORE_FILE for above in folders if os.path.lexists(above / IGNORE_FILE)]
        self.patterns: list[Pattern] = []
        for file in self.files:
            patterns = _parse(_lines_of(file), [_prefix(file.parent, folder)], from_profile=False)
            self.patterns += _without_the_folder(patterns)
        own = [_Line(text, ignore.place) for text in ignore.patterns]
        # The profile's patterns may start at the listed folder, or at the profile's own.
        prefixes = list(dict.fromkeys(["", _prefix(ignore.folder, folder)]))
        self.patterns += _without_the_folder(_parse(own, prefixes, from_profile=True))
        matching = [index for index, pattern in enumerate(self.patterns) if pattern.matches_the_folder()]
        self.folder_match = max(matching, default=NO_MATCH)

    def last_match(self, name: str, parents_match: int) -> int:
        """The match of a path, given that of its parent. Only a later pattern can overrule the parent's."""
        for index in range(len(self.patterns) - 1, parents_match, -1):
            if self.patterns[index].matches(name):
                return index
        return parents_match

    def excludes(self, match: int) -> bool:
        return match != NO_MATCH and not self.patterns[match].is_exception

    def has_exception_inside(self, folder_name: str, match: int) -> bool:
        """Whether a folder that is left out must be entered, since a later exception may bring something back."""
        later = self.patterns[match + 1 :]
        return any(pattern.is_exception and pattern.may_match_inside(folder_name) for pattern in later)

    def asks_for(self, name: str, match: int) -> bool:
        """Whether the profile names exactly this path as an exception."""
        if match == NO_MATCH:
            return False
        pattern = self.patterns[match]
        return pattern.from_profile and pattern.is_exception and pattern.text == pattern.prefix + name


class _Line(NamedTuple):
    text: str
    place: str


def _lines_of(file: Path) -> list[_Line]:
    lines = read_text(file).split("\n")
    return [_Line(text, f"{display_path(file)}:{number}") for number, text in enumerate(lines, 1)]


def _prefix(start: Path, folder: Path) -> str:
    return "" if start == folder else os.path.relpath(folder, start) + "/"


def _parse(lines: Iterable[_Line], prefixes: list[str], *, from_profile: bool) -> list[Pattern]:
    patterns = []
    for line, place in lines:
        if line.startswith("#") or not line.strip():
            continue
        typed = line.strip()
        text = posixpath.normpath(typed.removeprefix("!").strip() or ".").lstrip("/")
        if text in ("", "."):
            continue
        expression = _expression(text, place)
        is_exception = typed.startswith("!")
        for prefix in prefixes:
            patterns.append(
                Pattern(text, expression, is_exception=is_exception, prefix=prefix, from_profile=from_profile)
            )
        if len(patterns) > limits.IGNORE_PATTERNS:
            raise InputError(f"there are over {limits.IGNORE_PATTERNS:,} patterns", "name whole folders", place)
    return patterns


def _expression(text: str, place: str) -> re.Pattern[str]:
    if text.count("*") > limits.PATTERN_STARS:  # each one multiplies the time that a match may take
        raise InputError(f"the pattern has over {limits.PATTERN_STARS} stars", "write it as several patterns", place)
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
    """Drop the patterns that leave out the whole folder, which the profile has asked for by name.

    They stay if an exception picks something inside the folder: then its author meant to have only that.
    """
    if any(pattern.is_exception and pattern.prefix and _is_inside(pattern) for pattern in patterns):
        return patterns
    return [pattern for pattern in patterns if pattern.is_exception or not pattern.matches_the_folder()]


def _is_inside(pattern: Pattern) -> bool:
    return pattern.text.startswith(pattern.prefix)
