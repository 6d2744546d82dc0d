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
    "--no-require-hashes",
    "--no-cache-dir",
    "--no-deps",
    "--no-build-isolation",
)


@dataclass(frozen=True)
class Option:
    """One of pip's options. `name` is its long form, and a flag's `value` is empty."""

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
    """Split at spaces. Quotes count only if one begins a word or a value, so that a path may hold an apostrophe."""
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
        line.refuse("a quote is not closed", "close the quote, or remove it")


def _options(words: list[str], line: Node) -> list[Option]:
    typed_options: list[_TypedOption] = []
    for word in words:
        current = typed_options[-1] if typed_options else None
        is_value = current is not None and current.awaits_value
        if re.match(r"--?[A-Za-z]", word) and not is_value:
            typed_options.append(_begin_option(word, line))
        elif current:
            current.words.append(word)  # several words are one path with spaces
    options = [Option(typed.name, line.with_value(" ".join(typed.words))) for typed in typed_options]
    for option in options:
        if option.name in _WITH_VALUE and not option.value.text():
            line.refuse(f"{option.name} has no value", "add the value, or remove the option")
        if option.name in _FLAGS and option.value.text():
            line.refuse(f"`{option.value.text()}` follows {option.name}", "put it on a line of its own")
    return options


@dataclass
class _TypedOption:
    """An option, and the words of its value that have been read so far."""

    name: str
    words: list[str]

    @property
    def awaits_value(self) -> bool:
        return self.name in _WITH_VALUE and not self.words


def _begin_option(word: str, line: Node) -> _TypedOption:
    """Read an option's first word, which may hold the value too: --find-links=wheels, or -fwheels."""
    if word.startswith("--"):
        name, _, value = word.partition("=")
    else:
        name, value = word[:2], word[2:].lstrip("=")
    return _TypedOption(_spelled_out(name, line), [value] if value else [])


def _spelled_out(typed: str, line: Node) -> str:
    """An option's long form. As in pip, it may be typed as any beginning that is not ambiguous."""
    known = (*_WITH_VALUE, *_FLAGS)
    name = _SHORT.get(typed, typed)
    matches = [name] if name in known else [option for option in known if option.startswith(name)]
    if len(matches) != 1:
        fix = "spell the option out, or remove it" if matches else "remove the option"
        line.refuse(f"unknown option {typed[:100]}", fix)
    return "--index-url" if matches[0] == "--pypi-url" else matches[0]
