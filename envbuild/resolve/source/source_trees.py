"""Reads the packages that are built from source: local folders, git checkouts and source archives."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from urllib.parse import parse_qs

from packaging.specifiers import InvalidSpecifier

from envbuild.catalog import TORCH_FAMILY, comes_with_torch
from envbuild.common.archives import checkout_files, unpack
from envbuild.common.errors import InputError
from envbuild.common.files import real_path
from envbuild.common.urls import at_commit, is_url, redact
from envbuild.lock.model import Package, SourceBuild, SourceKind
from envbuild.plan.dates import day_for
from envbuild.plan.model import Plan
from envbuild.plan.project import list_folder
from envbuild.project.declared import Redirect
from envbuild.project.folders.listing import Purpose
from envbuild.project.project import Project
from envbuild.project.requirements.model import Requirement, admits, portable
from envbuild.resolve.source.tree import SourceTree
from envbuild.resolve.wheels.dependencies import parse_dependencies
from envbuild.resolve.wheels.metadata import Metadata
from envbuild.resolve.wheels.resolved import Resolved
from envbuild.resolve.wheels.selection import WheelPlatform
from envbuild.sources import git
from envbuild.sources.indexes import Sources
from envbuild.store.workspace import scratch_folder


def unnamed_package(
    source: SourceKind, location: str, *, filename: str = "source.tar", size: int = 0, sha256: str = ""
) -> Package:
    """A package whose name and version are still to be read from its metadata."""
    return Package("unnamed", "0", filename, size, sha256, source, location)


class SourceTreeReader:
    """In each method, `extension` says that the package is compiled against the image's torch."""

    def __init__(self, plan: Plan, platform: WheelPlatform, sources: Sources) -> None:
        self.plan = plan
        self.platform = platform
        self.sources = sources
        self.store = sources.store

    def folder(self, requirement: Requirement, *, extension: bool, locked: SourceBuild | None = None) -> Resolved:
        """A project in one of the user's folders.

        If it is `locked`, a version that comes from git stays as it was, and its build's tools are not looked for.
        """
        root = Path(requirement.location)
        location = portable(requirement.location, self.sources.folder)
        listing = list_folder(root, Purpose.PACKAGE, self.plan.profile, self.store.cache_dir)
        label = requirement.name or location
        project = Project(root, requirement.place)
        tree = SourceTree(
            project,
            listing.files,
            requirement,
            self.plan,
            self.sources,
            label=label,
            extension=extension,
            locked=locked,
        )
        metadata = tree.metadata(released=False)
        own = self.plan.profile.project
        chosen = own if own and own.path == root else None
        if chosen:
            metadata = replace(metadata, requires=_as_the_profile_has_them(metadata.requires))
        package = self.with_metadata(unnamed_package(SourceKind.PATH, location), metadata, requirement)
        redirected = project.redirects(self.platform.satisfies, chosen)
        return _with_git_answers(self._to_build(package, tree, "", redirected), metadata)

    def repository(self, requirement: Requirement, *, extension: bool, commit: str) -> Resolved:
        """A project in a git repository, at this commit, or at the URL's ref if `commit` is empty."""
        location = portable(requirement.location, self.sources.folder)
        self.sources.progress.step(f"cloning {location}")
        with scratch_folder(self.store.cache_dir) as folder:
            clone = folder / "clone"
            day = day_for(self.plan, is_compiled_against_torch=extension)
            commit = git.check_out(location, commit, clone, self.sources, as_of=day)
            pinned_on = git.day_if_pinned(location, clone)
            sha256 = git.store_checkout(clone, self.sources)
            size = self.store.path(sha256).stat().st_size
            package = replace(unnamed_package(SourceKind.GIT, location, size=size, sha256=sha256), commit=commit)
            tree = self._tree_in(clone, package, requirement, extension=extension)
            metadata = tree.metadata(released=False)
            package = self.with_metadata(package, metadata, requirement)
            declared = tree.project.redirects(self.platform.satisfies)
            inside = {name: _inside_repository(redirect, clone, package) for name, redirect in declared.items()}
            resolved = replace(self._to_build(package, tree, _subdirectory(requirement), inside), pinned_on=pinned_on)
            return _with_git_answers(resolved, metadata)

    def archive(self, package: Package, url: str, requirement: Requirement, *, extension: bool) -> Resolved:
        """A source archive. Its [tool.uv.sources] are for its developers, and uv ignores them too."""
        with self._unpacked(package, url) as root:
            tree = self._tree_in(root, package, requirement, extension=extension)
            metadata = tree.metadata(released=True)
            package = self.with_metadata(package, metadata, requirement)
            return self._to_build(package, tree, _subdirectory(requirement), {})

    def archive_resolved_by_uv(self, package: Package, url: str, requirement: Requirement) -> Resolved:
        """A source archive whose metadata uv has read, so that only what it takes to build is left to find out."""
        with self._unpacked(package, url) as root:
            tree = self._tree_in(root, package, requirement, extension=False)
            return self._to_build(package, tree, _subdirectory(requirement), {})

    def with_metadata(self, package: Package, metadata: Metadata, requirement: Requirement) -> Package:
        """The package with the name, version and dependencies of its metadata, which must admit the image's Python."""
        with suppress(InvalidSpecifier):  # pip ignores one that it cannot read
            if not admits(metadata.requires_python, self.platform.python):
                raise InputError(
                    f"{metadata.name} needs Python {metadata.requires_python}, and this is {self.platform.python}",
                    "change `python`, or take another version of it",
                    requirement.place,
                )
        for dependency in parse_dependencies(metadata.requires):
            self.sources.http.know(dependency.url)
        requires = tuple(redact(line) for line in metadata.requires)
        return replace(package, name=metadata.name, version=metadata.version, requires=requires)

    @contextmanager
    def _unpacked(self, package: Package, url: str) -> Iterator[Path]:
        self.store.download(url, package.sha256)
        with scratch_folder(self.store.cache_dir) as folder:
            yield unpack(self.store.path(package.sha256), folder, package.filename)

    def _to_build(
        self, package: Package, tree: SourceTree, subdirectory: str, redirected: Mapping[str, Redirect]
    ) -> Resolved:
        for tool in tree.declared_tools:
            if tool.name in redirected and not self.sources.candidates(tool.name, default_index=False):
                raise InputError(
                    f"building {package.name} needs {tool.name} from a source of its own, but tools come from an index",
                    "add a folder with its wheel to `find_links`, or its index to `indexes`",
                    redirected[tool.name].requirement.place,
                )
        build = SourceBuild(package, tree.extension, tree.compiles, subdirectory, config_settings=tree.config_settings)
        tools = () if tree.is_locked else tuple(tree.build_requires())
        return Resolved(package, build, tools=tools, redirects=redirected)

    def _tree_in(self, top: Path, package: Package, requirement: Requirement, *, extension: bool) -> SourceTree:
        """The project in a checkout or an unpacked archive: at its top, or in the subdirectory that the URL names."""
        subdirectory = _subdirectory(requirement)
        root = top / subdirectory
        label = requirement.name or package.location
        if not real_path(root).is_relative_to(real_path(top)) or not root.is_dir():
            raise InputError(f"{label} has no subdirectory {subdirectory}", "correct the URL", requirement.place)
        project = Project(root, requirement.place, top)
        return SourceTree(
            project, checkout_files(root), requirement, self.plan, self.sources, label=label, extension=extension
        )


def _as_the_profile_has_them(requires: tuple[str, ...]) -> tuple[str, ...]:
    """The requirements of the profile's `project`: with no say on torch, and with no path of this host.

    The profile lists those folders itself.
    """
    lines = []
    for dependency in parse_dependencies(requires):
        if dependency.name in (*TORCH_FAMILY, "triton"):
            lines.append(dependency.name + (f" ; {dependency.marker}" if dependency.marker else ""))
        elif dependency.url.startswith(("file:", ".", "{root")):
            lines.append(dependency.without_url)
        elif not comes_with_torch(dependency.name):
            lines.append(dependency.line)
    return tuple(lines)


def _with_git_answers(resolved: Resolved, metadata: Metadata) -> Resolved:
    assert resolved.build
    return replace(resolved, build=replace(resolved.build, git_answers=metadata.git_answers))


def _subdirectory(requirement: Requirement) -> str:
    fragment = requirement.location.partition("#")[2]
    return parse_qs(fragment).get("subdirectory", [""])[0]


def _inside_repository(redirect: Redirect, checkout: Path, package: Package) -> Redirect:
    """Turn a path in a repository's sources into the URL of that folder in the same commit."""
    location = redirect.requirement.location
    if not location or is_url(location):
        return redirect
    repository = at_commit(package.location, package.commit).partition("#")[0]
    url = f"{repository}#subdirectory={os.path.relpath(location, checkout)}"
    return replace(redirect, requirement=replace(redirect.requirement, location=url, place=package.location))
