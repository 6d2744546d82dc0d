"""Reads what can safely be taken from a Dockerfile: the versions in its FROM, and its install commands."""

import json
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from envbuild.common import limits
from envbuild.common.errors import InputError
from envbuild.common.files import display_path, read_text
from envbuild.common.yamltext import Node
from envbuild.importing.commands import here_document, heredoc_ends, joined_lines, script_lines
from envbuild.importing.found import Found
from envbuild.importing.shell import read_shell

_VARIABLE = re.compile(r"\$(?:(?P<bare>\w+)|\{(?P<name>\w+)(?::?-(?P<default>[^}]*))?\})")
_SCRIPT = re.compile(r"((\S*/)?(ba)?sh (-\w+ )*)?<<-? *\S+( (\S*/)?(ba)?sh( -\w+)*)?")
_WITHOUT_EFFECT = ("ARG", "LABEL", "MAINTAINER", "SHELL")


@dataclass
class _Stage:
    """`base` is its FROM line, with only the image. The instructions have their variables filled in."""

    base: Node
    instructions: list[tuple[str, Node]] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)


def read_dockerfile(path: Path, found: Found) -> None:
    """Only the last stage counts, with those that it is built on."""
    stages = _stages(path)
    if not stages:
        raise InputError(f"{display_path(path)} has no FROM line", "name a Dockerfile, or the project's folder")
    last = stages[-1]
    others = set()
    for keyword, line in last.instructions:
        if keyword == "RUN":
            read_shell(line, found)
        elif keyword == "COPY" and "--from" in line.raw():
            found.leave_out(line.with_value(f"COPY {line.raw()}"), "that stage is not read")
        elif keyword not in _WITHOUT_EFFECT:
            others.add(keyword)
    _read_base(last.base, found)
    if others:
        found.notes.append(f"not carried over: the Dockerfile's {', '.join(sorted(others))}; the profile has such keys")


def _stages(path: Path) -> list[_Stage]:
    before_from: dict[str, str] = {}
    stages: list[_Stage] = []
    by_name: dict[str, _Stage] = {}
    for keyword, line in _instructions(path):
        variables = stages[-1].variables if stages and keyword != "FROM" else before_from
        text = _expanded(line, variables)
        if keyword == "FROM":
            image, *rest = [word for word in text.split() if not word.startswith("--")] or [""]
            parent = by_name.get(image.lower(), _Stage(line.with_value(image)))
            stages.append(_Stage(parent.base, list(parent.instructions), dict(parent.variables)))
            if len(stages) > limits.LIST_ENTRIES:
                line.refuse(f"there are over {limits.LIST_ENTRIES:,} stages", "check that this is the file you meant")
            by_name[rest[-1].lower() if rest else ""] = stages[-1]
            continue
        if keyword in ("ARG", "ENV"):
            variables.update(_assignments(keyword, text, before_from))
        if stages:
            stages[-1].instructions.append((keyword, line.with_value(text)))
    return stages


def _instructions(path: Path) -> Iterator[tuple[str, Node]]:
    """Each keyword with its text. The lines of a RUN's script are given as RUNs of their own."""
    text = read_text(path)
    escape = "`" if re.match(r"(#\s*\w+\s*=.*\n)*#\s*escape\s*=\s*`", text, re.IGNORECASE) else "\\"
    lines = (Node(line, path, number) for number, line in enumerate(text.split("\n"), 1))
    for line in joined_lines(lines, escape):
        first, *rest = line.raw().split(None, 1)
        keyword, text = first.upper(), "".join(rest)
        if keyword == "RUN":
            text = re.sub(r"^(--\S+\s+)+", "", text)
        may_have_one = keyword in ("RUN", "COPY", "ADD", "ONBUILD") and _as_shell(text) == text
        documents = [here_document(end, lines, line) for end in (heredoc_ends(text) if may_have_one else ())]
        if keyword == "RUN" and documents and _SCRIPT.fullmatch(text):
            yield from (("RUN", command) for command in script_lines(documents[0]))
        else:  # any other document is some program's input
            yield keyword, line.with_value(_as_shell(text) if keyword == "RUN" else text)


def _as_shell(text: str) -> str:
    """A RUN in its JSON form, as the shell would have it."""
    with suppress(ValueError, TypeError, RecursionError):
        if text.startswith("["):
            return shlex.join(json.loads(text))
    return text


def _expanded(line: Node, variables: dict[str, str]) -> str:
    """A variable that has no value here stays as it is."""

    def value(found: re.Match[str]) -> str:
        return variables.get(found["bare"] or found["name"]) or found["default"] or found[0]

    return _VARIABLE.sub(value, line.raw())


def _assignments(keyword: str, text: str, before_from: dict[str, str]) -> dict[str, str]:
    try:
        words = shlex.split(text)
    except ValueError:
        return {}
    if keyword == "ENV" and words and "=" not in words[0]:  # the older form, ENV NAME VALUE
        words = [f"{words[0]}={' '.join(words[1:])}"]
    pairs = [word.partition("=") for word in words]
    return {name: (value or before_from.get(name, ""))[: limits.VALUE_CHARACTERS] for name, _, value in pairs}


def _read_base(base: Node, found: Found) -> None:
    """The base's versions are only hints, since a later `pip install` brings a torch with a CUDA of its own."""
    image, where = base.raw().lower(), f"{base.place} (FROM {base.raw()})"
    if pytorch := re.search(r"pytorch/pytorch:(\d+\.\d+(?:\.\d+)?)-cuda(\d+\.\d+)", image):
        if not any(entry.name == "torch" and entry.specifier.startswith("==") for entry in found.packages):
            found.hint("torch", pytorch[1], where)
            found.hint("cuda", pytorch[2], where)
    elif cuda := re.search(r"nvidia/cuda:(\d+\.\d+)", image):
        found.hint("cuda", cuda[1], where)
    elif python := re.search(r"(?:^|/)python:(3\.\d+)", image):
        found.hint("python", python[1], where)
    else:
        found.leave_out(base.with_value(f"FROM {base.raw()}"), "its versions are not known; name them with flags")
    if "devel" in image:
        found.notes.append("not carried over: the base's nvcc; `extensions` have their own, or set `flavor: devel`")
