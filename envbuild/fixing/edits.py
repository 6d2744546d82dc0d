"""What edits do to a profile, how they go together, and which of them only the user may make."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from packaging.version import Version

from envbuild.common.yamltext import Node
from envbuild.probe.fixes import ADD, REPLACE, SET, Edit, Fix
from envbuild.profile.keys import KEYS
from envbuild.profile.model import Profile
from envbuild.project.requirements.model import Requirement
from envbuild.resolve.advice.entries import entries_about
from envbuild.sources.git import url_and_ref

_VERSIONS = ("torch", "cuda", "python")


def read_entries(key: str, text: str, profile: Profile) -> Any:
    """The value that this text has under a key of the profile."""
    return KEYS[key].read(Node([Node(text, profile.path, 0)], profile.path, 0))


def edited(profile: Profile, edits: Iterable[Edit]) -> Profile:
    """The profile with the edits made, wherever its entries come from."""
    for edit in edits:
        name, _, variable = edit.key.partition(".")
        key = KEYS[name]
        value = getattr(profile, key.attribute)
        if variable:
            value = {**value, variable: edit.value}
        elif edit.action == SET:
            value = key.read(Node(edit.value, profile.path, 0))
        elif edit.action == ADD or edit.old:
            kept = [entry for entry in value if not edit.old or entry.text(profile.folder) != edit.old]
            value = (*kept, *(entry for entry in read_entries(name, edit.value, profile) if entry not in kept))
        else:
            value = key.kind.default
        profile = replace(profile, **{key.attribute: value})
    return profile


def merged(edits: Iterable[Edit]) -> tuple[Edit, ...]:
    """The edits with none twice. One that rewrites an earlier one takes its place, and so does a tighter limit."""
    result: list[Edit] = []
    for edit in edits:
        earlier = next((one for one in result if edit.old and (one.key, one.value) == (edit.key, edit.old)), None)
        if earlier and edit.action == REPLACE:
            result[result.index(earlier)] = replace(earlier, value=edit.value)
        elif not any(covers(one, edit) for one in result):
            result = [*(one for one in result if not covers(edit, one)), edit]
    return tuple(result)


def covers(one: Edit, other: Edit) -> bool:
    """Whether the first edit leaves nothing for the other to do."""
    if one == other:
        return True
    name, _, bound = one.value.partition("<")
    other_name, _, other_bound = other.value.partition("<")
    are_alike = (one.action, one.key, one.old, name) == (other.action, other.key, other.old, other_name)
    are_bounds = all(text.replace(".", "").isdigit() for text in (bound, other_bound))
    return are_alike and are_bounds and Version(bound) <= Version(other_bound)


def contradict(edits: Iterable[Edit]) -> bool:
    """Whether two of these merged edits want different things in one place."""
    places = [(edit.key, edit.old) for edit in edits if edit.action != ADD]
    return len(set(places)) < len(places)


def moves_the_build(fix: Fix) -> bool:
    return any(edit.key in _VERSIONS for edit in fix.edits)


def users_choice(fix: Fix, profile: Profile) -> str:
    """The version or value that the user chose and that the fix would change, as they wrote it. "" if there is none."""
    for edit in fix.edits:
        key, _, variable = edit.key.partition(".")
        if variable:
            only_extends_a_path = edit.value.startswith(f"{profile.env.get(variable)}:")
            if variable in profile.env and not only_extends_a_path:
                return f"{variable}: {profile.env[variable]}"
        elif edit.action == ADD or edit.old:
            if pinned := _pinned_entry(edit, fix, profile):
                return pinned.text(profile.folder)
        elif key in _VERSIONS or key in profile.places:
            return f"{key}: {getattr(profile, KEYS[key].attribute)}"
    return ""


def _pinned_entry(edit: Edit, fix: Fix, profile: Profile) -> Requirement | None:
    if edit.old:
        touched = [entry for entry in getattr(profile, edit.key) if entry.text(profile.folder) == edit.old]
    elif edit.key == "overrides":
        (override,) = read_entries(edit.key, edit.value, profile)
        touched = [entry for _, entry in entries_about(override.name, profile)]
        if override.location:  # an entry that has no name is known by its URL
            repository = url_and_ref(override.location)[0]
            touched += [entry for entry in profile.packages if url_and_ref(entry.location)[0] == repository]
    else:
        return None
    # A pin may go to a twin of the package, or to another key.
    lists = [one for one in fix.edits if one.key in ("packages", "extensions")]
    kept = {_pin_of(entry) for one in lists for entry in read_entries(one.key, one.value, profile)}
    return next((entry for entry in touched if _pin_of(entry) and _pin_of(entry) not in kept), None)


def _pin_of(entry: Requirement) -> str:
    if entry.location.startswith("git+"):
        return url_and_ref(entry.location)[1]
    return entry.location or entry.specifier
