"""The keys that say how an image starts: entrypoint, command, workdir, user, ports and labels."""

import posixpath
import re
import shlex

from envbuild.common import limits
from envbuild.common.yamltext import Node, plain_spaces
from envbuild.profile.values import names_of, one_line, pairs_of

_QUOTED = re.compile(r"""'[^']*'|"(?:\\.|[^"\\])*"|\\.""")
_SINGLE_QUOTED = re.compile(r"""'[^']*'|\\.""")
_PORT = re.compile(r"(?P<first>\d{1,5})(?:-(?P<last>\d{1,5}))?(?:/(?P<protocol>tcp|udp))?", re.ASCII)
_HIGHEST_PORT = 65535
_OWN_LABELS = ("envbuild.", "org.opencontainers.image.base.")


def read_command(node: Node) -> tuple[str, ...]:
    """A program and its arguments. No shell reads them, so text that needs one is refused."""
    if node.empty:
        return ()
    if not isinstance(node.value, list):
        return _split(node)
    node.few_items()
    return tuple(_word(item) for item in node.value)  # an empty argument counts too


def _word(node: Node) -> str:
    if len(node.raw().encode()) > limits.VALUE_CHARACTERS:
        node.refuse("the argument is over 10 kB", "put it in a script, and `copy` that")
    return node.raw()


def _split(node: Node) -> tuple[str, ...]:
    text = plain_spaces(_word(node)).replace("\\\n", " ").strip()
    has_operator = re.search(r"[|&;<>`\n]|^\w+=", _QUOTED.sub("", text))
    has_variable = re.search(r"\$[\w{(]", _SINGLE_QUOTED.sub("", text))
    if found := has_operator or has_variable:
        node.refuse(f"{found[0]!r} needs a shell, and none reads this text", "write it as [bash, -c, 'THE TEXT']")
    try:
        return tuple(shlex.split(text))
    except ValueError:
        node.refuse("a quote is not closed", "close the quote, or write the arguments as a list")


def read_workdir(node: Node) -> str:
    folder = plain_spaces(one_line(node)).strip()
    if not folder.startswith("/"):
        node.refuse(f"the folder {folder!r} is not absolute", "start it with /, as in /app")
    return posixpath.normpath("/" + folder.lstrip("/"))


def read_user(node: Node) -> str:
    part = r"([A-Za-z_][\w.-]{0,31}|\d{1,9})"
    return node.matching(rf"{part}(:{part})?", "a user", "write NAME, UID or UID:GID, such as 1000:1000")


def read_ports(node: Node) -> tuple[str, ...]:
    """Each port as an image's configuration has it, such as 8080/tcp."""
    ports: list[str] = []
    for item in names_of(node):
        found = _PORT.fullmatch(item.text().lower())
        if not found:
            fix = "write 8080, 8080/udp or 8000-8010. The host's port is chosen by `envbuild run -p HOST:PORT`"
            item.refuse(f"{item.text()!r} is not a port of the image", fix)
        first, last = int(found["first"]), int(found["last"] or found["first"])
        if not 1 <= first <= last <= _HIGHEST_PORT:
            item.refuse(f"{item.text()!r} is not a port", f"use numbers from 1 to {_HIGHEST_PORT}, the lower first")
        ports += [f"{number}/{found['protocol'] or 'tcp'}" for number in range(first, last + 1)]
        if len(ports) > limits.LIST_ENTRIES:
            item.refuse(f"there are over {limits.LIST_ENTRIES:,} ports", "list only those that clients connect to")
    return tuple(ports)


def read_labels(node: Node) -> dict[str, str]:
    labels: dict[str, str] = {}
    for key, value in pairs_of(node, "="):
        name = key.matching(r"[A-Za-z0-9][\w./-]{0,199}", "a label's name", "use letters, digits and . _ / -")
        if name.startswith(_OWN_LABELS):
            key.refuse(f"envbuild sets `{name}` itself, and relies on it", "give the label another name")
        if name in labels:
            key.refuse(f"`{name}` is repeated", "keep one of them")
        if len(labels) >= limits.LIST_ENTRIES:
            key.refuse(f"there are over {limits.LIST_ENTRIES:,} labels", "put the data in a file, and `copy` that")
        labels[name] = one_line(value)
    return labels
