"""What a lock was made from, to tell when it is stale.

These are the profile's values as typed, so a newer catalog never makes a lock stale.
"""

from dataclasses import replace
from pathlib import Path

from envbuild.common.files import sha256_of, sha256_of_text
from envbuild.common.urls import is_url
from envbuild.lock.model import Lock
from envbuild.profile.model import Profile, portable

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
    folder = profile.folder
    given = (key for key in ("torch", "python", *BASE_INPUTS) if getattr(profile, key))
    inputs: dict[str, tuple[str, ...]] = {key: (getattr(profile, key),) for key in given}
    local = set()
    for key in ("packages", "constraints", "extensions", "build_packages"):
        requirements = getattr(profile, key)
        inputs[key] = tuple(sorted({replace(r, no_index=False).text(folder) for r in requirements}))
        local |= {r.location for r in requirements if r.location and not is_url(r.location)}
    for key in ("find_links", "indexes"):
        inputs[key] = tuple(portable(location, folder) for location in getattr(profile, key))
    inputs["local files"] = tuple(f"{portable(path, folder)} {_fingerprint(Path(path))}" for path in sorted(local))
    return {key: values for key, values in inputs.items() if values}


def _fingerprint(path: Path) -> str:
    """Of a folder, only the files that declare its requirements: editing code must not need a relock."""
    if path.is_file():
        return sha256_of(path)[:16]
    files = [file for pattern in _METADATA_FILES for file in sorted(path.glob(pattern)) if file.is_file()]
    return sha256_of_text("".join(file.read_text("latin-1") for file in files))[:16]


def stale_keys(lock: Lock, profile: Profile) -> list[str]:
    now, then = lock_inputs(profile), dict(lock.inputs)
    # Locks with no `names_hash` list a requirements file's -i index where it stood, and not after the others.
    if not lock.names_hash and any(requirement.no_index for requirement in profile.packages):
        for inputs in (now, then):
            inputs["indexes"] = tuple(sorted(inputs.get("indexes", ())))
    return [key for key in {**now, **then} if now.get(key) != then.get(key)]
