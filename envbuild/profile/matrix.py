"""The `matrix` and `exclude` keys: the combinations of versions, and the words that tell them apart."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from envbuild.common import limits
from envbuild.common.versions import major_minor, variant_of_cuda
from envbuild.common.yamltext import Node
from envbuild.profile.keys import ALIASES, KEYS, MATRIX_AXES


@dataclass
class Matrix:
    """`axes` has the values of each key that varies. Each of `exclusions` has values that must not occur together."""

    axes: dict[str, list[str]] = field(default_factory=dict)
    exclusions: list[dict[str, str]] = field(default_factory=list)

    def read(self, node: Node, fixed: Mapping[str, Any]) -> dict[str, str]:
        """Add what a `matrix` key holds, and return the place of each axis. `fixed` has the profile's other keys."""
        fields = node.fields([*MATRIX_AXES, "exclude"], ALIASES)
        places = {}
        for axis in MATRIX_AXES:
            if axis in fields and not fields[axis].empty:
                values = [KEYS[axis].read(item) for item in fields[axis].split(",")]
                self.axes[axis] = list(dict.fromkeys(values))
                places[axis] = fields[axis].place
        count = math.prod(len(values) for values in self.axes.values())
        if count > limits.MATRIX_IMAGES:
            node.refuse(f"the matrix has {count:,} images", f"keep it to {limits.MATRIX_IMAGES:,}")
        if "exclude" in fields:
            self.read_exclusions(fields["exclude"], fixed)
        return places

    def read_exclusions(self, node: Node, fixed: Mapping[str, Any]) -> None:
        """Add what an `exclude` key holds. A value that no image has is refused, since it is likely a typo."""
        for entry in node.few_items():
            exclusion = {key: KEYS[key].read(value) for key, value in entry.fields(MATRIX_AXES, ALIASES).items()}
            for key, value in exclusion.items():
                if value not in self.axes.get(key, [fixed.get(key)]):
                    entry.refuse(f"the matrix has no {key} {value} to exclude", "write the value as the matrix has it")
            self.exclusions.append(exclusion)

    def combinations(self, fixed: Mapping[str, Any]) -> Iterator[dict[str, str]]:
        """Each choice of one value on every axis that is not excluded. With no axes, there is one empty choice."""
        axes = [axis for axis in MATRIX_AXES if axis in self.axes]
        for values in itertools.product(*(self.axes[axis] for axis in axes)):
            combination = dict(zip(axes, values, strict=True))
            if not self._excludes({**fixed, **combination}):
                yield combination

    def _excludes(self, values: Mapping[str, Any]) -> bool:
        return any(exclusion.items() <= values.items() for exclusion in self.exclusions)

    def tag_labels(self, combination: Mapping[str, str]) -> list[str]:
        """What sets this combination apart from the others that would get the same readable tag."""
        labels = []
        for axis, values in self.axes.items():
            value = combination[axis]
            others = [other for other in values if other != value]
            if _shares_tag(axis, value, others):
                labels.append(label(axis, value))
        return labels


def _shares_tag(axis: str, value: str, others: list[str]) -> bool:
    """Whether this value needs a label, because another on its axis may give the same readable tag."""
    if axis in ("os", "flavor"):  # the tag has neither
        return bool(others)
    if axis == "platform":  # one tag holds them all
        return False
    if axis == "torch":  # 2.4 may come to mean 2.4.1
        release, plus, variant = value.partition("+")
        return any(other.startswith(f"{release}.") and other.endswith(plus + variant) for other in others)
    # The tag has no patch release of CUDA or Python.
    series = major_minor(value)
    return value != series and any(major_minor(other) == series for other in others)


def label(axis: str, value: str) -> str:
    """One value as part of a name or a tag: 2.4.1, cu121, cuda12.1.1, py3.11, ubuntu22.04, devel or arm64."""
    if axis == "platform":
        return value.removeprefix("linux/")
    if axis == "cuda":
        return variant_of_cuda(value) if value == major_minor(value) else f"cuda{value}"
    if axis == "python":
        return f"py{value}"
    return value.replace("+", "-")
