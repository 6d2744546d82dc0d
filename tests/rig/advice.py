"""Edits a profile as a user would who does what a printed fix says."""

import re

import yaml


def follow(fix, profile):
    """The profile, a dict, with the first of the fix's alternatives applied."""
    first = re.split(r"; or |\. To accept it", re.split(r"[Ff]ix: ", fix)[1])[0]
    edited = dict(profile)
    for new, old in re.findall(r"write `([^`]+)` for `([^`]+)`", first):
        assert old in edited["packages"]
        edited["packages"] = [new if entry == old else entry for entry in edited["packages"]]
    for line in re.findall(r"`(\w+: [^`]+)`", first):
        ((key, value),) = yaml.load(line, yaml.BaseLoader).items()
        edited[key] = [*edited.get(key, []), *value] if isinstance(value, list) else value
    assert edited != profile, f"nothing to follow in: {fix}"
    return edited
