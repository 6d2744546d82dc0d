"""Changes YAML text at single places. Every other character stays, so comments, order and quoting do.

Libraries that load and dump YAML, even those that keep comments, indent and wrap it anew. The text has plain newlines.
"""

import re
from collections.abc import Callable

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from envbuild.common.yamltext import plain_spaces
from envbuild.probe.fixes import list_entry

# What parts the entries of a list that is typed as one text.
_BETWEEN_ENTRIES = re.compile(r"\s*\n\s*|,\s*(?=[A-Za-z])")


def add_entry(text: str, key: str, value: str) -> str:
    root = _root(text)
    node = _value_of(root, key)
    if node is None:
        return _add_pair(text, root, key, _new_list(text, root, value))
    if isinstance(node, SequenceNode):
        last = node.value[-1] if node.value else None
        return _append(text, node, last, last, _spelled(value, last))
    if _is_blank(node):
        return _splice(text, node, f"[{list_entry(value)}]")
    if _style(node) == "|":
        last_line = text[: _end(node)].rstrip().rpartition("\n")[2]
        return _insert_line(text, len(text[: _end(node)].rstrip()), _indentation(last_line) + value)
    return _splice(text, node, f"[{', '.join(map(list_entry, [*_pieces(node), value]))}]")


def replace_entry(text: str, key: str, is_old: Callable[[str], bool], value: str) -> str:
    """With an empty value, the entry is taken out. If the key has no such entry, the text stays as it is."""
    node = _value_of(_root(text), key)
    if node is None:
        return text
    for item in node.value if isinstance(node, SequenceNode) else [node]:
        pieces = _pieces(item) if item is node else [item.value]
        old = next(filter(is_old, pieces), None)
        if old is None:
            continue
        if _style(item) == "|":
            line = re.compile(rf"(?<= ){re.escape(old)}(?= *$)", re.MULTILINE)
            return _splice(text, item, line.sub(lambda _: value, text[_start(item) : _end(item)], 1))
        if item is node:
            entries = [value if piece == old else piece for piece in pieces]
            written = f"[{', '.join(list_entry(entry) for entry in entries if entry)}]"
            return _splice(text, item, _spelled(value, item) if entries == [value] and value else written)
        if value:
            return _splice(text, item, _spelled(value, item))
        assert isinstance(node, SequenceNode)
        return _without_item(text, node, item)
    return text


def set_value(text: str, key: str, value: str) -> str:
    root = _root(text)
    node = _value_of(root, key)
    return _splice(text, node, _spelled(value, node)) if node else _add_pair(text, root, key, f" {list_entry(value)}")


def set_variable(text: str, key: str, name: str, value: str) -> str:
    """Set a name under a key that holds a mapping, or NAME=VALUE entries."""
    root = _root(text)
    node = _value_of(root, key)
    pair = f"{name}: {list_entry(value)}"
    if node is None:
        return _add_pair(text, root, key, f" {{{pair}}}")
    if isinstance(node, MappingNode):
        if old := next((held for typed, held in node.value if typed.value == name), None):
            return _splice(text, old, _spelled(value, old))
        return _add_pair(text, node, name, f" {list_entry(value)}")
    if _is_blank(node):
        return _splice(text, node, f"{{{pair}}}")
    if isinstance(node, ScalarNode):
        return _splice(text, node, f"[{list_entry(node.value)}, {list_entry(f'{name}={value}')}]")
    return add_entry(text, key, f"{name}={value}")


def _root(text: str) -> MappingNode:
    # One character stands for each odd space, so that positions stay right.
    plain = re.sub("[\u00a0\u202f\u3000]", " ", text)
    return next(node for node in yaml.compose_all(plain, Loader=yaml.BaseLoader) if isinstance(node, MappingNode))


def _value_of(mapping: MappingNode, key: str) -> Node | None:
    """Keys may be typed in any case, and with - or _."""
    typed = {re.sub("[- ]", "_", plain_spaces(name.value).strip().lower()): node for name, node in mapping.value}
    return typed.get(key)


def _is_blank(node: Node) -> bool:
    return isinstance(node, ScalarNode) and node.value.strip().lower() in ("", "~", "null")


def _style(node: Node | None) -> str | None:
    return node.style if isinstance(node, ScalarNode) else None


def _pieces(node: Node) -> list[str]:
    """The entries in one text. A comma within extras, a URL or a marker parts nothing."""
    has_own_commas = re.search(r"[\[/;]", node.value)
    return [
        piece.strip() for piece in re.split(r"\n" if has_own_commas else _BETWEEN_ENTRIES, node.value) if piece.strip()
    ]


def _spelled(value: str, neighbour: Node | None) -> str:
    """The value in the quotes that its neighbour has, or in none if it needs none."""
    style = _style(neighbour)
    if style == '"':
        return '"' + re.sub(r'(["\\])', r"\\\1", value) + '"'
    return "'" + value.replace("'", "''") + "'" if style == "'" else list_entry(value)


def _new_list(text: str, root: MappingNode, value: str) -> str:
    """What follows the colon of a new key. It is a block if the file has lists of that style."""
    blocks = [node for _, node in root.value if isinstance(node, SequenceNode) and not node.flow_style]
    if not blocks:
        return f" [{list_entry(value)}]"
    return f"\n{_indentation(_line_up_to(text, _start(blocks[0].value[0])))}- {list_entry(value)}"


def _add_pair(text: str, mapping: MappingNode, key: str, after_colon: str) -> str:
    name, node = mapping.value[-1] if mapping.value else (None, None)
    return _append(text, mapping, name, node, f"{_spelled(key, name)}:{after_colon}")


def _append(text: str, collection: SequenceNode | MappingNode, first: Node | None, last: Node | None, new: str) -> str:
    """Add an entry to a list or a mapping. Its last entry starts with the node `first`, and ends with `last`."""
    closing = _end(collection) - 1
    if first is None or last is None:
        return text[:closing] + new + text[closing:]
    before = _line_up_to(text, _start(first))
    end = _last_character(text, last)
    if not collection.flow_style:
        dash = "- " if isinstance(collection, SequenceNode) else ""
        return _insert_line(text, end, _indentation(before) + dash + new)
    if before.strip() or "\n" not in text[end:closing]:
        return f"{text[:end]}, {new}{text[end:]}"
    if text[end:].lstrip(" ").startswith(","):  # one entry to a line, each with its comma
        return _insert_line(text, end, f"{before}{new},")
    return _insert_line(f"{text[:end]},{text[end:]}", end, before + new)


def _without_item(text: str, sequence: SequenceNode, item: Node) -> str:
    start, end = _start(item), _end(item)
    if sequence.flow_style:
        if re.match(r"\s*,", text[end:]):
            return text[:start] + re.sub(r"^\s*, *", "", text[end:])
        return re.sub(r", *$", "", text[:start]) + text[end:]
    before = _line_up_to(text, start)
    rest, newline, below = text[end:].partition("\n")
    comment = _indentation(before) + rest.strip() + newline if rest.strip() else ""
    return text[: start - len(before)] + comment + below


def _last_character(text: str, node: Node) -> int:
    """Where a node's own text ends. The parser lets a block run on to whatever comes next."""
    if isinstance(node, SequenceNode) and not node.flow_style:
        return _last_character(text, node.value[-1])
    if isinstance(node, MappingNode) and not node.flow_style:
        name, value = node.value[-1]
        return max(_end(name), _last_character(text, value))  # an alias has the place of its anchor
    return len(text[: _end(node)].rstrip())


def _insert_line(text: str, position: int, line: str) -> str:
    """Put a line below the one that holds this position."""
    rest, newline, below = text[position:].partition("\n")
    return f"{text[:position]}{rest}\n{line}{newline}{below}"


def _splice(text: str, node: Node, new: str) -> str:
    space = " " if text[: _start(node)].endswith(":") and _is_blank(node) else ""
    return text[: _start(node)] + space + new + text[_last_character(text, node) if new[-1:] != "\n" else _end(node) :]


def _line_up_to(text: str, position: int) -> str:
    return text[:position].rpartition("\n")[2]


def _indentation(line: str) -> str:
    return line[: len(line) - len(line.lstrip())]


def _start(node: Node) -> int:
    return int(node.start_mark.index)


def _end(node: Node) -> int:
    return int(node.end_mark.index)
