"""The JSON Schema of a profile, for editors."""

import json

from envbuild.profile.keys import FAMILY_KEYS, KEYS, schema_properties
from envbuild.profile.kinds import object_schema


def profile_schema() -> str:
    profile = object_schema(schema_properties(KEYS) | FAMILY_KEYS)
    schema = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "envbuild profile", **profile}
    return json.dumps(schema, indent=2) + "\n"
