"""Splits shell text into commands and their words. Nothing is expanded or run."""

import re
import shlex
from collections.abc import Iterator

from envbuild.common.yamltext import Node

# As for Docker, a here-document opens with a whole word, outside quotes: <<END, <<-END, <<"END" or 2<<END.
_WORD = re.compile(r"""(?:<<-?[ \t]+|\\.|"(?:\\.|[^"\\])*"|'[^']*'|\S)+""")
_HEREDOC = re.compile(r"\d*<<-?\s*(?P<end>[^<]+)")
_ARITHMETIC = re.compile(r"\(\((?:[^()]|\([^()]*\))*\)\)")
# An escape, a text in quotes, what opens a substitution or a sum, what joins two streams, an operator, or a character.
_PIECE = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*"|`[^`]*`|[$<>(]\(|[<>]&|&>|\|\||.""", re.DOTALL)
_CHANGE_OF_DEPTH = {"(": 1, "$(": 1, "<(": 1, ">(": 1, "((": 2, ")": -1}
_BEFORE_THE_PROGRAM = re.compile(r"[A-Za-z_]\w*=(?!=).*|sudo|env|nohup|time|exec|then|else|do|-[EH]", re.DOTALL)
_REDIRECTION = re.compile(r"[\d&]?>>?(?!=)(?P<target>.*)|<")


def joined_lines(lines: Iterator[Node], escape: str) -> Iterator[Node]:
    """The lines without comments, and with continued lines joined. It reads no further than it has to."""
    pending: list[Node] = []
    for line in lines:
        text = line.raw().strip()
        if not text or text.startswith("#"):
            continue
        pending.append(line.with_value(text.removesuffix(escape)))
        if not text.endswith(escape):
            yield pending[0].with_value(" ".join(part.raw() for part in pending).strip())
            pending = []
    if last := " ".join(part.raw() for part in pending).strip():
        yield pending[0].with_value(last)


def script_lines(script: list[Node]) -> Iterator[Node]:
    """A script's commands. A condition or a loop that spans lines is given as one, and other programs' input is not."""
    lines = iter(script)
    block: list[Node] = []
    depth = 0
    for line in joined_lines(lines, "\\"):
        for end in heredoc_ends(line.raw()):
            here_document(end, lines, line)
        block.append(line)
        words = re.findall(r"(?:^|[;&|]|\b(?:then|do|else))\s*(if|for|while|case|fi|done|esac)(?=[\s;]|$)", line.raw())
        depth += sum(-1 if word in ("fi", "done", "esac") else 1 for word in words)
        if depth <= 0:
            yield block[0].with_value(" ; ".join(part.raw() for part in block))
            block, depth = [], 0
    if block:
        yield block[0].with_value(" ; ".join(part.raw() for part in block))


def heredoc_ends(text: str) -> list[str]:
    """The words that end the here-documents which this instruction opens."""
    words = _WORD.findall(_ARITHMETIC.sub("", text))
    return [re.sub(r"""["'\\]""", "", found["end"]) for found in map(_HEREDOC.fullmatch, words) if found]


def here_document(end: str, lines: Iterator[Node], opening: Node) -> list[Node]:
    document: list[Node] = []
    for line in lines:
        if line.raw().strip() == end:
            return document
        document.append(line)
    opening.refuse(f"the here-document that starts here has no line `{end}`", "end it with that line")


def split_commands(text: str) -> tuple[list[list[str]], bool]:
    """The words of each command, and whether there is an || among them.

    shlex cannot do this: it ends a command inside $(...) and $((...)), and at an operator that stands in quotes.
    """
    commands = [[""]]
    has_alternatives = False
    depth = 0  # of the parentheses that are part of a word
    for piece in _PIECE.findall(text):
        words = commands[-1]
        if depth or piece in ("$(", "<(", ">(", "(("):
            depth += _CHANGE_OF_DEPTH.get(piece, 0)
            words[-1] += piece
        elif piece in ("'", '"'):
            raise ValueError("a quote is not closed")
        elif piece in ("&", "|", "||", ";", "(", ")"):
            has_alternatives = has_alternatives or piece == "||"
            commands.append([""])
        elif piece.isspace():
            words.append("")
        else:
            words[-1] += "".join(shlex.split(piece)) if piece[0] in "'\"\\" else piece
    if depth:
        raise ValueError("a parenthesis is not closed")
    return [[word for word in words if word] for words in commands if any(words)], has_alternatives


def has_conditions(commands: list[list[str]]) -> bool:
    """What stands in a condition or a loop may never run."""
    return any(word in ("if", "case", "for", "while") for command in commands for word in command[:2])


def plain_words(command: list[str]) -> list[str]:
    """The program and its arguments: without `sudo`, variables before it, or redirections."""
    words: list[str] = []
    is_a_target = False
    for word in command:
        redirection = _REDIRECTION.fullmatch(word)
        if not (is_a_target or redirection) and (words or not _BEFORE_THE_PROGRAM.fullmatch(word)):
            words.append(word)
        is_a_target = redirection is not None and not redirection["target"]
    return words
