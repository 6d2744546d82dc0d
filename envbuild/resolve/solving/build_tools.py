"""The wheels that it takes to build a package from source, such as setuptools and ninja."""

from collections.abc import Mapping

from envbuild.catalog import TORCH_FAMILY, Build
from envbuild.common.errors import InputError
from envbuild.lock.model import Package, SourceKind
from envbuild.plan.model import ALWAYS_INSTALLED
from envbuild.project.requirements.model import Requirement
from envbuild.resolve.wheels.default_index import not_in_named_sources
from envbuild.resolve.wheels.dependencies import parse_dependencies
from envbuild.resolve.wheels.from_indexes import IndexPackages
from envbuild.resolve.wheels.hashes import allowed_links, require_hashes
from envbuild.resolve.wheels.metadata import write_empty_stubs
from envbuild.resolve.wheels.requested import line_for_uv
from envbuild.resolve.wheels.resolved import Resolved
from envbuild.resolve.wheels.selection import pin
from envbuild.resolve.wheels.uv import MOVE_TO_EXTENSIONS, Question
from envbuild.store.workspace import scratch_folder


class BuildToolResolver:
    """`build_packages` are the profile's, which every build gets. `installed` are the image's packages, by name."""

    def __init__(
        self, index: IndexPackages, build: Build, build_packages: list[Requirement], installed: Mapping[str, Package]
    ) -> None:
        self.build = build
        self.index = index
        self.build_packages = build_packages
        self.installed = installed

    def resolve(self, to_build: Resolved) -> tuple[Package, ...]:
        """The tools for one package."""
        for requirement in self.build_packages:
            if requirement.location:
                fix = "name it, and add its folder to `find_links`"
                raise InputError("`build_packages` come from an index", fix, requirement.place)
        # An extension is built on top of the image's own packages, so its tools must agree with them.
        is_extension = to_build.build is not None and to_build.build.extension
        from_image = ALWAYS_INSTALLED if is_extension else ()
        requirements = [*to_build.tools, *(line_for_uv(requirement) for requirement in self.build_packages)]
        constraints = [f"{name}=={self.installed[name].version}" for name in from_image]
        # With no word on their versions, the image's own are right: a module needs the numpy that it was compiled with.
        asked = parse_dependencies(requirements)
        open_tools = {tool.name for tool in asked} - {tool.name for tool in asked if tool.specifier}
        shared = open_tools & {"numpy", "cython"} & set(self.installed)
        constraints += [f"{name}=={self.installed[name].version}" for name in sorted(shared)]
        with scratch_folder(self.index.sources.store.cache_dir) as folder:
            stubs = write_empty_stubs(self.build, folder)  # in case a tool needs torch
            pins = self.index.solve(Question(self.build, requirements, [*constraints, *stubs]))
        if "torch" in pins and not is_extension:
            raise InputError(f"the tools that build {to_build.package.name} need torch", MOVE_TO_EXTENSIONS)
        tools = []
        for name, pinned in pins.items():
            if name not in (*from_image, *TORCH_FAMILY):
                tool = self._wheel(name, pinned.version, needed_by=to_build.package.name)
                self._check(tool)
                tools.append(tool)
        return tuple(tools)

    def _wheel(self, name: str, version: str, *, needed_by: str) -> Package:
        if previous := self.index.reusable(name, version):
            return previous
        links = allowed_links(self.index.files(name, version), self.build_packages)
        if wheel := self.index.platform.best_wheel(links):
            return pin(name, version, wheel, self.index.sources)
        raise InputError(
            f"building {needed_by} needs {name} {version}, which has no wheel for this image",
            "pin a version that has one under `build_packages`",
        )

    def _check(self, tool: Package) -> None:
        """Hold a tool to the options of its entry under `build_packages`."""
        for requirement in self.build_packages:
            if requirement.name == tool.name:
                require_hashes(requirement, tool, self.index.sources)
                if requirement.no_index and tool.source == SourceKind.PYPI:
                    raise not_in_named_sources(f"{tool.name} {tool.version}", requirement)
