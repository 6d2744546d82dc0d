"""A fix as a value: edits to a profile. The line that people read, and what `build --fix` does, both follow from it."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any, Iterable, Mapping

ADD, REPLACE, SET, REMOVE = "add", "replace", "set", "remove"
_PLAIN_IN_A_LIST = re.compile(r"[\w./][\w.+*<>=!~/-]*")


@dataclass(frozen=True)
class Edit:
    """Add `value` to the list under `key`, replace the entry `old` there with it, or set the key to it.

    To remove is to take out the entry `old`, or with none the whole key. A variable's key is env.NAME.
    """

    action: str
    key: str
    value: str = ""
    old: str = ""


@dataclass(frozen=True)
class Fix:
    """`edits` go together, and `reason` says why they help. `advice` is in words, for what no edit does."""

    edits: tuple[Edit, ...] = ()
    advice: str = ""
    reason: str = ""

    def __str__(self) -> str:
        line = describe_edits(self.edits)
        if self.reason:
            line += f", {self.reason}"
        return "; or ".join(part for part in (line, self.advice) if part)

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Fix:
        return cls(tuple(Edit(**edit) for edit in fields["edits"]), fields["advice"], fields["reason"])


@dataclass(frozen=True)
class Finding:
    """One problem and its fix. With `breaks`, a package cannot do what it exists for.

    `cause` has facts from which envbuild, which can ask an index, may work out a more exact fix. `accept` is the name
    with which `skip_imports` would silence it.
    """

    problem: str
    fix: Fix
    breaks: bool = False
    cause: dict[str, Any] | None = None
    accept: str = ""

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Finding:
        return cls(**{**fields, "fix": Fix.from_json(fields["fix"])})


def add(key: str, *values: str) -> Fix:
    return Fix(tuple(Edit(ADD, key, value) for value in values))


def set_key(key: str, value: str) -> Fix:
    return Fix((Edit(SET, key, value),))


def set_variable(name: str, value: str) -> Fix:
    return set_key(f"env.{name}", value)


def advice(words: str) -> Fix:
    return Fix(advice=words)


def profile_line(key: str, values: Iterable[str]) -> str:
    """A line to put in a profile, such as `apt: [libgl1]`."""
    return f"`{key}: [{', '.join(map(list_entry, values))}]`"


def list_entry(value: str) -> str:
    """A value as it is written between YAML's brackets."""
    return value if _PLAIN_IN_A_LIST.fullmatch(value) else "'" + value.replace("'", "''") + "'"


def describe_edits(edits: Iterable[Edit]) -> str:
    """The edits in words. What is to be pasted stands between backticks."""
    added: dict[str, list[str]] = {}
    settings, others = [], []
    for edit in edits:
        key, _, variable = edit.key.partition(".")
        if edit.action == ADD:
            added.setdefault(key, []).append(edit.value)
        elif edit.action == SET:
            settings.append(f"`{key}: {{{variable}: {edit.value}}}`" if variable else f"`{key}: {edit.value}`")
        elif edit.action == REPLACE:
            others.append(f"write `{edit.value}` for `{edit.old}`")
        else:
            others.append(f"take `{edit.old}` out of `{key}`" if edit.old else f"remove `{key}`")
    steps = ["set " + ", ".join(settings)] if settings else []
    steps += others
    if added:
        steps.append("add " + " and ".join(profile_line(key, values) for key, values in added.items()))
    return "; ".join(steps)


def how_to_accept(findings: Iterable[Finding]) -> str:
    names = list(dict.fromkeys(finding.accept for finding in findings if finding.accept))
    return f"To accept it as it is, add {profile_line('skip_imports', names)}" if names else ""


def detail_of(findings: list[Finding]) -> str:
    """The findings as one line: a check's `detail`, which JUnit and other programs show."""
    sentences = [f"{found.problem}. Fix: {found.fix}" if str(found.fix) else found.problem for found in findings]
    return ". ".join(filter(None, [*sentences, how_to_accept(findings)]))
