"""What one profile file says, together with all that it inherits through `extends`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from envbuild.common import limits
from envbuild.common.errors import InputError
from envbuild.common.files import real_path
from envbuild.common.yamltext import Node, read_yaml
from envbuild.profile.keys import ALIASES, FAMILY_KEYS, KEYS
from envbuild.profile.matrix import Matrix

# The keys that every image needs, each with an example for the error that asks for it.
REQUIRED_KEYS = {"torch": "2.4.1", "cuda": "12.1", "python": "3.11"}


@dataclass
class Definition:
    """A file's keys before its matrix is expanded. `places` has the FILE:LINE that set each key."""

    path: Path
    values: dict[str, Any] = field(default_factory=dict)
    places: dict[str, str] = field(default_factory=dict)
    matrix: Matrix = field(default_factory=Matrix)
    ancestors: list[Path] = field(default_factory=list)

    def missing_keys(self) -> list[str]:
        """The required keys that are set neither plainly nor in the matrix."""
        if "from" in self.values:
            return []
        given = {*self.values, *self.matrix.axes}
        torches = self.matrix.axes.get("torch", [self.values.get("torch", "")])
        if all("+" in torch for torch in torches):  # 2.4.1+cu121 sets cuda too
            given.add("cuda")
        return [key for key in REQUIRED_KEYS if key not in given]


def read_definition(
    path: Path, *, descendants: tuple[Path, ...] = (), named_at: str = "", drafts: Mapping[Path, str] | None = None
) -> Definition:
    """Read a file and its ancestors. `descendants` are the files whose `extends` led here, the last at `named_at`.

    `drafts` has texts to read in place of some files, by their real paths.
    """
    is_cycle = any(real_path(path) == real_path(descendant) for descendant in descendants)
    if is_cycle or len(descendants) > limits.ANCESTORS:
        chain = " -> ".join(file.name for file in (*descendants, path))
        raise InputError(f"`extends` makes a cycle, or too long a chain: {chain}", "remove one `extends`", named_at)
    draft = drafts.get(real_path(path)) if drafts else None
    fields = read_yaml(path, named_at, draft=draft).fields([*KEYS, *FAMILY_KEYS], ALIASES)
    nodes = {key: node for key, node in fields.items() if _says_something(key, node)}

    if parent := nodes.get("extends"):
        definition = read_definition(
            parent.path(), descendants=(*descendants, path), named_at=parent.place, drafts=drafts
        )
        definition.ancestors.append(definition.path)
        definition.path = path
        definition.values = {key: value for key, value in definition.values.items() if KEYS[key].is_inherited}
    else:
        definition = Definition(path)

    for key, node in nodes.items():
        if key in KEYS:
            definition.values[key] = KEYS[key].merge(definition.values.get(key), KEYS[key].read(node))
            definition.places[key] = node.place
            definition.matrix.axes.pop(key, None)  # one value replaces an inherited axis
    if "matrix" in nodes:
        definition.places |= definition.matrix.read(nodes["matrix"], definition.values)
    if "exclude" in nodes:
        definition.matrix.read_exclusions(nodes["exclude"], definition.values)
    return definition


def _says_something(key: str, node: Node) -> bool:
    """A key that is left empty counts as not set, but for `entrypoint: []` and its like."""
    return not node.empty or (node.value == [] and key in KEYS and KEYS[key].kind.may_be_empty)
