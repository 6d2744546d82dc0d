"""Resolves a profile's Python packages to files."""

from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from packaging.version import Version

from envbuild.catalog import COMPANIONS, TORCH_FAMILY
from envbuild.errors import InputError
from envbuild.lock import torch_family
from envbuild.lock.direct import DirectReader, Found
from envbuild.lock.metadata import write_stub
from envbuild.lock.model import Package, SourceBuild
from envbuild.lock.selection import Platform, by_version, pin
from envbuild.lock.sources import Link, Source, Sources
from envbuild.lock.uv import Pin, resolve
from envbuild.plan.contents import admits
from envbuild.plan.model import Plan, undeclared_constraints
from envbuild.profile.model import Requirement, portable
from envbuild.profile.requirements import parse_requirement
from envbuild.workspace import scratch_folder
from envbuild.yamltext import Node

ALWAYS_INSTALLED = ("numpy", "pip", "setuptools")


class PackageResolver:
    """`kept` holds the earlier lock's packages that should stay, by name."""

    def __init__(self, plan: Plan, platform: Platform, sources: Sources, kept: Mapping[str, Package]) -> None:
        self.plan, self.platform, self.sources, self.kept = plan, platform, sources, kept
        self.reader = DirectReader(plan, platform, sources)
        self.wanted = self._applicable(plan.profile.packages)
        self.own: dict[str, Found] = {}  # read by envbuild, and shown to uv as stubs
        self.extras: dict[str, str] = {}

    def resolve(self, kept_tools: Mapping[str, Package]) -> tuple[tuple[Package, ...], tuple[SourceBuild, ...]]:
        self._add_family("torch")
        for requirement in self._applicable(self.plan.profile.extensions):
            self._add_direct(requirement, extension=True)
        for requirement in self.wanted:
            if requirement.location:
                self._add_direct(requirement, extension=False)
        pins = self._solve()
        with ThreadPoolExecutor(6) as pool:
            found = list(pool.map(lambda name: self.own.get(name) or self._from_index(name, pins[name].version), pins))
        packages = {
            item.package.name: replace(item.package, needed_by=pins[item.package.name].needed_by) for item in found
        }
        self._require_hashes(packages)
        builds = [
            replace(
                item.build, package=packages[item.package.name], build_requires=self._tools(item, packages, kept_tools)
            )
            for item in found
            if item.build
        ]
        return tuple(packages[item.package.name] for item in found if not item.build), tuple(builds)

    def _applicable(self, requirements: Iterable[Requirement]) -> list[Requirement]:
        return [requirement for requirement in requirements if self.platform.satisfies(requirement.marker)]

    def _add_family(self, name: str) -> None:
        limits = (*self.wanted, *self._applicable(self.plan.profile.constraints))
        specifier = ",".join(r.specifier for r in limits if r.name == name and r.specifier)
        package = self.kept.get(name)
        build = self.plan.build
        if not (
            package
            and package.source in ("pypi", "torch")
            and admits(specifier, f"{Version(package.version).public}+{build.variant}")
        ):
            torch = self.own["torch"].package.version if self.own else ""
            package = torch_family.pick(name, specifier, torch, self.plan, self.platform, self.sources)
        self.own[name] = Found(package)

    def _add_direct(self, requirement: Requirement, extension: bool) -> None:
        location = portable(requirement.location, self.sources.folder) if requirement.location else None
        same = (package for package in self.kept.values() if package.location == location)
        found = self.reader.read(
            requirement, extension, next(same, None) if location else self.kept.get(requirement.name)
        )
        name = found.package.name
        if name in self.own and self.own[name].package != found.package:
            raise InputError(f"{name} comes from two places", "keep one of them", requirement.place)
        self.own[name], self.extras[name] = found, requirement.extras_suffix
        for line in found.package.requires:
            if "://" in line:
                inner = parse_requirement(Node(line, Path(f"the metadata of {name}"), 0))
                if inner.name not in self.own and self.platform.satisfies(inner.marker, requirement.extras):
                    self._add_direct(inner, extension=False)

    def _line(self, requirement: Requirement) -> str:
        # PyPI's own wheel has no +cuXXX in its metadata, and `check` has already compared the suffix.
        specifier = "" if requirement.name in TORCH_FAMILY and "+" in requirement.specifier else requirement.specifier
        return requirement.name + requirement.extras_suffix + specifier

    def _solve(self) -> dict[str, Pin]:
        build = self.plan.build
        lines = [*(self._line(r) for r in self.wanted if not r.location), *ALWAYS_INSTALLED]
        limits = [self._line(r) for r in self._applicable(self.plan.profile.constraints) if not r.location]
        limits += undeclared_constraints(build.torch)
        preferred = {name: package.version for name, package in self.kept.items()}
        needed = {requirement.name for requirement in self.wanted}
        while True:
            for name in COMPANIONS:
                if name in needed and name not in self.own:
                    self._add_family(name)
            with scratch_folder(self.sources.settings.cache_dir) as folder:
                stubs = [
                    f"{name}{self.extras.get(name, '')} @ {write_stub(item.package, folder).as_uri()}"
                    for name, item in self.own.items()
                ]
                matching = [
                    f"{n}=={build.version_of(n)}" for n in COMPANIONS if n not in self.own and build.version_of(n)
                ]
                pins = self._prefer_wheels([*lines, *stubs], [*limits, *matching], preferred)
            # A companion that another package pulls in must be the matching CUDA build too.
            needed = {name for name in COMPANIONS if name in pins and name not in self.own}
            if not needed:
                return pins

    def _prefer_wheels(self, lines: list[str], limits: list[str], preferred: Mapping[str, str]) -> dict[str, Pin]:
        """uv takes the newest release even if its wheels are all for newer systems. An older wheel is better."""
        pins = resolve(self.sources, self.platform, lines, limits, preferred)
        names = [
            name
            for name, found in pins.items()
            if found.version and name not in COMPANIONS and not self._kept(name, found.version)
        ]
        with ThreadPoolExecutor(6) as pool:
            releases = dict(
                zip(names, pool.map(lambda name: self._files(name, pins[name].version), names), strict=True)
            )
        outgrown = [
            name
            for name, links in releases.items()
            if not self.platform.best_wheel(links) and any(link.filename.endswith(".whl") for link in links)
        ]
        if outgrown:
            with suppress(InputError):
                return resolve(self.sources, self.platform, lines, limits, preferred, wheels_only=outgrown)
        return pins

    def _files(self, name: str, version: str) -> list[Link]:
        return by_version(self.sources.candidates(name), name).get(Version(version), [])

    def _kept(self, name: str, version: str, kept: Mapping[str, Package] | None = None) -> Package | None:
        package = (self.kept if kept is None else kept).get(name)
        if not package or package.version != version or self.platform.rank(package.filename) is None:
            return None
        return (
            package
            if Source(package.source, package.location) in (*self.sources.indexes, *self.sources.find_links)
            else None
        )

    def _from_index(self, name: str, version: str) -> Found:
        if package := self._kept(name, version):
            return Found(package)
        links = self._files(name, version)
        if wheel := self.platform.best_wheel(links):
            return Found(pin(name, version, wheel, self.sources.store))
        for link in links:
            if not link.filename.endswith(".whl"):
                named = next((r for r in self.wanted if r.name == name), Requirement(name))
                package = pin(name, version, link, self.sources.store)
                return self.reader.source_archive(package, link.url, named, extension=False, describe=False)
        raise InputError(
            f"{name} {version} has no file for Python {self.plan.python} on this base", "pin another version"
        )

    def _require_hashes(self, packages: Mapping[str, Package]) -> None:
        for requirement in self.wanted:
            package = packages.get(requirement.name)
            if package and requirement.hashes and package.sha256 not in requirement.hashes:
                message = f"{package.filename} has sha256 {package.sha256}, which is not among its --hash options"
                raise InputError(message, "add that hash if you trust the file", requirement.place)

    def _tools(self, item: Found, packages: Mapping[str, Package], kept: Mapping[str, Package]) -> tuple[Package, ...]:
        """An extension is built on top of the image's own packages, so its tools must agree with them."""
        extension = bool(item.build and item.build.extension)
        extra = self._applicable(self.plan.profile.build_packages)
        if located := next((r for r in extra if r.location), None):
            raise InputError(
                "`build_packages` come from an index", "name it, and add its folder to `find_links`", located.place
            )
        lines = [*item.tools, *(self._line(requirement) for requirement in extra)]
        limits = [f"{name}=={packages[name].version}" for name in ALWAYS_INSTALLED] if extension else []
        preferred = {name: package.version for name, package in kept.items()}
        tools = []
        for name, found in self._prefer_wheels(lines, limits, preferred).items():
            if extension and name in ALWAYS_INSTALLED:
                continue
            if package := self._kept(name, found.version, kept):
                tools.append(package)
            elif wheel := self.platform.best_wheel(self._files(name, found.version)):
                tools.append(pin(name, found.version, wheel, self.sources.store))
            else:
                message = (
                    f"building {item.package.name} needs {name} {found.version}, which has no wheel for this image"
                )
                raise InputError(message, "pin a version that has one under `build_packages`")
        return tuple(tools)
