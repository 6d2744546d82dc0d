"""All the keys of a profile: those that model.py declares, and the few that are no field of a Profile."""

from dataclasses import fields, replace
from typing import Any

from envbuild.common.yamltext import Node
from envbuild.profile.declaration import InLock, Key, Merge, ValueKind
from envbuild.profile.kinds import LIST_SCHEMA, TEXT_SCHEMA, object_schema
from envbuild.profile.model import Profile
from envbuild.profile.readers import (
    read_requirements_files,
)

ALIASES = {"flavour": "flavor", "pytorch": "torch"}
MATRIX_AXES = ("torch", "cuda", "python", "os", "flavor", "platform")

# In the order of the fields.
FIELD_KEYS = [
    replace(field.metadata["key"], attribute=field.name, name=field.metadata["key"].name or field.name)
    for field in fields(Profile)
    if "key" in field.metadata
]


def _section(name: str, meaning: str, aliases: dict[str, str]) -> Key:
    """A key that others stand under. Its value has theirs, by the names of their fields."""
    inner = {key.name: key for key in FIELD_KEYS if key.under == name}

    def read(node: Node) -> dict[str, Any]:
        given = node.fields(inner, aliases)
        return {inner[one].attribute: inner[one].read(item) for one, item in given.items() if not item.empty}

    return Key(ValueKind(read, object_schema(schema_properties(inner)), {}, Merge.MERGE), meaning, name=name)


def schema_properties(keys: dict[str, Key]) -> dict[str, Any]:
    return {name: {"description": key.description, **key.kind.schema} for name, key in keys.items()}


SECTIONS = {"targets": _section("targets", "Where the image must run: `gpus` and `driver`.", {"gpu": "gpus"})}

# A Profile has what the files hold under its other keys.
_REQUIREMENTS = Key(
    ValueKind(read_requirements_files, LIST_SCHEMA, (), Merge.ADD),
    "pip's requirements files.",
    name="requirements",
    in_lock=InLock.UNDER_OTHER_KEYS,
    see="reference/packages.md#requirements-files",
)

# Every key that says what an image holds, by the name that it has at the top of a file.
KEYS = {key.name: key for key in (*FIELD_KEYS, _REQUIREMENTS, *SECTIONS.values()) if not key.under}

_EXCLUDE_SCHEMA = {"type": "array", "items": object_schema(dict.fromkeys(MATRIX_AXES, TEXT_SCHEMA))}
# The keys that make a family of profiles, as the JSON Schema has them. definition.py reads them.
FAMILY_KEYS: dict[str, dict[str, Any]] = {
    "extends": {"description": "A parent profile, which this one is laid over.", **TEXT_SCHEMA},
    "matrix": {
        "description": "Lists of values that expand into one image for each combination. It may vary "
        + ", ".join(f"`{axis}`" for axis in MATRIX_AXES)
        + ", and may hold `exclude`.",
        **object_schema({**dict.fromkeys(MATRIX_AXES, LIST_SCHEMA), "exclude": _EXCLUDE_SCHEMA}),
    },
    "exclude": {"description": "Combinations to leave out of the matrix.", **_EXCLUDE_SCHEMA},
}
