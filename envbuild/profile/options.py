"""The options on a line of a requirements file."""

import re
import shlex
from dataclasses import dataclass

from envbuild.common import limits
from envbuild.common.yamltext import Node, plain_spaces

_SHORT = {
    "-r": "--requirement",
    "-c": "--constraint",
    "-e": "--editable",
    "-f": "--find-links",
    "-i": "--index-url",
    "-C": "--config-settings",
}
_WITH_VALUE = (
    *_SHORT.values(),
    "--extra-index-url",
    "--pypi-url",
    "--hash",
    "--trusted-host",
    "--use-feature",
    "--no-binary",
    "--only-binary",
    "--all-releases",
    "--only-final",
    "--global-option",
    "--install-option",
)
_FLAGS = (
    "--no-index",
    "--pre",
    "--prefer-binary",
    "--require-hashes",
    "--no-cache-dir",
    "--no-deps",
    "--no-build-isolation",
)


@dataclass(frozen=True)
class Option:
    """`name` is the long form, spelled out."""

    name: str
    value: Node

    def __str__(self) -> str:
        return f"{self.name} {self.value.text()}".strip()


def split_line(line: Node) -> tuple[str, list[Option]]:
    """The requirement and the options. As in pip, the options begin at the first word that starts with a dash."""
    text = plain_spaces(line.raw()).strip()
    start = re.search(r"(?<!\S)--?[A-Za-z]", text)
    if not start:
        return text, []
    return text[: start.start()].strip(), _options(_words(text[start.start() :], line), line)


def _words(text: str, line: Node) -> list[str]:
    words = text.split()
    if any(len(word) > limits.VALUE_CHARACTERS for word in words):
        line.refuse(f"an option is over {limits.VALUE_CHARACTERS:,} characters", "check that this is what you meant")
    if not re.search(r"""(?<![^\s=])["']""", text):
        return words
    lexer = shlex.shlex(line.with_value(text).text(), posix=True)
    lexer.whitespace_split = True
    lexer.commenters = ""
    lexer.escape = ""  # a backslash is Windows' slash
    try:
        return list(lexer)
    except ValueError:
        line.refuse("a quote is not closed", "close it, or remove it")


def _options(words: list[str], line: Node) -> list[Option]:
    found: list[tuple[str, list[str]]] = []
    for word in words:
        wants_value = bool(found) and found[-1][0] in _WITH_VALUE and not found[-1][1]
        if re.match(r"--?[A-Za-z]", word) and not wants_value:
            typed, _, value = word.partition("=") if word.startswith("--") else (word[:2], "", word[2:].lstrip("="))
            found.append((_spelled_out(typed, line), [value] if value else []))
        elif found:
            found[-1][1].append(word)  # several words are one path with spaces
    options = [Option(name, line.with_value(" ".join(value))) for name, value in found]
    for option in options:
        if option.name in _WITH_VALUE and not option.value.text():
            line.refuse(f"{option.name} has no value", "add the value, or remove the option")
        if option.name in _FLAGS and option.value.text():
            line.refuse(f"`{option.value.text()}` follows {option.name}", "put it on a line of its own")
    return options


def _spelled_out(typed: str, line: Node) -> str:
    """pip takes any beginning of an option that is not ambiguous."""
    known = (*_WITH_VALUE, *_FLAGS)
    name = _SHORT.get(typed, typed)
    matches = [name] if name in known else [option for option in known if option.startswith(name)]
    if len(matches) != 1:
        line.refuse(f"unknown option {typed[:100]}", "spell it out, or remove it" if matches else "remove it")
    return "--index-url" if matches[0] == "--pypi-url" else matches[0]
