"""The edits that give a package another release, name or commit, given what a profile already says of it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from envbuild.common.files import display_path
from envbuild.plan.model import Plan
from envbuild.plan.pins import conflicting_pins
from envbuild.probe.fixes import ADD, REMOVE, REPLACE, SET, Edit
from envbuild.profile.model import Profile
from envbuild.project.requirements.model import Requirement, admits
from envbuild.resolve.wheels.selection import WheelPlatform

_KEYS = ("packages", "extensions", "constraints", "overrides")
Edits = tuple[Edit, ...]


def as_it_applies(profile: Profile, platform: WheelPlatform) -> Profile:
    """The profile without the entries whose markers rule this image out."""
    applying: dict[str, Any] = {
        key: tuple(entry for entry in getattr(profile, key) if platform.satisfies(entry.marker)) for key in _KEYS
    }
    return replace(profile, **applying)


def entries_about(name: str, profile: Profile) -> Iterator[tuple[str, Requirement]]:
    """Each entry for this package, with its key."""
    return ((key, entry) for key in _KEYS for entry in getattr(profile, key) if entry.name == name)


def is_in_own_file(entry: Requirement, profile: Profile) -> bool:
    """Whether the profile's own file lists it, and not a parent, a requirements file or a project."""
    return not entry.from_project and entry.place.rpartition(":")[0] == display_path(profile.path)


def limit(name: str, specifier: str, versions: Sequence[str], profile: Profile) -> Edits:
    """A new constraint, unless entries stand in its way: those are rewritten. `versions` are the package's releases."""
    allowed = [version for version in versions if admits(specifier, version)]
    rewritten = tuple(
        _rewrite(key, entry, replace(entry, specifier=specifier, hashes=()), profile)
        for key, entry in entries_about(name, profile)
        if allowed and not any(map(entry.admits, allowed))
    )
    return rewritten or (Edit(ADD, "constraints", name + specifier),)


def swap(name: str, twin: str, versions: Sequence[str], profile: Profile, *, is_needed: bool) -> Edits:
    """Take `twin`, whose releases are `versions`, in place of a package. Other packages may say it `is_needed`."""
    entries = [entry for entry in profile.packages if entry.name == name]
    old = next((entry for entry in entries if entry.specifier), entries[0] if entries else Requirement(name))
    new = replace(old, name=twin, specifier=old.specifier if any(map(old.admits, versions)) else "", hashes=())
    if len(entries) == 1 and is_in_own_file(old, profile) and not is_needed:
        return (_rewrite("packages", old, new, profile),)
    # An override whose marker never holds takes a package out, whoever asks for it.
    return Edit(ADD, "packages", new.text(profile.folder)), Edit(ADD, "overrides", f'{name} ; sys_platform == "never"')


def relocate(name: str, old: str, new: str, profile: Profile) -> Edits:
    """Take the package from the location `new`, and not from `old`."""
    for key in _KEYS:
        for entry in getattr(profile, key):
            if entry.location == old and is_in_own_file(entry, profile):
                return (_rewrite(key, entry, replace(entry, location=new), profile),)
    return (Edit(ADD, "overrides", f"{name} @ {new}"),)


def move(profile: Profile, better: Plan) -> Edits:
    """Turn the profile into that of the better plan."""
    values = {key: getattr(better.profile, key) for key in ("torch", "cuda", "python", "flavor")}
    edits = [Edit(SET, key, value) for key, value in values.items() if value != getattr(profile, key)]
    if better.profile.os != profile.os:
        edits.append(Edit(REMOVE, "os"))
    for conflict in conflicting_pins(profile, better.build):
        key = next(key for key in _KEYS if conflict.requirement in getattr(profile, key))
        edits.append(Edit(REPLACE, key, conflict.replacement, conflict.requirement.text(profile.folder)))
    return tuple(edits)


def _rewrite(key: str, old: Requirement, new: Requirement, profile: Profile) -> Edit:
    return Edit(REPLACE, key, new.text(profile.folder), old.text(profile.folder))
