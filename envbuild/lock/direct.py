"""Packages that envbuild reads itself: URLs, git repositories, local paths, and whatever is built from source."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from envbuild.archives import unpack
from envbuild.errors import InputError
from envbuild.lock import git
from envbuild.lock.metadata import Metadata, wheel_metadata
from envbuild.lock.model import Package, SourceBuild
from envbuild.lock.project import Project
from envbuild.lock.selection import Platform, by_version, pin
from envbuild.lock.sources import Link, Source, Sources
from envbuild.plan.contents import admits
from envbuild.plan.model import Plan
from envbuild.profile.model import Requirement, portable
from envbuild.urls import is_url, redact
from envbuild.workspace import scratch_folder


@dataclass(frozen=True)
class Found:
    """`build` is None for a wheel. Its `build_requires` are still to be resolved, from `tools`."""

    package: Package
    build: SourceBuild | None = None
    tools: tuple[str, ...] = ()


class DirectReader:
    def __init__(self, plan: Plan, platform: Platform, sources: Sources) -> None:
        self.plan, self.platform, self.sources = plan, platform, sources

    def read(self, requirement: Requirement, extension: bool, kept: Package | None) -> Found:
        """`kept` is the package as it was locked before, if it is to stay there."""
        location = portable(requirement.location, self.sources.folder) if requirement.location else ""
        if not location:
            found = self._released_source(requirement, kept)
        elif location.startswith("git+"):
            found = self._repository(requirement, location, extension, kept)
        elif not is_url(location) and Path(requirement.location).is_dir():
            blank = Package("unnamed", "0", "source.tar", 0, "", "path", location)
            found = self._project(blank, Path(requirement.location), requirement, extension, released=False)
        else:
            found = self._file(requirement, location, extension, kept)
        if requirement.name not in ("", found.package.name):
            message = f"{location} holds {found.package.name}, not {requirement.name}"
            raise InputError(message, "correct the name, or leave it out", requirement.place)
        return found

    def source_archive(
        self, package: Package, url: str, requirement: Requirement, extension: bool, describe: bool
    ) -> Found:
        self.sources.store.download(url, package.sha256)
        with scratch_folder(self.sources.settings.cache_dir) as folder:
            root = unpack(self.sources.store.path(package.sha256), folder, package.filename)
            return self._project(package, root, requirement, extension, released=True, describe=describe)

    def _released_source(self, requirement: Requirement, kept: Package | None) -> Found:
        """An extension named without a location. Its published wheels were built for some other torch."""
        releases = by_version(self.sources.candidates(requirement.name), requirement.name)
        for version in sorted(releases, key=lambda v: (not kept or str(v) != kept.version, v.is_prerelease)):
            link = next((link for link in releases[version] if not link.filename.endswith(".whl")), None)
            if (
                link
                and admits(requirement.specifier, str(version))
                and (not link.yanked or "==" in requirement.specifier)
            ):
                package = pin(requirement.name, str(version), link, self.sources.store)
                return self.source_archive(package, link.url, requirement, extension=True, describe=True)
        raise InputError(
            f"no index has a source release of {requirement.name}{requirement.specifier}",
            "name its git URL; or, if it has wheels for this torch, list it under `packages`",
            requirement.place,
        )

    def _repository(self, requirement: Requirement, location: str, extension: bool, kept: Package | None) -> Found:
        self.sources.progress.step(f"cloning {location}")
        with scratch_folder(self.sources.settings.cache_dir) as folder:
            commit = git.check_out(location, kept.commit if kept else "", folder / "clone", self.sources)
            sha256 = git.store_checkout(folder / "clone", self.sources)
            size = self.sources.store.path(sha256).stat().st_size
            blank = Package("unnamed", "0", "source.tar", size, sha256, "git", location, commit)
            return self._project(blank, folder / "clone", requirement, extension, released=False)

    def _file(self, requirement: Requirement, location: str, extension: bool, kept: Package | None) -> Found:
        source = Source("url" if is_url(location) else "path", location)
        url, _, fragment = self.sources.address(source).partition("#")
        stated = parse_qs(fragment).get("sha256", [kept.sha256 if kept and source.name == "url" else ""])[0]
        link, store = Link(source, url), self.sources.store
        sha256 = store.download(url, stated)
        filename = re.sub(r"^\W|[^\w.+!-]", "_", link.filename, flags=re.ASCII) or "source"
        blank = Package("unnamed", "0", filename, store.path(sha256).stat().st_size, sha256, source.name, location)
        if not filename.endswith(".whl"):
            return self.source_archive(blank, url, requirement, extension, describe=True)
        if (
            not by_version([link], requirement.name or filename.partition("-")[0])
            or self.platform.rank(filename) is None
        ):
            message = f"{filename} is not a wheel for Python {self.plan.python} on this Linux base"
            raise InputError(message, "name the wheel that is", requirement.place)
        if extension:
            raise InputError(f"{filename} is already built", "list it under `packages`", requirement.place)
        return Found(_described(blank, wheel_metadata(store.path(sha256), filename)))

    def _project(
        self,
        package: Package,
        root: Path,
        requirement: Requirement,
        extension: bool,
        released: bool,
        describe: bool = True,
    ) -> Found:
        inner = parse_qs(urlsplit(requirement.location).fragment).get("subdirectory", [""])[0]
        label = requirement.name or package.location
        if not (root / inner).resolve().is_relative_to(root.resolve()):
            raise InputError(f"the subdirectory of {label} is outside it", "correct the URL", requirement.place)
        project = Project(root / inner, label, extension, requirement.place)
        if describe:
            package = _described(package, project.metadata(self.plan, self.sources, released))
        return Found(package, SourceBuild(package, extension, project.compiles, inner), tuple(project.build_requires))


def _described(package: Package, metadata: Metadata) -> Package:
    requires = tuple(map(redact, metadata.requires))
    return replace(package, name=metadata.name, version=metadata.version, requires=requires)
