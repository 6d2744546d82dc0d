"""Text that is safe to show. A file's name, a label or a tool's output may hold codes that a terminal would obey."""

import re
from collections.abc import Sequence

# Control characters apart from tab and newline, and the marks that turn the direction of writing.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_COLOUR_OR_MOVE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


def printable(text: str) -> str:
    """The text with each control character spelled out, as in \\x1b. Its lines stay lines."""
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], text.replace("\r\n", "\n"))


def printable_name(name: str) -> str:
    """A name on one line, so that it cannot pass for a line of envbuild's own."""
    return printable(name.replace("\n", "\\n"))


def first_few(names: Sequence[str], most: int) -> str:
    """The names on one line, as in "a, b and 3 more"."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(printable_name, names[:most])) + more


def without_colours(output: str) -> str:
    """A tool's output without the codes with which it colours and redraws its lines."""
    return _COLOUR_OR_MOVE.sub("", output)


def printable_json(text: str) -> str:
    """JSON with the same value, in which the control characters that JSON allows are escaped too."""
    return _CONTROL.sub(lambda found: f"\\u{ord(found[0]):04x}", text)
