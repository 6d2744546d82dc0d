"""The shapes that several keys of a profile share: lines, names, pairs, and text for one line of a Dockerfile."""

import re

from envbuild.common import limits
from envbuild.common.yamltext import Node


def lines_of(node: Node) -> list[Node]:
    """The entries of a list, or the lines of a text."""
    return Node(node.split(r"\n"), node.file, node.line).few_items()


def names_of(node: Node) -> list[Node]:
    """The entries of a list, or what a text has between its commas and line breaks."""
    return Node(node.split(r"[,\n]"), node.file, node.line).few_items()


def pairs_of(node: Node, separator: str) -> list[tuple[Node, Node]]:
    """A mapping, a list of mappings, or a list of `key<separator>value` strings."""
    pairs = []
    for item in node.items():
        if isinstance(item.value, str) and separator in item.value:
            key, _, value = item.value.partition(separator)
            item = Node({key: item.with_value(value)}, item.file, item.line)
        pairs += [(value.with_value(key), value) for key, value in item.mapping().items()]
    return pairs


def one_line(node: Node) -> str:
    """A value that a Dockerfile can hold on one line."""
    if re.search("[\0-\x08\n-\x1f\x7f\x85\u2028\u2029]", node.raw()):
        node.refuse("a Dockerfile cannot hold a line break or control character here", "keep the value on one line")
    if len(node.raw().encode()) > limits.VALUE_CHARACTERS:
        node.refuse("the value is over 10 kB", "put it in a file, and `copy` that")
    return node.raw()
