"""Resolves a profile's Python packages to files."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from packaging.version import Version

from envbuild.catalog import COMPANIONS, TORCH_FAMILY
from envbuild.common.errors import InputError
from envbuild.common.yamltext import Node
from envbuild.lock.model import Package, SourceBuild, with_dependencies
from envbuild.plan.contents import admits
from envbuild.plan.model import ALWAYS_INSTALLED, Plan, undeclared_constraints
from envbuild.profile.model import Requirement, portable
from envbuild.profile.requirements import parse_requirement
from envbuild.resolver import torch_family
from envbuild.resolver.direct import DirectReader, Found
from envbuild.resolver.hashes import allowed_links, require_hashes
from envbuild.resolver.metadata import write_stub
from envbuild.resolver.project import requirement_name
from envbuild.resolver.project_sources import Redirect
from envbuild.resolver.selection import WheelPlatform, by_version, pin
from envbuild.resolver.uv import Pin, resolve
from envbuild.sources.indexes import PYPI, Link, Source, Sources, missing_extra_source
from envbuild.store.workspace import scratch_folder


class PackageResolver:
    """`kept` holds the earlier lock's packages that should stay, by name."""

    def __init__(self, plan: Plan, platform: WheelPlatform, sources: Sources, kept: Mapping[str, Package]) -> None:
        self.plan, self.platform, self.sources, self.kept = plan, platform, sources, kept
        self.reader = DirectReader(plan, platform, sources)
        self.wanted = self._applicable(plan.profile.packages)
        self.own: dict[str, Found] = {}  # read by envbuild, and shown to uv as stubs
        self.extras: dict[str, str] = {}
        self.redirects: dict[str, Redirect] = {}  # by the projects among them
        self.direct: list[tuple[str, Requirement]] = []
        self.constraints = self._applicable(plan.profile.constraints)
        self.named: dict[str, list[Requirement]] = defaultdict(list)
        for requirement in (*self.wanted, *self.constraints):
            self.named[requirement.name].append(requirement)

    def resolve(self, kept_tools: Mapping[str, Package]) -> tuple[tuple[Package, ...], tuple[SourceBuild, ...]]:
        self._add_family("torch")
        for requirement in self._applicable(self.plan.profile.extensions):
            self._add_direct(requirement, extension=True)
        for requirement in self.wanted:
            if requirement.location:
                self._add_direct(requirement, extension=False)
        self._follow_direct()
        self._require_sources()
        pins = self._solve()
        closed = self._closed_to_default_index(pins)

        def choose(name: str) -> Found:
            return self.own.get(name) or self._from_index(name, pins[name].version, closed.get(name))

        with ThreadPoolExecutor(6) as pool:
            found = list(pool.map(choose, pins))
        packages = {
            item.package.name: replace(item.package, needed_by=pins[item.package.name].needed_by) for item in found
        }
        for name, package in packages.items():
            for requirement in self.named[name]:
                require_hashes(requirement, package, self.sources)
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
        specifier = self._specifier(name)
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
        self._add_own(found, requirement)

    def _add_own(self, found: Found, requirement: Requirement) -> None:
        name = found.package.name
        if name in self.own and self.own[name].package != found.package:
            raise InputError(f"{name} comes from two places", "keep one of them", requirement.place)
        self.own[name], self.extras[name] = found, requirement.extras_suffix
        self.direct.append((name, requirement))
        self.redirects = {**found.redirects, **self.redirects}

    def _follow_direct(self) -> None:
        """Read what the direct packages take from a URL or a source of their own. The profile's entries come first."""
        for name, requirement in self.direct:  # the list grows as they are read
            for line in self.own[name].package.requires:
                if "://" not in line and requirement_name(line) not in self.redirects:
                    continue
                inner = parse_requirement(Node(line, Path(f"the metadata of {name}"), 0))
                if inner.name in self.own or not self.platform.satisfies(inner.marker, requirement.extras):
                    continue
                if inner.name in self.redirects:
                    self._add_redirected(inner)
                else:
                    self._add_direct(inner, extension=False)

    def _add_redirected(self, needed: Requirement) -> None:
        redirect = self.redirects[needed.name]
        requirement = replace(redirect.requirement, extras=needed.extras)
        self.sources.http.know(redirect.index or requirement.location)
        if not redirect.index:
            self._add_direct(requirement, extension=False)
            return
        index = Source("index", portable(redirect.index, self.sources.folder))
        requirement = replace(
            requirement, specifier=",".join(filter(None, [needed.specifier, self._specifier(needed.name)]))
        )
        links = self.sources.links(index, needed.name)
        self._add_own(self.reader.release(requirement, links, False, self.kept.get(needed.name)), requirement)

    def _specifier(self, name: str) -> str:
        return ",".join(requirement.specifier for requirement in self.named[name] if requirement.specifier)

    def _is_closed(self, requirement: Requirement) -> bool:
        return requirement.no_index or self.sources.addresses.no_index

    def _require_sources(self) -> None:
        """Before uv runs, since it would take a stranger's package of the same name, and may run its setup.py."""
        for package in self.kept.values():
            is_wanted = package.name in self.named or package.needed_by
            if package.source == "site" and is_wanted and package.name not in self.own:
                listed = self.sources.candidates(package.name)
                if not any(link.source != PYPI or link.filename == package.filename for link in listed):
                    raise missing_extra_source(package)
        for requirement in self.wanted:
            if (
                self._is_closed(requirement)
                and not requirement.location
                and requirement.name not in (*TORCH_FAMILY, *self.own)
            ):
                releases = by_version(self.sources.candidates(requirement.name, default_index=False), requirement.name)
                if not any(admits(requirement.specifier, str(version)) for version in releases):
                    raise _not_in_named_sources(requirement.name + requirement.specifier, requirement)

    def _closed_to_default_index(self, pins: Mapping[str, Pin]) -> dict[str, Requirement]:
        """The packages that must not come from the default index, each with the requirement that says so."""
        needed_by = {name: found.needed_by for name, found in pins.items()}
        roots = [*((r.name, r) for r in self.wanted if not r.location), *self.direct]
        own = (*self.plan.profile.packages, *self.plan.profile.extensions)
        closed = {name: r for name, r in roots if self._is_closed(r) and name not in TORCH_FAMILY}
        others = [name for name, r in roots if name not in closed and r in own]
        allowed = with_dependencies([*others, *TORCH_FAMILY, *ALWAYS_INSTALLED], needed_by)
        for name in with_dependencies(list(closed), needed_by) - allowed - set(closed):
            closed[name] = next(iter(closed.values()))
        return closed

    def _line(self, requirement: Requirement) -> str:
        # PyPI's own wheel has no +cuXXX in its metadata, and `check` has already compared the suffix.
        specifier = "" if requirement.name in TORCH_FAMILY and "+" in requirement.specifier else requirement.specifier
        return requirement.name + requirement.extras_suffix + specifier

    def _solve(self) -> dict[str, Pin]:
        build = self.plan.build
        lines = [*(self._line(r) for r in self.wanted if not r.location), *ALWAYS_INSTALLED]
        limits = [self._line(r) for r in self.constraints if not r.location]
        limits += undeclared_constraints(build.torch)
        preferred = {name: package.version for name, package in self.kept.items()}
        needed = {requirement.name for requirement in self.wanted}
        for constraint in self.constraints:  # before uv looks for it on an index
            if constraint.location and constraint.name in needed and constraint.name not in self.own:
                self._add_direct(constraint, extension=False)
        self._follow_direct()
        while True:
            for name in COMPANIONS:
                if name in needed and name not in self.own:
                    self._add_family(name)
            with scratch_folder(self.sources.store.cache_dir) as folder:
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
            # So must a package that has a source of its own, and that only an extra or another package pulls in.
            located = {constraint.name: constraint for constraint in self.constraints if constraint.location}
            misplaced = [name for name in (*located, *self.redirects) if name in pins and name not in self.own]
            if not needed and not misplaced:
                return pins
            for name in dict.fromkeys(misplaced):
                if name in located:
                    self._add_direct(located[name], extension=False)
                else:
                    self._add_redirected(Requirement(name))
            self._follow_direct()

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

    def _files(self, name: str, version: str, default_index: bool = True) -> list[Link]:
        links = by_version(self.sources.candidates(name, default_index), name).get(Version(version), [])
        # The default index's file of the same version may be a stranger's, however well it suits the platform.
        named = [link for link in links if link.source != PYPI]
        public = {link.filename for link in links if link.source == PYPI}
        has_own_source = any(not link.filename.endswith(".whl") and link.filename not in public for link in named)
        return named if self.platform.best_wheel(named) or has_own_source else links

    def _kept(self, name: str, version: str, kept: Mapping[str, Package] | None = None) -> Package | None:
        package = (self.kept if kept is None else kept).get(name)
        if not package or package.version != version or self.platform.rank(package.filename) is None:
            return None
        source = Source(package.source, package.location)
        if source == PYPI:  # the profile may have gained an index since
            is_elsewhere = any(self.sources.links(index, name) for index in self.sources.indexes)
            listed = self.sources.candidates(name) if is_elsewhere else []
            return None if is_elsewhere and all(link.sha256 != package.sha256 for link in listed) else package
        return package if source.name == "site" or source in (*self.sources.indexes, *self.sources.find_links) else None

    def _from_index(self, name: str, version: str, closed_by: Requirement | None) -> Found:
        package = self._kept(name, version)
        stated = {digest for requirement in self.named[name] for digest in requirement.hashes}
        if package and not (closed_by and package.source == "pypi") and (not stated or package.sha256 in stated):
            return Found(package)
        links = allowed_links(self._files(name, version, default_index=not closed_by), self.named[name])
        if wheel := self.platform.best_wheel(links):
            return Found(pin(name, version, wheel, self.sources))
        for link in links:
            if not link.filename.endswith(".whl"):
                named = next((r for r in self.wanted if r.name == name), Requirement(name))
                package = pin(name, version, link, self.sources)
                return self.reader.source_archive(package, link.url, named, extension=False, describe=False)
        if closed_by:
            raise _not_in_named_sources(f"{name} {version}", closed_by)
        raise InputError(
            f"the first index that has {name} has no file of {version} for Python {self.plan.python} on this base",
            "pin another version",
        )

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
            elif wheel := self.platform.best_wheel(allowed_links(self._files(name, found.version), extra)):
                tools.append(pin(name, found.version, wheel, self.sources))
            else:
                message = (
                    f"building {item.package.name} needs {name} {found.version}, which has no wheel for this image"
                )
                raise InputError(message, "pin a version that has one under `build_packages`")
        for tool in tools:
            for requirement in extra:
                if requirement.name == tool.name:
                    require_hashes(requirement, tool, self.sources)
                    if requirement.no_index and tool.source == "pypi":
                        raise _not_in_named_sources(f"{tool.name} {tool.version}", requirement)
        return tuple(tools)


def _not_in_named_sources(what: str, closed_by: Requirement) -> InputError:
    return InputError(
        f"{what} is in none of the named sources, and --no-index or --index-url turns the default index off",
        "add it to one of them. To take it from the default index, use --extra-index-url or list it under `packages`",
        closed_by.place,
    )
