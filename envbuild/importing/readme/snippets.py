"""The pieces of code in a document, each with the words that lead up to it. Prose is never among them."""

import html
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from markdown_it import MarkdownIt
from markdown_it.token import Token

from envbuild.common import limits
from envbuild.common.yamltext import Node
from envbuild.project.folders.recognition import head_of

_NOT_SHELL = re.compile(r"(bib\w*|la?tex|json|ya?ml|toml|dockerfile|diff|powershell|ps1|bat|cmd|c|cpp|js|mermaid)\b")
_UNDERLINE = re.compile(r"""([=~^*#+"'`-])\1{2,}\s*""")
# Outside of code, only a line that starts in one of these ways is taken for a command.
_BARE_COMMAND = re.compile(r"\$ \S|(sudo )?(pip3?|conda|apt(-get)?) install |python3? \S+\.py( -|$)|[\w.-]+==[\d.]+$")
_LONGEST_LEAD = 300


@dataclass(frozen=True)
class Snippet:
    """`headings` are those above it, the nearest last. `lead` is the sentence that it stands in, or follows."""

    lines: tuple[Node, ...]
    headings: tuple[str, ...]
    lead: str
    is_inline: bool = False


def text_of(path: Path) -> str:
    """Commands are ASCII, so a document in any encoding can be read."""
    data = head_of(path, limits.DOCUMENT_BYTES)
    text = data.decode(json.detect_encoding(data), errors="replace")
    return re.sub(r"\r+\n?", "\n", text).translate({0xA0: " ", 0x201C: '"', 0x201D: '"', 0x200B: ""})


def snippets_in(path: Path) -> list[Snippet]:
    text = text_of(path)
    return list(_Markdown(path).read(_as_markdown(text) if path.suffix.lower() == ".rst" else text))


def _as_markdown(rst: str) -> str:
    """reStructuredText's headings and indented blocks in Markdown's spelling, line for line."""
    lines = rst.split("\n")
    marks: list[str] = []
    for number, line in enumerate(lines):
        if _UNDERLINE.fullmatch(line):
            lines[number] = ""
            if number and lines[number - 1].strip():
                marks += [line[0]] if line[0] not in marks else []
                lines[number - 1] = f"{'#' * min(marks.index(line[0]) + 1, 6)} {lines[number - 1].strip()}"
        elif line.lstrip().startswith(".. "):
            lines[number] = ""
        elif line[:1].isspace():
            lines[number] = " " * 8 + line
    return "\n".join(lines)


class _Markdown:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.headings: list[tuple[int, str]] = []
        self.folded: list[str] = []  # the summary of each <details> that is open
        self.lead = ""

    def read(self, text: str) -> Iterator[Snippet]:
        heading_level = 0
        for token in MarkdownIt("commonmark").parse(text):
            start = token.map[0] + 1 if token.map else 0
            if token.type in ("heading_open", "heading_close"):
                heading_level = int(token.tag[1]) if token.type == "heading_open" else 0
            elif heading_level:
                self.headings = [one for one in self.headings if one[0] < heading_level]
                self.headings.append((heading_level, token.content[:_LONGEST_LEAD]))
                self.lead = ""
            elif token.type == "inline":
                yield from self._paragraph(token, start)
            elif token.type == "fence" and not _NOT_SHELL.match(token.info.strip().lower()):
                yield self._snippet(token.content, start + 1)
            elif token.type == "code_block":
                yield self._snippet(token.content, start)
            elif token.type == "html_block" and not token.content.lstrip().startswith("<!--"):
                yield from self._html(token.content, start)

    def _snippet(self, code: str, start: int, *, is_inline: bool = False) -> Snippet:
        lines = tuple(Node(line, self.path, number) for number, line in enumerate(code.split("\n"), start))
        headings = (*(text for _, text in self.headings), *self.folded[-3:])
        return Snippet(lines, headings, self.lead[-_LONGEST_LEAD:], is_inline)

    def _paragraph(self, paragraph: Token, start: int) -> Iterator[Snippet]:
        before, sentence, line = self.lead, "", start
        is_optional = False
        for token in paragraph.children or ():
            if token.type == "code_inline" and re.search(r" |==|\.sh$", token.content):  # a lone word is a name
                self.lead = _lead(sentence, is_optional) or before
                yield self._snippet(token.content, line, is_inline=True)
            elif token.type in ("softbreak", "hardbreak"):
                line += 1
                sentence += " "
            elif token.type == "text":
                is_optional = is_optional or "optional" in token.content.lower()
                sentence = re.split(r"[.!?] +(?=[A-Z])", sentence + token.content)[-1][-_LONGEST_LEAD:]
        for number, text in enumerate(paragraph.content.split("\n"), start):
            if _BARE_COMMAND.match(text.strip()) and not re.search(r"[a-z][.:]$|, |`", text):
                self.lead = before
                yield self._snippet(text, number, is_inline=True)
        self.lead = _lead(sentence, is_optional) or before

    def _html(self, block: str, start: int) -> Iterator[Snippet]:
        """Where no empty line parts a fence from the tag before it, it belongs to the HTML."""
        code_start, is_code = 0, False
        for mark in re.finditer(r"<summary\b[^<>]*>(.{0,200}?)</summary>|</details>|</?(?:pre|code)>|```\w*", block):
            if mark[1] is not None:
                self.folded.append(re.sub(r"<[^<>]*>", "", mark[1]))
            elif mark[0] == "</details>":
                del self.folded[-1:]
            elif is_code and mark[0].startswith(("</", "```")):
                is_code = False
                yield self._snippet(html.unescape(block[code_start : mark.start()]), start)
            elif not mark[0].startswith("</"):
                start += block.count("\n", code_start, mark.end())
                code_start, is_code = mark.end(), True


def _lead(sentence: str, is_optional: bool) -> str:
    """That word holds for the rest of its paragraph."""
    return f"{sentence} (optional)" if is_optional else sentence
