"""The entries of `conda`: packages of conda-forge, as conda's own files spell them."""

import re

from envbuild.common.yamltext import Node

_CHANNEL = "conda-forge"
_VERSION = r"(?:[=<>!~]=?\s*)?[\d*][\w.*+!]*"
# [CHANNEL::]NAME, then perhaps versions, then perhaps a build.
_ENTRY = re.compile(
    rf"(?:(?P<channel>[\w./:-]+)::)?(?P<name>\w[\w.+-]*)"
    rf"(?P<rest>(?:\s+|(?=[=<>!~])){_VERSION}(?:\s*[,|]\s*{_VERSION})*(?:[= ][\w.*+]+)?)?",
    re.ASCII,
)
_LONGEST_ENTRY = 200


def read_conda(node: Node) -> tuple[str, ...]:
    entries = Node(node.split(r"\n|,\s*(?=[A-Za-z_])"), node.file, node.line).few_items()
    return tuple(_read_entry(entry) for entry in entries)


def _read_entry(node: Node) -> str:
    """The entry without its channel, and with its name in lower case."""
    text = node.text()
    found = _ENTRY.fullmatch(text) if len(text) <= _LONGEST_ENTRY else None
    if not found:
        node.refuse(f"{text[:_LONGEST_ENTRY]!r} is not a conda package", "write NAME, NAME=1.2 or NAME>=1.2")
    if found["channel"] not in (None, _CHANNEL):
        node.refuse(f"{text} names the channel {found['channel']}", f"remove the channel: all come from {_CHANNEL}")
    if found["name"].lower() == "python":
        node.refuse("Python is chosen by the key `python`", "remove this entry")
    return found["name"].lower() + re.sub(r"\s*([=<>!~,|]+)\s*", r"\1", found["rest"] or "")


def conda_name(entry: str) -> str:
    return re.split(r"[\s=<>!~]", entry)[0]
