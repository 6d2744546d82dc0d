"""Resolves a profile's Python packages to files.

1. envbuild itself chooses torch and the direct packages (direct_packages.py).
2. uv chooses the versions of all the rest. It sees those of step 1 as stubs: wheels that hold only metadata.
3. envbuild chooses a file for each version (index_packages.py, default_index.py).
4. If those files show that a limit is missing from their metadata (limits.py), steps 2 and 3 run again with it.
5. Each package that has no wheel gets the tools that build it (build_tools.py).
"""

from collections.abc import Container, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

from envbuild.catalog import COMPANIONS, Catalog
from envbuild.common.errors import InputError
from envbuild.lock.model import LockedParent, Package, SourceBuild, SourceKind
from envbuild.plan.model import Plan
from envbuild.probe.packages.findings import few
from envbuild.project.requirements.model import Requirement, portable
from envbuild.resolve.advice.back_off import BackOffs
from envbuild.resolve.advice.conflicts import explain_conflict
from envbuild.resolve.advice.index_doubts import settle_doubts
from envbuild.resolve.advice.limits import Limits
from envbuild.resolve.advice.other_torches import avoid_other_torches
from envbuild.resolve.build_tools import BuildToolResolver
from envbuild.resolve.direct_packages import DirectPackages
from envbuild.resolve.solver import Solver
from envbuild.resolve.source.source_trees import SourceTreeReader
from envbuild.resolve.wheels.default_index import barred_packages, not_in_named_sources, require_private_sources
from envbuild.resolve.wheels.hashes import require_hashes, unhashed
from envbuild.resolve.wheels.index_packages import PARALLEL_REQUESTS, IndexPackages
from envbuild.resolve.wheels.inherited import Inherited
from envbuild.resolve.wheels.project_pins import ProjectPins
from envbuild.resolve.wheels.project_sources import redirects
from envbuild.resolve.wheels.requested import Requested
from envbuild.resolve.wheels.resolved import Resolved
from envbuild.resolve.wheels.selection import WheelPlatform, by_version, is_allowed_kind, of_allowed_kind, pin
from envbuild.resolve.wheels.uv import Conflict, Pin
from envbuild.sources.indexes import Source, Sources


@dataclass(frozen=True)
class Previous:
    """What should stay of an earlier lock, by name."""

    packages: Mapping[str, Package]
    build_tools: Mapping[str, Mapping[str, Package]]  # for each package that is built from source


@dataclass(frozen=True)
class Resolution:
    wheels: tuple[Package, ...]
    builds: tuple[SourceBuild, ...]
    departures: dict[str, str] = field(default_factory=dict)


class PackageResolver:
    def __init__(
        self,
        plan: Plan,
        catalog: Catalog,
        platform: WheelPlatform,
        sources: Sources,
        previous: Previous,
        parent: LockedParent | None = None,
    ) -> None:
        self.catalog = catalog
        self.plan = plan
        self.platform = platform
        self.previous = previous
        self.inherited = Inherited(parent)
        self.kept = {**previous.packages, **self.inherited.packages}
        self.project_pins = ProjectPins(plan.profile, platform)
        self.sources = sources = self.project_pins.find_files(sources, inherited=self.inherited.packages)
        self.requested = Requested(plan.profile, platform, self._versions_of)
        self.direct = DirectPackages(plan, platform, sources, self.requested, previous.packages, self.project_pins)
        self.index = IndexPackages(platform, sources, self.kept, self.project_pins.versions)
        self.solver = Solver(plan, self.requested, self.direct, self.index, self.inherited)

    def _versions_of(self, name: str) -> list[str]:
        """The releases of one of the project's dependencies."""
        project = self.plan.profile.project
        redirect = redirects(project.path, self.platform, chosen=project).get(name) if project else None
        if redirect and redirect.index:
            self.sources.http.know(redirect.index)
            links = self.sources.links(Source(SourceKind.INDEX, portable(redirect.index, self.sources.folder)), name)
        else:
            links = self.sources.candidates(name)
        return [str(version) for version in by_version(links, name)]

    def resolve(self) -> Resolution:
        """The packages that the build installs. A parent's are not among them."""
        self._add_direct_packages()
        elsewhere = {*self.direct.resolved, *self.direct.awaited}
        require_private_sources(self.requested, self.previous.packages.values(), elsewhere, self.sources)
        limits = Limits(self.solver, self.kept)
        decided = {*self.inherited.packages, *self.sources.pinned}
        while True:
            pins = self._choose_versions()
            decided |= {name for name, one in self.kept.items() if name in pins and pins[name].version == one.version}
            settle_doubts(pins, self.solver, decided)
            decided |= set(pins)
            chosen = self._choose_files(pins)
            own = [resolved for resolved in chosen if resolved.package.name not in self.inherited]
            if not avoid_other_torches(own, self.solver) and not limits.add_needed(chosen):
                break
        packages = [resolved.package for resolved in chosen]
        self._require_stated_hashes(packages)
        departures = self.project_pins.departures(packages, inherited=self.inherited.packages)
        self.project_pins.tell(packages, departures, self.plan.build.variant, self.sources.progress)
        BackOffs(self.solver, self.catalog, self.kept).tell(pins)
        return replace(self._with_build_tools(own), departures=departures)

    def _require_stated_hashes(self, packages: list[Package]) -> None:
        entries = [(entry.name, entry.requirement) for entry in self.direct.entries]
        entries += [(package.name, entry) for package in packages for entry in self.requested.about(package.name)]
        lacking = unhashed(entries, packages)
        if names := [name for name in lacking if name not in self.inherited]:
            raise InputError(
                f"--require-hashes is set, but there is no --hash for {few(names)}",
                "list each with its hashes, as `pip-compile --generate-hashes` does; or remove that option",
                lacking[names[0]].place,
            )

    def resolves_with(self, limits: list[str], *, in_place_of: Requirement | None) -> bool:
        """Whether the packages would fit together with these constraints too, and with no pin on that entry."""
        if not self.direct.resolved:
            self._add_direct_packages()
        self.solver.limits = limits
        return bool(self.solver.what_if(self.plan, unpinned=in_place_of))

    def _add_direct_packages(self) -> None:
        self.inherited.refuse_replacements(self.requested)
        if "torch" not in self.inherited:
            self.direct.add_from_torch_family("torch")
        for requirement in self.requested.extensions:
            self.direct.add(requirement, extension=True)
        for requirement in self.requested.packages:
            if requirement.location:
                self.direct.add(requirement)
        for entry in self.direct.entries:
            if entry.name in self.inherited:
                requirement = entry.requirement
                raise self.inherited.replacement_error(entry.name, requirement.location, requirement.place)
        for package in self.inherited.known_only_by_the_lock:
            self.direct.resolved[package.name] = Resolved(replace(package, requires=()))
        self.direct.follow_dependencies()

    def _choose_versions(self) -> dict[str, Pin]:
        """Run uv until it pins nothing that envbuild must choose itself."""
        # The profile's own entries come first, before uv looks for them on an index.
        self._take_over({requirement.name for requirement in self.requested.from_indexes})
        # uv knows nothing of a location under `overrides` until it has the stub, and would look on an index.
        self._take_over({override.name for override in self.requested.overrides if override.location})
        while True:
            try:
                pins = self.solver.solve()
            except Conflict as conflict:
                raise explain_conflict(conflict, self.solver, self.catalog) from conflict
            count_before = len(self.direct.resolved)
            self.direct.follow_pinned_urls(pins)
            self._take_over(pins)
            if len(self.direct.resolved) == count_before:
                return pins

    def _take_over(self, needed: Container[str]) -> None:
        """Add those of the needed packages that must not come from an index.

        They are the ones that a constraint or a redirect gives a source, and the companions, which must be the CUDA
        build that matches torch.
        """
        for name, constraint in self.requested.located_constraints.items():
            if name in needed and name not in self.direct:
                self.direct.add(constraint)
        for name in list(self.direct.redirects):
            if name in needed and name not in self.direct:
                self.direct.add_redirected(self._entry_for(name))
        self.direct.follow_dependencies()
        for name in sorted(self.direct.awaited - set(self.direct.redirects)):
            if name in needed and name not in self.direct:
                self.direct.add(self._entry_for(name))
                self.direct.follow_dependencies()
        for name in COMPANIONS:
            if name in needed and name not in self.direct:
                self.direct.add_from_torch_family(name)

    def _entry_for(self, name: str) -> Requirement:
        return next((entry for entry in self.requested.packages if entry.name == name), Requirement(name))

    def _choose_files(self, pins: Mapping[str, Pin]) -> list[Resolved]:
        barred = barred_packages(self.requested, self.direct.entries, pins, self.sources)

        def choose(name: str) -> Resolved:
            if name in self.inherited:
                resolved = self._inherited(name)
            elif name in self.direct:
                resolved = self.direct.resolved[name]
            else:
                resolved = self._from_index(name, pins[name].version, barred_by=barred.get(name))
            return replace(resolved, package=replace(resolved.package, needed_by=pins[name].needed_by))

        with ThreadPoolExecutor(PARALLEL_REQUESTS) as pool:
            chosen = list(pool.map(choose, pins))
        for resolved in chosen:
            for requirement in self.requested.about(resolved.package.name):
                require_hashes(requirement, resolved.package, self.sources)
        return chosen

    def _inherited(self, name: str) -> Resolved:
        held = self.inherited.packages[name]
        if name in self.direct and self.direct.resolved[name].package.sha256 != held.sha256:
            raise self.inherited.replacement_error(name, self.direct.resolved[name].package.location, "")
        return Resolved(held)

    def _from_index(self, name: str, version: str, *, barred_by: Requirement | None) -> Resolved:
        """The file of this release: the one that was locked before, or the best wheel, or else a source archive."""
        previous = self.index.reusable(name, version)
        if previous and self._is_allowed(previous, barred_by):
            return Resolved(previous)
        files = self.index.files(name, version, default_index=barred_by is None, entries=self.requested.about(name))
        links = of_allowed_kind(files, name, self.plan.profile.pip_options)
        if files and not links:
            message = f"{name} {version} has no file of the kind that --no-binary or --only-binary asks for"
            raise InputError(message, f"name {name} under the opposite option", self._entry_for(name).place)
        if wheel := self.platform.best_wheel(links):
            return Resolved(pin(name, version, wheel, self.sources))
        if archives := [link for link in links if not link.is_wheel]:
            package = pin(name, version, archives[0], self.sources)
            trees = SourceTreeReader(self.plan, self.platform, self.sources)
            return trees.archive_resolved_by_uv(package, archives[0].url, self._entry_for(name))
        if barred_by:
            raise not_in_named_sources(f"{name} {version}", barred_by)
        raise InputError(
            f"the first index that has {name} has no file of {version} for Python {self.plan.python} on this base",
            "pin another version",
        )

    def _is_allowed(self, package: Package, barred_by: Requirement | None) -> bool:
        if barred_by and package.source == SourceKind.PYPI:
            return False
        if not is_allowed_kind(package.filename, package.name, self.plan.profile.pip_options):
            return False
        hashes = {digest for requirement in self.requested.about(package.name) for digest in requirement.hashes}
        return not hashes or package.sha256 in hashes

    def _with_build_tools(self, chosen: list[Resolved]) -> Resolution:
        installed = {**self.inherited.packages, **{resolved.package.name: resolved.package for resolved in chosen}}
        wheels = []
        builds = []
        for resolved in chosen:
            if resolved.build:
                kept = self.previous.build_tools.get(resolved.package.name, {})
                index = IndexPackages(self.platform, self.sources, kept)
                tools = BuildToolResolver(index, self.plan.build, self.requested.build_packages, installed)
                builds.append(replace(resolved.build, package=resolved.package, build_requires=tools.resolve(resolved)))
            else:
                wheels.append(resolved.package)
        return Resolution(tuple(wheels), tuple(builds))
