"""Turns a definition into profiles: one for each combination of its matrix."""

from typing import Any

from envbuild.common.errors import InputError
from envbuild.common.files import display_path
from envbuild.common.versions import cuda_of_variant, major_minor
from envbuild.profile.definition import REQUIRED_KEYS, Definition
from envbuild.profile.keys import KEYS, SECTIONS
from envbuild.profile.matrix import label
from envbuild.profile.model import Profile


def expand(definition: Definition) -> list[Profile]:
    """The images that a definition describes. There is at least one."""
    file = display_path(definition.path)
    if missing := definition.missing_keys():
        examples = ", ".join(f"`{key}: {REQUIRED_KEYS[key]}`" for key in missing)
        fix = f"add {examples} or the like (`envbuild list`)"
        if torch := definition.values.get("torch"):
            fix = f"`envbuild init --torch {torch}` prints the lines to add, for a build that runs on today's GPUs"
        raise InputError(f"the profile does not set {' or '.join(missing)}", fix, f"{file}:1")
    profiles = [_profile(definition, combination) for combination in definition.matrix.combinations(definition.values)]
    if not profiles:
        raise InputError("`exclude` leaves no image", "remove an entry of `exclude`", file)
    return profiles


def _profile(definition: Definition, combination: dict[str, str]) -> Profile:
    values: dict[str, Any] = definition.values | combination
    labels = [label(axis, value) for axis, value in combination.items()]
    values["name"] = "-".join([values.get("name", definition.path.stem), *labels])
    family = values["name"].rpartition("-")[0] if "platform" in combination else ""  # its label is the last
    if "image" in values:
        parts = [values.get("tag_suffix", ""), *definition.matrix.tag_labels(combination)]
        values["tag_suffix"] = "-".join(part for part in parts if part)
    if "from" in values:
        _take_parent(values, definition.places)
    _split_torch_variant(values, definition.places)
    ignored_options = tuple(
        f"{line.place}: {line.text()}" for file in values.get("requirements", ()) for line in file.ignored
    )
    _merge_requirements_files(values)
    _merge_extra_indexes(values)
    profile = Profile(
        definition.path, places=definition.places, family=family, ignored_options=ignored_options, **_fields(values)
    )
    return profile.with_project(profile.project) if profile.project else profile


def _fields(values: dict[str, Any]) -> dict[str, Any]:
    """The keys' values, by the names of the Profile's fields."""
    fields: dict[str, Any] = {}
    for name, value in values.items():
        key = KEYS[name]
        if name in SECTIONS:
            fields |= value
        else:
            fields[key.attribute] = tuple(dict.fromkeys(value)) if key.without_repeats else value
    return fields


def _take_parent(values: dict[str, Any], places: dict[str, str]) -> None:
    for key in ("base", "flavor", "os"):
        if key in values:
            message = f"`{key}` chooses a base, but the image is built on `from` ({places['from']})"
            raise InputError(message, "keep one of the two", places[key])
    for key in REQUIRED_KEYS:
        values.setdefault(key, "")


def _split_torch_variant(values: dict[str, Any], places: dict[str, str]) -> None:
    """Turn `torch: 2.4.1+cu121` into `torch: 2.4.1` and `cuda: 12.1`."""
    values["torch"], _, variant = values["torch"].partition("+")
    if not variant:
        return
    implied = cuda_of_variant(variant)
    values["cuda"] = values.get("cuda") or implied
    if major_minor(values["cuda"]) != implied:
        message = f"torch says +{variant}, but cuda says {values['cuda']} ({places['cuda']})"
        raise InputError(message, "keep one of the two", places["torch"])


def _merge_extra_indexes(values: dict[str, Any]) -> None:
    """An index that is under `indexes` too keeps its place in that order."""
    in_order = values.get("indexes", ())
    extra = [location for location in values.get("extra_indexes", ()) if location not in in_order]
    values["extra_indexes"] = tuple(extra)
    values["indexes"] = (*in_order, *extra)


def _merge_requirements_files(values: dict[str, Any]) -> None:
    """Replace the `requirements` key by what its files hold."""
    for file in values.pop("requirements", ()):
        additions = {
            "packages": file.packages,
            "constraints": file.constraints,
            "find_links": file.find_links,
            "extra_indexes": file.indexes,
            "pip_options": file.pip_options,
        }
        for key, added in additions.items():
            values[key] = (*values.get(key, ()), *added)
