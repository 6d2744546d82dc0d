"""The requirements that a package declares: its Requires-Dist lines, parsed."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

_EXTRA_IN_MARKER = re.compile(r"""extra\s*==\s*['"]([^'"]+)""")
_URL = re.compile(r"\s*@\s*(\S+)")


@dataclass(frozen=True)
class Dependency:
    """One line. Old packages have lines that only uv can repair: those are not `is_valid`, and have no specifier.

    `normalized` is one spelling for lines that differ only in spaces, quotes and case.
    """

    line: str
    name: str
    normalized: str
    specifier: str = ""
    marker: str = ""
    url: str = ""
    extras: frozenset[str] = frozenset()
    is_valid: bool = True

    @property
    def without_url(self) -> str:
        return _URL.sub("", self.line) if self.url else self.line

    @property
    def under_extras(self) -> list[str]:
        """The extras of the declaring package that ask for this dependency."""
        return _EXTRA_IN_MARKER.findall(self.line)


@cache
def parse_dependency(line: str) -> Dependency:
    try:
        parsed = Requirement(line)
    except InvalidRequirement:
        name = canonicalize_name(re.split(r"[^\w.-]", line.strip())[0])
        url = _URL.search(line)
        return Dependency(line, name, normalized=line, url=url[1] if url else "", is_valid=False)
    parsed.name = canonicalize_name(parsed.name)
    return Dependency(
        line,
        parsed.name,
        normalized=str(parsed),
        specifier=str(parsed.specifier),
        marker=str(parsed.marker or ""),
        url=parsed.url or "",
        extras=frozenset(parsed.extras),
    )


def parse_dependencies(lines: Iterable[str]) -> list[Dependency]:
    return [parse_dependency(line) for line in lines]
