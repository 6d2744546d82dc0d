"""`export pylock`: a lock's Python packages in the standard's format (PEP 751)."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit, urlunsplit

import tomli_w
from packaging.pylock import Pylock, is_valid_pylock_path

from envbuild.common.errors import InputError
from envbuild.common.files import absolute, display_path, relative
from envbuild.common.masking import mask
from envbuild.common.versions import major_minor
from envbuild.lock.model import Lock, Package, SourceKind
from envbuild.profile.model import Profile
from envbuild.resolve.freshness import current_lock
from envbuild.resolve.wheels.index_packages import PARALLEL_REQUESTS
from envbuild.session.context import Context
from envbuild.sources.indexes import Sources
from envbuild.store.downloads import local_path

_HEADING = "# Written by `envbuild export pylock`."


def export_pylock(context: Context, profile: Profile, output: Path | None) -> str:
    """The file's text. It has this site's address for each file, and paths that are relative to where it is saved."""
    lock = current_lock(profile)
    entries = _Entries(profile, lock, context.sources(profile), absolute(output).parent if output else Path.cwd())
    with ThreadPoolExecutor(PARALLEL_REQUESTS) as pool:
        packages = list(pool.map(entries.of, lock.packages))
    document = {
        "lock-version": "1.0",
        "created-by": "envbuild",
        "requires-python": f"=={major_minor(lock.python)}.*",
        "environments": [f'sys_platform == "linux" and platform_machine == "{lock.target.machine}"'],
        "packages": packages,
    }
    lines = [_HEADING, f"# It needs glibc {lock.base.glibc} or newer."]
    if extensions := [build.package.name for build in lock.builds if build.extension]:
        lines.append(f"# These are compiled against torch, with nvcc and --no-build-isolation: {', '.join(extensions)}")
    if profile.conda or profile.apt:
        context.progress.warn("a pylock.toml has no place for `conda` and `apt`, so those packages are left out")
    return "\n".join([*lines, tomli_w.dumps(Pylock.from_dict(document).to_dict())])


def require_usable_name(output: Path, profile: Profile) -> None:
    if profile.project and output == profile.project.lock_file:
        message = f"{display_path(output)} is the project's own lock, which the image's pins come from"
        raise InputError(message, f"write pylock.{profile.name.replace('.', '-')}.toml")
    if not is_valid_pylock_path(output) and not str(output).startswith("/dev/"):
        raise InputError(f"no installer takes {output.name} for a lock", "call it pylock.toml or pylock.NAME.toml")


class _Entries:
    """`folder` is where the file is saved."""

    def __init__(self, profile: Profile, lock: Lock, sources: Sources, folder: Path) -> None:
        self.profile = profile
        self.lock = lock
        self.sources = sources
        self.folder = folder

    def of(self, package: Package) -> dict[str, Any]:
        subdirectories = [build.subdirectory for build in self.lock.builds if build.package == package]
        inside = {"subdirectory": subdirectories[0]} if any(subdirectories) else {}
        if package.source == SourceKind.GIT:
            vcs = {"type": "git", "url": _repository(package.location), "commit-id": package.commit}
            return {"name": package.name, "vcs": vcs | inside}
        if package.source == SourceKind.PATH and package in self.lock.inherited:
            assert self.lock.parent
            message = f"{package.name} came from a path on the host that built {self.lock.parent.name}"
            raise InputError(message, "export from that image's own profile")
        if not package.sha256:
            path = absolute(package.location, self.profile.folder)
            directory = {"path": relative(path, self.folder), "editable": self.profile.is_editable(path)}
            return {"name": package.name, "directory": directory}
        entry = {"name": package.name, "version": package.version}
        file = {**self._address(package), "size": package.size, "hashes": {"sha256": package.sha256}}
        if package.filename.endswith(".whl"):
            return {**entry, "wheels": [{"name": package.filename, **file}]}
        if package.source in (SourceKind.URL, SourceKind.PATH) or not package.filename.endswith((".tar.gz", ".zip")):
            return {**entry, "archive": file | inside}
        return {**entry, "sdist": {"name": package.filename, **file}}

    def _address(self, package: Package) -> dict[str, str]:
        url = self.sources.url_of(package)
        path = local_path(url)
        return {"path": relative(path, self.folder)} if path else {"url": mask(url)}


def _repository(location: str) -> str:
    """A git URL as pip writes it, as git itself takes it."""
    parts = urlsplit(location.removeprefix("git+"))
    return urlunsplit((parts.scheme, parts.netloc, parts.path.partition("@")[0], "", ""))
