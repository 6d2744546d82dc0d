"""From files and folders to profiles: `extends`, then `matrix`."""

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from envbuild.common import limits
from envbuild.common.errors import InputError
from envbuild.common.files import absolute, display_path, real_path
from envbuild.common.versions import cuda_of_variant, major_minor, variant_of_cuda
from envbuild.common.yamltext import Node, read_yaml
from envbuild.profile.keys import ALIASES, KEYS, MATRIX_AXES
from envbuild.profile.model import Profile, Requirement
from envbuild.settings import SETTINGS_FILE

_EXAMPLES = {"torch": "2.4.1", "cuda": "12.1", "python": "3.11"}


@dataclass
class _Family:
    path: Path
    values: dict[str, Any] = field(default_factory=dict)
    places: dict[str, str] = field(default_factory=dict)
    axes: dict[str, list[str]] = field(default_factory=dict)
    excluded: list[dict[str, str]] = field(default_factory=list)
    ancestors: list[Path] = field(default_factory=list)

    def lacks(self) -> list[str]:
        given = {*self.values, *self.axes}
        if all("+" in torch for torch in self.axes.get("torch", [self.values.get("torch", "")])):
            given.add("cuda")
        return [key for key in _EXAMPLES if key not in given]


def load_profiles(*paths: str | Path) -> list[Profile]:
    """Every image that these files and folders describe."""
    profiles, errors = load_each(paths)
    if errors:
        raise errors[0]
    return profiles


def load_each(paths: Iterable[str | Path]) -> tuple[list[Profile], list[InputError]]:
    """Like load_profiles, but one unreadable file does not hide the others."""
    named = [absolute(path) for path in paths]
    errors: list[InputError] = []
    families = []
    for path in dict.fromkeys(file for place in named for file in _files_at(place)):
        try:
            families.append(_read(path, (), ""))
        except InputError as error:
            errors.append(error)
    parents = {ancestor for family in families for ancestor in family.ancestors}.difference(named)
    profiles: dict[Path, Profile] = {}
    for family in families:
        if family.path in parents and family.lacks():
            continue
        try:
            for profile in _expand(family):
                if other := profiles.get(profile.lock_path):
                    message = f"{display_path(other.path)} also makes an image named `{profile.name}`"
                    raise InputError(message, "give each a `name` of its own", profile.place("name"))
                profiles[profile.lock_path] = profile
        except InputError as error:
            errors.append(error)
    return list(profiles.values()), errors


def load_one(path: str | Path, name: str | None = None) -> Profile:
    profiles = load_profiles(path)
    chosen = [profile for profile in profiles if name in (None, profile.name)]
    if len(chosen) != 1:
        names = ", ".join(profile.name for profile in profiles[:20])
        problem = f"has no image named {name}" if name else f"describes {len(profiles)} images"
        raise InputError(f"{path} {problem}", f"choose one with --name: {names}")
    return chosen[0]


def looks_like_profile(target: str) -> bool:
    return target.lower().endswith((".yaml", ".yml")) or (Path(target).is_dir() and bool(_profiles_in(Path(target))))


def _profiles_in(folder: Path) -> list[Path]:
    files = (path for path in sorted(folder.iterdir()) if path.suffix.lower() in (".yaml", ".yml"))
    return [path for path in files if path.name != SETTINGS_FILE and not path.name.startswith((".", "_"))]


def _files_at(path: Path) -> list[Path]:
    files = _profiles_in(path) if path.is_dir() else [path]
    if not files:
        raise InputError(f"there is no profile in {display_path(path)}", "write one with `envbuild init -o NAME.yaml`")
    return files


def _read(path: Path, children: tuple[Path, ...], named_at: str) -> _Family:
    if real_path(path) in map(real_path, children) or len(children) > limits.ANCESTORS:
        chain = " -> ".join(file.name for file in (*children, path))
        raise InputError(f"`extends` makes a cycle, or too long a chain: {chain}", "remove one `extends`", named_at)
    fields = read_yaml(path, named_at).fields([*KEYS, "extends", "matrix", "exclude"], ALIASES)
    nodes = {key: node for key, node in fields.items() if not node.empty}
    family = _Family(path)
    if parent := nodes.pop("extends", None):
        family = _read(parent.path(), (*children, path), parent.place)
        family.ancestors.append(family.path)
        family.path = path
        family.values.pop("name", None)
    matrix, exclude = nodes.pop("matrix", None), nodes.pop("exclude", None)
    for key, node in nodes.items():
        family.values[key] = _merged(family.values.get(key), KEYS[key].read(node))
        family.places[key] = node.place
        family.axes.pop(key, None)
    if matrix:
        _read_matrix(matrix, family)
    if exclude:
        _read_exclusions(exclude, family)
    return family


def _merged(inherited: Any, own: Any) -> Any:
    if isinstance(inherited, dict):
        return inherited | own
    if isinstance(inherited, tuple):
        replaced = {item.name for item in own if isinstance(item, Requirement) and item.name}
        return (*(item for item in inherited if not isinstance(item, Requirement) or item.name not in replaced), *own)
    return own


def _read_matrix(matrix: Node, family: _Family) -> None:
    fields = matrix.fields([*MATRIX_AXES, "exclude"], ALIASES)
    for key in MATRIX_AXES:
        if key in fields and not fields[key].empty:
            family.axes[key] = list(dict.fromkeys(map(KEYS[key].read, fields[key].split(","))))
            family.places[key] = fields[key].place
    count = math.prod(map(len, family.axes.values()))
    if count > limits.MATRIX_IMAGES:
        matrix.refuse(f"the matrix has {count:,} images", f"keep it to {limits.MATRIX_IMAGES:,}")
    if "exclude" in fields:
        _read_exclusions(fields["exclude"], family)


def _read_exclusions(node: Node, family: _Family) -> None:
    for entry in node.few_items():
        rule = {key: KEYS[key].read(value) for key, value in entry.fields(MATRIX_AXES, ALIASES).items()}
        for key, value in rule.items():
            if value not in family.axes.get(key, [family.values.get(key)]):
                entry.refuse(f"the matrix has no {key} {value} to exclude", "write the value as the matrix has it")
        family.excluded.append(rule)


def _expand(family: _Family) -> list[Profile]:
    if missing := family.lacks():
        fix = "add " + ", ".join(f"`{key}: {_EXAMPLES[key]}`" for key in missing) + " or the like (`envbuild list`)"
        raise InputError(f"the profile does not set {' or '.join(missing)}", fix, f"{display_path(family.path)}:1")
    axes = [axis for axis in MATRIX_AXES if axis in family.axes]
    profiles = []
    for choice in itertools.product(*(family.axes[axis] for axis in axes)):
        values = family.values | dict(zip(axes, choice, strict=True))
        if not any(rule.items() <= values.items() for rule in family.excluded):
            values["name"] = "-".join([values.get("name", family.path.stem), *map(_label, axes, choice)])
            if "image" in values:
                parts = [values.get("tag_suffix", ""), *_tag_labels(family, values)]
                values["tag_suffix"] = "-".join(filter(None, parts))
            profiles.append(_profile(family, values))
    if not profiles:
        raise InputError("`exclude` leaves no image", "exclude less", display_path(family.path))
    return profiles


def _tag_labels(family: _Family, values: dict[str, Any]) -> list[str]:
    """What sets this image apart from others of its matrix that would get the same readable tag."""
    labels = []
    for axis, choices in family.axes.items():
        value = values[axis]
        others = [other for other in choices if other != value]
        if axis in ("os", "flavor"):
            is_ambiguous = bool(others)
        elif axis == "torch":  # 2.4 may come to mean 2.4.1
            release, plus, variant = value.partition("+")
            is_ambiguous = any(other.startswith(f"{release}.") and other.endswith(plus + variant) for other in others)
        else:  # the tag has no patch release of CUDA or Python
            is_ambiguous = value != major_minor(value) and major_minor(value) in map(major_minor, others)
        if is_ambiguous:
            labels.append(_label(axis, value))
    return labels


def _label(axis: str, value: str) -> str:
    if axis == "cuda" and value == major_minor(value):
        return variant_of_cuda(value)
    return {"python": "py", "cuda": "cuda"}.get(axis, "") + value.replace("+", "-")


def _profile(family: _Family, values: dict[str, Any]) -> Profile:
    values["torch"], _, variant = values["torch"].partition("+")
    if variant and major_minor(values.setdefault("cuda", cuda_of_variant(variant))) != cuda_of_variant(variant):
        message = f"torch says +{variant}, but cuda says {values['cuda']} ({family.places['cuda']})"
        raise InputError(message, "keep one of the two", family.places["torch"])
    values |= values.pop("targets", {})
    for file in values.pop("requirements", ()):
        ignored = [f"{line.place}: {line.text()}" for line in file.ignored]
        for key in ("packages", "constraints", "find_links", "indexes"):
            values[key] = (*values.get(key, ()), *getattr(file, key))
        values["ignored_options"] = (*values.get("ignored_options", ()), *ignored)
    for key in ("packages", "apt", "find_links", "indexes", "checks"):
        values[key] = tuple(dict.fromkeys(values.get(key, ())))
    return Profile(path=family.path, places=family.places, **values)
