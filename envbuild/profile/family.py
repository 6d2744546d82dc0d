"""From files and folders to profiles. Each file is read as a definition, which expands to a family of images."""

from collections.abc import Iterable
from pathlib import Path

from envbuild.common.errors import InputError
from envbuild.common.files import absolute, display_path
from envbuild.common.platform import Platform
from envbuild.profile.definition import read_definition
from envbuild.profile.expansion import expand
from envbuild.profile.model import Profile
from envbuild.settings import SETTINGS_FILE

_SUFFIXES = (".yaml", ".yml")


def load_profiles(*paths: str | Path) -> list[Profile]:
    """Every image that these files and folders describe."""
    profiles, errors = load_each(paths)
    if errors:
        raise errors[0]
    return profiles


def load_each(paths: Iterable[str | Path]) -> tuple[list[Profile], list[InputError]]:
    """Like load_profiles, but one unreadable file does not hide the others."""
    named = [absolute(path) for path in paths]
    errors: list[InputError] = []
    definitions = []
    for path in dict.fromkeys(file for given in named for file in _files_at(given)):
        try:
            definitions.append(read_definition(path))
        except InputError as error:
            errors.append(error)
    parents = {ancestor for definition in definitions for ancestor in definition.ancestors}.difference(named)
    profiles: dict[Path, Profile] = {}
    for definition in definitions:
        if definition.path in parents and definition.missing_keys():
            continue  # it only holds what its children share
        try:
            for profile in expand(definition):
                if other := profiles.get(profile.lock_path):
                    message = f"{display_path(other.path)} also makes an image named `{profile.name}`"
                    raise InputError(message, "give each profile a `name` of its own", profile.place("name"))
                profiles[profile.lock_path] = profile
        except InputError as error:
            errors.append(error)
    return list(profiles.values()), errors


def load_one(path: str | Path, name: str | None = None, platform: Platform | None = None) -> Profile:
    """The only image that a file or folder describes, or the one of this name.

    `platform` chooses among images that differ in nothing else. Their `family` then counts as a name.
    """
    profiles = load_profiles(path)
    chosen = [profile for profile in profiles if name in (None, profile.name, profile.family)]
    if platform and len(chosen) > 1:
        chosen = [profile for profile in chosen if not profile.family or profile.platform == str(platform)]
    if len(chosen) != 1:
        names = ", ".join(profile.name for profile in profiles[:20])
        problem = f"has no image named {name}" if name else f"describes {len(profiles)} images"
        raise InputError(f"{path} {problem}", f"choose one with --name: {names}")
    return chosen[0]


def looks_like_profile(target: str) -> bool:
    """Whether a command's argument names a YAML file, or a folder that holds profiles."""
    if target.lower().endswith(_SUFFIXES):
        return True
    return Path(target).is_dir() and bool(_profiles_in(Path(target)))


def _profiles_in(folder: Path) -> list[Path]:
    files = (path for path in sorted(folder.iterdir()) if path.suffix.lower() in _SUFFIXES)
    return [path for path in files if path.name != SETTINGS_FILE and not path.name.startswith((".", "_"))]


def _files_at(path: Path) -> list[Path]:
    files = _profiles_in(path) if path.is_dir() else [path]
    if not files:
        raise InputError(f"there is no profile in {display_path(path)}", "write one with `envbuild init -o NAME.yaml`")
    return files
