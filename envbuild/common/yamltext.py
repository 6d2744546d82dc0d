"""YAML as a tree of text with line numbers. Nothing is converted: 3.10 stays "3.10" and 12:00:00 stays a time."""

import os
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import yaml

from envbuild.common import limits
from envbuild.common.errors import InputError, did_you_mean
from envbuild.common.files import absolute, display_path, read_text

_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_LONGEST_PATH = 4096
_TRUE = ("true", "yes", "on", "1")
_FALSE = ("false", "no", "off", "0")
# The part of a line in which spaces mean something to YAML: the indentation, `- ` and `key: `.
_STRUCTURE = re.compile(r"^[^\S\n]*(-[^\S\n]+)?(\w+:[^\S\n]+)?", re.MULTILINE)
_ODD_SPACES = str.maketrans({"\u00a0": " ", "\u202f": " ", "\u3000": " ", "\u200b": None, "\ufeff": None})


@dataclass(frozen=True)
class Node:
    """Text, a list or a mapping, with the place where it was typed.

    Each method reads the value as one kind of thing, or raises an InputError that names the place.
    A value from a flag or a variable has that name as its `file`, and 0 as its `line`.
    """

    value: "str | list[Node] | dict[str, Node]"
    file: Path
    line: int
    quoted: bool = False

    @property
    def place(self) -> str:
        return f"{display_path(self.file)}:{self.line}" if self.line else str(self.file)

    @property
    def empty(self) -> bool:
        """Whether the value is blank, null, or a list or a mapping with nothing in it."""
        if isinstance(self.value, str):
            return not self.value.strip() or (not self.quoted and self.value.lower() in ("~", "null"))
        return not self.value

    def with_value(self, value: str) -> "Node":
        """Other text at the same place."""
        return Node(value, self.file, self.line)

    def refuse(self, message: str, fix: str) -> NoReturn:
        """Raise an InputError at this node's place."""
        raise InputError(message, fix, self.place)

    def raw(self) -> str:
        """One value, exactly as typed."""
        if isinstance(self.value, dict):
            self.refuse("expected text, found `key: value`", "put the text in quotes if it contains `: `")
        if isinstance(self.value, list):
            self.refuse("expected one value, found a list", "keep one value; a profile takes several under `matrix`")
        if re.search("[\0\ud800-\udfff]", self.value):
            self.refuse("the text holds a NUL or a broken character", "remove that character")
        return self.value

    def text(self) -> str:
        """One value, with plain spaces."""
        text = plain_spaces(self.raw()).strip()
        if len(text) > limits.VALUE_CHARACTERS:
            self.refuse(
                f"the value is over {limits.VALUE_CHARACTERS:,} characters", "check that this is what you meant"
            )
        return text

    def matching(self, pattern: str, what: str, fix: str) -> str:
        """The text, if all of it matches the pattern. `what` names the thing expected, as in "an image name"."""
        if not re.fullmatch(pattern, self.text(), re.ASCII):
            self.refuse(f"{self.text()!r} is not {what}", fix)
        return self.text()

    def one_of(self, choices: Collection[str]) -> str:
        word = self.text().lower()
        if word not in choices:
            self.refuse(f"unknown value {word!r}", did_you_mean(word, choices, "use one of " + ", ".join(choices)))
        return word

    def boolean(self) -> bool:
        word = self.text().lower()
        if word not in (*_TRUE, *_FALSE):
            self.refuse(f"{self.text()!r} is neither true nor false", "write `true` or `false`")
        return word in _TRUE

    def count(self) -> int:
        """A positive whole number."""
        return int(self.matching(r"[1-9]\d{0,8}", "a positive whole number", "write digits only"))

    def path(self) -> Path:
        """An absolute path. It may be typed relative to the file that names it, and with either kind of slash."""
        if len(self.raw().strip()) > _LONGEST_PATH:
            self.refuse("the path is longer than any system allows", "correct the path")
        typed = absolute(self.raw().strip(), self.file.parent)
        return typed if os.path.exists(typed) else absolute(self.text().replace("\\", "/"), self.file.parent)

    def items(self) -> list["Node"]:
        """A list's entries, without the empty ones. One value counts as a list of one."""
        entries = self.value if isinstance(self.value, list) else [self]
        return [entry for entry in entries if not entry.empty]

    def few_items(self) -> list["Node"]:
        """A list's entries, of which there may be only LIST_ENTRIES. For lists in which each costs a file or a step."""
        items = self.items()
        if len(items) > limits.LIST_ENTRIES:
            self.refuse(f"the list has {len(items):,} entries", f"keep it to {limits.LIST_ENTRIES:,}")
        return items

    def split(self, separator: str) -> list["Node"]:
        """A list's entries, each split further at a regular expression."""
        entries = []
        for item in self.items():
            parts = re.split(separator, plain_spaces(item.raw()))
            entries += [item.with_value(part.strip()) for part in parts if part.strip()]
        return entries

    def mapping(self) -> dict[str, "Node"]:
        if self.empty:
            return {}
        if not isinstance(self.value, dict):
            self.refuse("expected `key: value` lines", "write one `key: value` a line, with a space after the colon")
        return self.value

    def fields(self, known: Collection[str], aliases: dict[str, str] | None = None) -> dict[str, "Node"]:
        """A mapping that may have only the known keys. They may be typed in any case, and with - or _."""
        found: dict[str, Node] = {}
        for typed, node in self.mapping().items():
            key = re.sub(r"[- ]", "_", typed.translate(_ODD_SPACES).strip().lower())
            key = (aliases or {}).get(key, key)
            if key not in known:
                node.refuse(
                    f"unknown key `{typed[:100]}`", did_you_mean(key[:100], known, "the keys are " + ", ".join(known))
                )
            if key in found:
                node.refuse(f"`{key}` is repeated (first on line {found[key].line})", "keep one of them")
            found[key] = node
        return found


def plain_spaces(text: str) -> str:
    """The text with plain spaces for no-break ones, and without zero-width ones."""
    return text.translate(_ODD_SPACES)


def read_yaml(path: Path, named_at: str = "", *, draft: str | None = None) -> Node:
    """Read a YAML file as a tree of nodes. `named_at` is the FILE:LINE that names the file, for errors.

    A `draft` is read in place of the file's own text.
    """
    typed = read_text(path, named_at) if draft is None else draft
    # Text from a web page has no-break spaces where YAML needs plain ones.
    text = _STRUCTURE.sub(lambda found: plain_spaces(found[0]), typed)
    events = yaml.parse(text, Loader=_LOADER)
    if text != typed:
        events = _with_typed_values(events, path, typed.split("\n"), text.split("\n"))
    try:
        return _TreeBuilder(path, events).document()
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, path, text) from error
    except yaml.YAMLError as error:
        raise _control_character_error(path, text) from error


def _with_typed_values(events: Iterator[Any], path: Path, typed: list[str], lines: list[str]) -> Iterator[Any]:
    """Pass the events on. In a value of several lines, such as a script, only the indentation's spaces are YAML's."""
    for event in events:
        if isinstance(event, yaml.ScalarEvent) and event.start_mark and event.end_mark:
            # A block ends at the start of the line after it.
            end = event.end_mark.line + 1 if event.end_mark.column else event.end_mark.line
            inner = [index for index in range(event.start_mark.line + 1, min(end, len(lines))) if lines[index].strip()]
            indent = min((len(lines[index]) - len(lines[index].lstrip(" ")) for index in inner), default=0)
            for index in inner:
                as_typed, as_read = typed[index][indent:], lines[index][indent:]
                if as_typed != as_read:
                    place = f"{display_path(path)}:{index + 1}"
                    event.value = _with_line(event, index - event.start_mark.line - 1, as_read, as_typed, place)
        yield event


def _with_line(event: Any, number: int, as_read: str, as_typed: str, place: str) -> str:
    """The value with one line as it was typed. Only a `|` block keeps its lines apart."""
    value = event.value.split("\n")
    if event.style != "|" or value[number : number + 1] != [as_read]:
        message = "this line of a value starts with a no-break space, or has one after its first word"
        raise InputError(message, "type a plain space there, or write the value as a `|` block", place)
    value[number] = as_typed
    return "\n".join(value)


def _syntax_error(error: yaml.MarkedYAMLError, path: Path, text: str) -> InputError:
    # The parser notices an unfinished key or quote lines later. The mistake is where that began.
    context = error.context or ""
    is_unfinished = "simple key" in context or "quoted scalar" in context
    mark = error.context_mark if is_unfinished else error.problem_mark
    lines = text.split("\n")
    index = min(mark.line, len(lines) - 1) if mark else 0
    if "\t" in lines[index]:
        fix = "indent with spaces, not tabs"
    elif lines[index].startswith("```"):
        fix = "remove the Markdown fence around the YAML"
    else:
        fix = "check the indentation and the space after each colon; quote text that has `: ` or starts with * & % @"
    return InputError(f"not valid YAML: {error.problem}", fix, f"{display_path(path)}:{index + 1}")


def _control_character_error(path: Path, text: str) -> InputError:
    control = re.search("[\0-\x08\x0b-\x1f\x7f-\x9f]", text)
    line = text.count("\n", 0, control.start()) + 1 if control else 1
    return InputError("a control character is not valid YAML", "remove that character", f"{display_path(path)}:{line}")


class _TreeBuilder:
    """Builds from parser events, so that depth and alias expansion are bounded before they cost anything."""

    def __init__(self, path: Path, events: Iterator[Any]) -> None:
        self.path = path
        self.events = events
        self.anchors: dict[str, tuple[Node, int]] = {}
        self.value_count = 0

    def document(self) -> Node:
        roots = [self.node(event, 0) for event in self.events if isinstance(event, yaml.NodeEvent)]
        roots = [root for root in roots if not root.empty]
        if len(roots) > 1:
            roots[1].refuse("a second YAML document starts here", "keep one document a file")
        return roots[0] if roots else Node({}, self.path, 1)

    def node(self, event: Any, depth: int) -> Node:
        here = Node("", self.path, event.start_mark.line + 1)
        if depth > limits.YAML_DEPTH or self.value_count > limits.YAML_VALUES:
            here.refuse("the YAML is too deep, or expands to too many values", "remove the nested lists or aliases")
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                here.refuse(f"unknown alias *{event.anchor}", "put the text in quotes if it starts with *")
            node, size = self.anchors[str(event.anchor)]
            self.value_count += size
            return node
        if event.tag and not event.tag.startswith("tag:yaml.org"):
            here.refuse(f"YAML reads {event.tag} as a tag and drops it", "put the text in quotes if it starts with !")
        before = self.value_count
        self.value_count += 1
        if isinstance(event, yaml.ScalarEvent):
            node = Node(event.value, self.path, here.line, quoted=bool(event.style))
        elif isinstance(event, yaml.SequenceStartEvent):
            node = Node(list(self.children(depth)), self.path, here.line)
        else:
            node = Node(self.pairs(list(self.children(depth))), self.path, here.line)
        if event.anchor:
            self.anchors[event.anchor] = (node, self.value_count - before)
        return node

    def children(self, depth: int) -> Iterator[Node]:
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            yield self.node(event, depth + 1)

    def pairs(self, children: list[Node]) -> dict[str, Node]:
        """A mapping from its keys and values in turn. Its own keys override those that `<<` merges in."""
        merged: dict[str, Node] = {}
        own: dict[str, Node] = {}
        for key, value in zip(children[::2], children[1::2], strict=True):
            name = key.raw()
            if name == "<<":
                for source in value.items():
                    for inherited, node in source.mapping().items():
                        merged.setdefault(inherited, node)
            elif name in own:
                key.refuse(f"`{name}` is repeated (first on line {own[name].line})", "keep one of them")
            else:
                own[name] = Node(value.value, self.path, key.line, quoted=value.quoted)
        return merged | own
