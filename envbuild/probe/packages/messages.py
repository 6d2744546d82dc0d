"""What an error's own words say: what was looked for in vain, and which packages it asks for."""

from __future__ import annotations

import re
from typing import Iterator

from ..outcomes import Json
from .installed import canonical

# Python's own words. `owner` is a class or a function.
_CALL = r"(?P<owner>\w+)(\.\w+)?\(\)"
_LACKS = [
    re.compile(r"module '(?P<module>[\w.]+)' has no attribute '(?P<name>\w+)'"),
    re.compile(r"cannot import name '(?P<name>\w+)' from '(?P<module>[\w.]+)'"),
    re.compile(r"^No module named '(?P<module>[\w.]+)'"),
    re.compile(r"^(type object )?'(?P<owner>\w+)'( object)? has no attribute '(?P<name>\w+)'"),
    re.compile(rf"{_CALL} got an unexpected keyword argument '(?P<keyword>\w+)'"),
    re.compile(rf"{_CALL} takes (from \d+ to )?\d+ positional arguments? but (?P<positional>\d+) "),
]
_SAYS_WHEN_IT_WENT = re.compile(r"(?:removed|expired) (?:in|from|since) (?:the )?(?:[\w-]+ )?v?(\d+\.\d+)")
_CLAUSE = r"(?:[<>]=?|[=!~]=)\d+(?:\.\d+)*"
_REQUIREMENT = re.compile(rf"([A-Za-z][\w.-]*)({_CLAUSE}(?:,{_CLAUSE})*)")
_LIMIT_IN_WORDS = re.compile(r"needs (\w+) (\d+)\.(\d+) or (less|greater)")
_PIP_INSTALL = re.compile(r"pip3? install (?:-[\w-]+ )*['\"]?([A-Za-z](?:[\w.-]*\w)?)(?![\w\[+])")


def what_is_lacking(message: str) -> Json:
    """What was looked for in vain, and `removed_in` which release, as far as the message says."""
    lacks: Json = {}
    found = next(filter(None, (pattern.search(message) for pattern in _LACKS)), None)
    if found:
        lacks.update(found.groupdict())
    went = _SAYS_WHEN_IT_WENT.search(message)
    if went:
        lacks["removed_in"] = went.group(1)
    return lacks


def packages_asked_for(message: str) -> Iterator[tuple[str, str]]:
    """The name and the specifier, or "", of each package that a library says it needs. Some check that as they run."""
    for name, major, minor, direction in _LIMIT_IN_WORDS.findall(message):
        yield canonical(name), f"<{major}.{int(minor) + 1}" if direction == "less" else f">={major}.{minor}"
    if re.search(r"requir|need|install", message):
        yield from ((canonical(name), specifier) for name, specifier in _REQUIREMENT.findall(message)[:1])
    yield from ((canonical(name), "") for name in _PIP_INSTALL.findall(message))
