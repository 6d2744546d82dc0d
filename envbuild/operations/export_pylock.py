"""`export pylock`: a lock's Python packages in the standard's format (PEP 751)."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import tomli_w
from packaging import pylock
from packaging.markers import Marker
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from envbuild.common.errors import InputError
from envbuild.common.files import absolute, display_path, relative
from envbuild.common.masking import mask
from envbuild.common.versions import major_minor
from envbuild.lock.model import Lock, Package, SourceKind
from envbuild.profile.model import Profile
from envbuild.resolve.freshness import current_lock
from envbuild.session.context import Context
from envbuild.sources.git import url_and_ref
from envbuild.sources.indexes import Sources, ask_each
from envbuild.store.downloads import local_path

_HEADING = "# Written by `envbuild export pylock`."


def export_pylock(context: Context, profile: Profile, output: Path | None) -> str:
    """The file's text. It has this site's address for each file, and paths that are relative to where it is saved."""
    lock = current_lock(profile)
    entries = _Entries(profile, lock, context.sources(profile), absolute(output).parent if output else Path.cwd())
    document = pylock.Pylock(
        lock_version=Version("1.0"),
        created_by="envbuild",
        requires_python=SpecifierSet(f"=={major_minor(lock.python)}.*"),
        environments=[Marker(f'sys_platform == "linux" and platform_machine == "{lock.target.machine}"')],
        packages=ask_each(entries.of, lock.packages),
    )
    document.validate()
    lines = [_HEADING, f"# It needs glibc {lock.base.glibc} or newer."]
    if extensions := lock.extensions:
        lines.append(f"# These are compiled against torch, with nvcc and --no-build-isolation: {', '.join(extensions)}")
    if profile.conda or profile.apt:
        context.progress.warn(
            "a pylock.toml has no place for `conda` and `apt`, so those packages are left out",
            "install them beside it by other means",
        )
    return "\n".join([*lines, tomli_w.dumps(document.to_dict())])


def require_usable_name(output: Path, profile: Profile) -> None:
    if profile.project and output == profile.project.lock_file:
        message = f"{display_path(output)} is the project's own lock, which the image's pins come from"
        raise InputError(message, f"write pylock.{profile.name.replace('.', '-')}.toml")
    if not pylock.is_valid_pylock_path(output) and not str(output).startswith("/dev/"):
        raise InputError(f"no installer takes {output.name} for a lock", "call it pylock.toml or pylock.NAME.toml")


class _Entries:
    """`folder` is where the file is saved."""

    def __init__(self, profile: Profile, lock: Lock, sources: Sources, folder: Path) -> None:
        self.profile = profile
        self.lock = lock
        self.sources = sources
        self.folder = folder

    def of(self, package: Package) -> pylock.Package:
        name = canonicalize_name(package.name)
        subdirectory = next((build.subdirectory for build in self.lock.builds if build.package == package), "") or None
        if package.source == SourceKind.GIT:
            url, _ = url_and_ref(package.location)
            vcs = pylock.PackageVcs(type="git", url=url, commit_id=package.commit, subdirectory=subdirectory)
            return pylock.Package(name=name, vcs=vcs)
        if package.source == SourceKind.PATH and package in self.lock.inherited:
            assert self.lock.parent
            message = f"{package.name} came from a path on the host that built {self.lock.parent.name}"
            raise InputError(message, "export from that image's own profile")
        if not package.sha256:
            path = absolute(package.location, self.profile.folder)
            folder = pylock.PackageDirectory(path=relative(path, self.folder), editable=self.profile.is_editable(path))
            return pylock.Package(name=name, directory=folder)
        release = pylock.Package(name=name, version=Version(package.version))
        file = self._file(package)
        if package.filename.endswith(".whl"):
            return replace(release, wheels=[pylock.PackageWheel(name=package.filename, **file)])
        if package.source in (SourceKind.URL, SourceKind.PATH) or not package.filename.endswith((".tar.gz", ".zip")):
            return replace(release, archive=pylock.PackageArchive(subdirectory=subdirectory, **file))
        return replace(release, sdist=pylock.PackageSdist(name=package.filename, **file))

    def _file(self, package: Package) -> dict[str, Any]:
        """The fields that a wheel, a source release and an archive have alike."""
        url = self.sources.url_of(package)
        path = local_path(url)
        address = {"path": relative(path, self.folder)} if path else {"url": mask(url)}
        return {**address, "size": package.size, "hashes": {"sha256": package.sha256}}
