"""Packages that envbuild reads itself: URLs, git repositories, local paths, and whatever is built from source."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import parse_qs

from packaging.specifiers import InvalidSpecifier

from envbuild.common.archives import checkout_files, unpack
from envbuild.common.errors import InputError
from envbuild.common.files import real_path
from envbuild.common.urls import at_commit, is_url, redact
from envbuild.lock.model import Package, SourceBuild
from envbuild.plan.contents import admits
from envbuild.plan.model import Plan
from envbuild.profile.folders.listing import Purpose, list_folder
from envbuild.profile.model import Requirement, portable
from envbuild.resolver.hashes import allowed_links, require_hashes
from envbuild.resolver.metadata import Metadata, wheel_metadata
from envbuild.resolver.project import Project, requirement_name
from envbuild.resolver.project_sources import Redirect, redirects
from envbuild.resolver.selection import WheelPlatform, by_version, pin
from envbuild.sources import git
from envbuild.sources.indexes import Link, Source, Sources
from envbuild.store.workspace import scratch_folder


@dataclass(frozen=True)
class Found:
    """`build` is None for a wheel. Its `build_requires` are still to be resolved, from `tools`."""

    package: Package
    build: SourceBuild | None = None
    tools: tuple[str, ...] = ()
    redirects: Mapping[str, Redirect] = field(default_factory=dict)


class DirectReader:
    def __init__(self, plan: Plan, platform: WheelPlatform, sources: Sources) -> None:
        self.plan, self.platform, self.sources = plan, platform, sources

    def read(self, requirement: Requirement, extension: bool, kept: Package | None) -> Found:
        """`kept` is the package as it was locked before, if it is to stay there."""
        location = portable(requirement.location, self.sources.folder) if requirement.location else ""
        if not location:
            default_index = not (requirement.no_index or self.sources.addresses.no_index)
            links = self.sources.candidates(requirement.name, default_index)
            found = self.release(requirement, links, extension, kept)
        elif location.startswith("git+"):
            found = self._repository(requirement, location, extension, kept)
        elif not is_url(location) and Path(requirement.location).is_dir():
            found = self.folder(requirement, extension)
        else:
            found = self._file(requirement, location, extension, kept)
        if requirement.name not in ("", found.package.name):
            message = f"{location} holds {found.package.name}, not {requirement.name}"
            raise InputError(message, "correct the name, or leave it out", requirement.place)
        require_hashes(requirement, found.package, self.sources)
        return found

    def folder(self, requirement: Requirement, extension: bool, scm_version: str = "") -> Found:
        """A project in one of the user's folders."""
        root, location = Path(requirement.location), portable(requirement.location, self.sources.folder)
        listing = list_folder(root, Purpose.PACKAGE, self.plan.profile, self.sources.store.cache_dir)
        project = Project(root, listing.files, requirement.name or location, extension, requirement.place)
        blank = Package("unnamed", "0", "source.tar", 0, "", "path", location)
        metadata = project.metadata(self.plan, self.sources, released=False, scm_version=scm_version)
        return self._to_build(
            self._described(blank, metadata, requirement), project, "", redirects(root, self.platform)
        )

    def source_archive(
        self, package: Package, url: str, requirement: Requirement, extension: bool, describe: bool
    ) -> Found:
        self.sources.store.download(url, package.sha256)
        with scratch_folder(self.sources.store.cache_dir) as folder:
            root = unpack(self.sources.store.path(package.sha256), folder, package.filename)
            return self._project(package, root, requirement, extension, released=True, describe=describe)

    def release(self, requirement: Requirement, links: list[Link], extension: bool, kept: Package | None) -> Found:
        """The newest of these files that fits. An extension's published wheels were built for some other torch."""
        releases = by_version(links, requirement.name)
        for version in sorted(releases, key=lambda v: (not kept or str(v) != kept.version, v.is_prerelease)):
            files = [link for link in releases[version] if not link.yanked or "==" in requirement.specifier]
            archives = allowed_links([link for link in files if not link.filename.endswith(".whl")], [requirement])
            wheel = None if extension else self.platform.best_wheel(files)
            link = wheel or next(iter(archives), None)
            if link is None or not admits(requirement.specifier, str(version)):
                continue
            package = pin(requirement.name, str(version), link, self.sources)
            if not wheel:
                return self.source_archive(package, link.url, requirement, extension, describe=True)
            path = self.sources.store.path(self.sources.store.download(link.url, package.sha256))
            return Found(self._described(package, wheel_metadata(path, package.filename), requirement))
        wanted = requirement.name + requirement.specifier
        if not extension:
            raise InputError(
                f"the index that is named for {wanted} does not have it", "publish it there", requirement.place
            )
        raise InputError(
            f"no index has a source release of {wanted}",
            "name its git URL; or, if it has wheels for this torch, list it under `packages`",
            requirement.place,
        )

    def _repository(self, requirement: Requirement, location: str, extension: bool, kept: Package | None) -> Found:
        self.sources.progress.step(f"cloning {location}")
        with scratch_folder(self.sources.store.cache_dir) as folder:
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
        return Found(self._described(blank, wheel_metadata(store.path(sha256), filename), requirement))

    def _project(
        self,
        package: Package,
        root: Path,
        requirement: Requirement,
        extension: bool,
        released: bool,
        describe: bool = True,
    ) -> Found:
        inner = parse_qs(requirement.location.partition("#")[2]).get("subdirectory", [""])[0]
        label = requirement.name or package.location
        if not real_path(root / inner).is_relative_to(real_path(root)) or not (root / inner).is_dir():
            raise InputError(f"{label} has no subdirectory {inner}", "correct the URL", requirement.place)
        project = Project(root / inner, checkout_files(root / inner), label, extension, requirement.place)
        if describe:
            package = self._described(package, project.metadata(self.plan, self.sources, released), requirement)
        # A release's sources are for its developers, and uv ignores them too.
        named = {} if released else redirects(root / inner, self.platform, top=root)
        inside = {name: _inside_repository(redirect, root, package) for name, redirect in named.items()}
        return self._to_build(package, project, inner, inside)

    def _to_build(self, package: Package, project: Project, subdirectory: str, named: Mapping[str, Redirect]) -> Found:
        tools = project.build_requires
        for name in map(requirement_name, project.declared):
            if name in named and not self.sources.candidates(name, default_index=False):
                raise InputError(
                    f"building {package.name} needs {name} from a source of its own, but tools come from an index",
                    "add a folder with its wheel to `find_links`, or its index to `indexes`",
                    named[name].requirement.place,
                )
        return Found(
            package, SourceBuild(package, project.extension, project.compiles, subdirectory), tuple(tools), named
        )

    def _described(self, package: Package, metadata: Metadata, requirement: Requirement) -> Package:
        with suppress(InvalidSpecifier):  # pip ignores one that it cannot read
            if not admits(metadata.requires_python, self.platform.python):
                raise InputError(
                    f"{metadata.name} needs Python {metadata.requires_python}, and this is {self.platform.python}",
                    "change `python`, or take another version of it",
                    requirement.place,
                )
        for line in metadata.requires:
            self.sources.http.know(line.partition("@")[2].strip().partition(" ")[0])
        requires = tuple(map(redact, metadata.requires))
        return replace(package, name=metadata.name, version=metadata.version, requires=requires)


def _inside_repository(redirect: Redirect, checkout: Path, package: Package) -> Redirect:
    """A path in a repository's sources means another folder of the same commit."""
    location = redirect.requirement.location
    if not location or is_url(location):
        return redirect
    repository = at_commit(package.location, package.commit).partition("#")[0]
    url = f"{repository}#subdirectory={os.path.relpath(location, checkout)}"
    return replace(redirect, requirement=replace(redirect.requirement, location=url, place=package.location))
