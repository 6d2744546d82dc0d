"""The JSON Schema of a profile, for editors."""

import json
from typing import Any

from envbuild.profile.keys import KEYS, MATRIX_AXES

_TEXT = {"type": ["string", "number", "null"]}
_LIST = {"anyOf": [_TEXT, {"type": "array", "items": _TEXT}]}


def _object(properties: dict[str, Any]) -> dict[str, Any]:
    return {"type": ["object", "null"], "properties": properties, "additionalProperties": False}


def profile_schema() -> str:
    shapes: dict[str, dict[str, Any]] = {
        "text": _TEXT,
        "list": _LIST,
        "boolean": {"type": ["boolean", "null"]},
        "map": {"type": ["object", "array", "string", "null"]},
        "project": {"anyOf": [_TEXT, _object({"path": _TEXT, "extras": _LIST, "groups": _LIST})]},
        "targets": _object({"gpus": _LIST, "driver": _TEXT}),
    }
    exclude = {"type": "array", "items": _object(dict.fromkeys(MATRIX_AXES, _TEXT))}
    properties = {name: {"description": key.description, **shapes[key.shape]} for name, key in KEYS.items()}
    properties["extends"] = {"description": "A parent profile.", **_TEXT}
    properties["matrix"] = {
        "description": "Lists of values that expand into several images.",
        **_object({**dict.fromkeys(MATRIX_AXES, _LIST), "exclude": exclude}),
    }
    properties["exclude"] = {"description": "Combinations to leave out of the matrix.", **exclude}
    schema = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "envbuild profile", **_object(properties)}
    return json.dumps(schema, indent=2) + "\n"
