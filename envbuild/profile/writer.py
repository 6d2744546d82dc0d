"""A profile as one YAML file, which needs no parent and no requirements file, and has no credentials."""

import re
from dataclasses import replace
from typing import Any

import yaml

from envbuild.profile.keys import FIELD_KEYS
from envbuild.profile.model import Profile
from envbuild.profile.readers import NAME_PATTERN


class _Dumper(yaml.SafeDumper):
    """Indents a list below its key, as people write it."""

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, indentless=False)


def to_yaml(value: Any) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=10_000)


def dump_profile(profile: Profile, named: bool = True) -> str:
    """The profile as YAML, without the keys that have their default. If not `named`, it has no `name` key."""
    if not named or not re.fullmatch(NAME_PATTERN, profile.name):
        profile = replace(profile, name="")
    profile = _with_own_locations(profile)
    document: dict[str, Any] = {}
    for key in FIELD_KEYS:
        value = getattr(profile, key.attribute)
        if value == key.kind.default:
            continue
        written = key.kind.write(value, profile.folder)
        if written in ("", [], {}) and not key.kind.may_be_empty:
            continue
        section = document.setdefault(key.under, {}) if key.under else document
        section[key.name] = written
    return to_yaml(document)


def _with_own_locations(profile: Profile) -> Profile:
    """The profile with each index under one key only, and without the locations that `project` brings back."""
    projects = (*profile.project.indexes, *profile.project.find_links) if profile.project else ()
    return replace(
        profile,
        find_links=tuple(one for one in profile.find_links if one not in projects),
        indexes=tuple(one for one in profile.indexes if one not in (*projects, *profile.extra_indexes)),
        extra_indexes=tuple(one for one in profile.extra_indexes if one not in projects),
    )
