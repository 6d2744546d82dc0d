"""What a lock was made from, to tell when it is stale.

These are the profile's values as typed, so a newer catalog never makes a lock stale.
"""

from dataclasses import replace
from pathlib import Path

from envbuild.common.files import read_document, relative, sha256_of, sha256_of_text
from envbuild.common.urls import is_url
from envbuild.lock.model import Lock
from envbuild.profile.model import Profile
from envbuild.project.model import Project
from envbuild.project.requirements.model import portable

BASE_INPUTS = ("cuda", "base", "devel_base", "flavor", "os")
_METADATA_FILES = (
    "pyproject.toml",
    "setup.py",
    "setup.cfg",
    "requirements*.txt",
    "requirements/*.txt",
    "VERSION",
    "version.txt",
)


def lock_inputs(profile: Profile) -> dict[str, tuple[str, ...]]:
    """The profile's values that decide what a lock holds, by key. Empty ones are left out."""
    folder = profile.folder
    inputs: dict[str, tuple[str, ...]] = {}
    for key in ("torch", "python", *BASE_INPUTS):
        if value := getattr(profile, key):
            inputs[key] = (value,)
    if profile.parent:  # which gives the three versions, whether or not the profile repeats them
        inputs = {"from": (profile.parent,), "devel_base": inputs.get("devel_base", ())}
    if profile.platform:
        inputs["platform"] = (profile.platform,)
    local_paths = set()
    for key in ("packages", "constraints", "overrides", "extensions", "build_packages"):
        lines = set()
        for requirement in getattr(profile, key):
            # Older locks do not record --no-index or --require-hashes, and must not turn stale for that. Nothing in a
            # lock depends on -e.
            if not requirement.from_project:
                lines.add(replace(requirement, no_index=False, needs_hashes=False, editable=False).text(folder))
            if requirement.location and not is_url(requirement.location):
                local_paths.add(requirement.location)
        inputs[key] = tuple(sorted(lines))
    for key in ("find_links", "indexes"):
        inputs[key] = tuple(portable(location, folder) for location in getattr(profile, key))
    inputs["conda"] = tuple(sorted(profile.conda))
    if profile.apt_upgrade:
        inputs["apt_upgrade"] = ("true",)
    if profile.rdma is not None:
        inputs["rdma"] = (str(profile.rdma).lower(),)
    if profile.project:
        inputs["project"] = _project_inputs(profile.project, folder)
    inputs["local files"] = tuple(
        f"{portable(path, folder)} {_fingerprint(Path(path))}" for path in sorted(local_paths)
    )
    return {key: values for key, values in inputs.items() if values}


def _project_inputs(project: Project, folder: Path) -> tuple[str, ...]:
    """Its files count by their text, so that a checkout with other line endings has the same lock."""
    chosen = [*(f"extra {name}" for name in project.extras), *(f"group {name}" for name in project.groups)]
    files = [f"{relative(path, folder)} {sha256_of_text(read_document(path))[:16]}" for path in project.files]
    return (*files, *chosen)


def _fingerprint(path: Path) -> str:
    """A short hash of a file, or of the files that declare a folder's requirements. Editing code needs no relock."""
    if path.is_file():
        return sha256_of(path)[:16]
    files = [file for pattern in _METADATA_FILES for file in sorted(path.glob(pattern)) if file.is_file()]
    return sha256_of_text("".join(file.read_text("latin-1") for file in files))[:16]


def stale_keys(lock: Lock, profile: Profile) -> list[str]:
    """The keys whose values in the profile are not those that the lock was made from."""
    current = lock_inputs(profile)
    locked = dict(lock.inputs)
    # Locks with no `names_hash` list a requirements file's -i index where it stood, and not after the others.
    if not lock.names_hash and any(requirement.no_index for requirement in profile.packages):
        for inputs in (current, locked):
            inputs["indexes"] = tuple(sorted(inputs.get("indexes", ())))
    return [key for key in current | locked if current.get(key) != locked.get(key)]


def requested_names(profile: Profile, lock: Lock) -> list[str]:
    """The locked packages that the profile itself asks for, by name or by location."""
    entries = (*profile.packages, *profile.extensions)
    names = {entry.name for entry in entries}
    locations = {portable(entry.location, profile.folder) for entry in entries if entry.location}
    return [package.name for package in lock.packages if package.name in names or package.location in locations]
