"""A project that is to be built for one image: its metadata, and what building it takes."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from importlib.metadata import Distribution
from pathlib import Path

from envbuild.catalog import TORCH_FAMILY
from envbuild.common.errors import EnvbuildError, HostError, InputError
from envbuild.common.local_files import Local
from envbuild.lock.model import SourceBuild
from envbuild.plan.model import Plan
from envbuild.project.folders.editable import is_compiled
from envbuild.project.project import Project
from envbuild.project.pyproject import PYPROJECT
from envbuild.project.requirements.model import Requirement, only_if
from envbuild.resolve.source.hooks import BuildHooks
from envbuild.resolve.source.undeclared_tools import undeclared_tools
from envbuild.resolve.wheels.dependencies import parse_dependencies
from envbuild.resolve.wheels.metadata import Metadata, checked_metadata, parse_metadata
from envbuild.resolve.wheels.uv import BUILDS_WITH_TORCH, MOVE_TO_EXTENSIONS, SETUPTOOLS_WITH_PKG_RESOURCES
from envbuild.sources.indexes import Sources

# An extension builds against the image's own, whatever it asks for.
_FROM_THE_IMAGE = ("torch", "torchvision", "torchaudio", "numpy", "oldest-supported-numpy")
# Extensions commonly import these without declaring them.
_EXTENSION_TOOLS = ("ninja", "packaging", "psutil")
# The ways in which a project makes setuptools ask for more.
_ASKS_SETUPTOOLS = (b"setup_requires", b"setup-requires", b"fetch_build_eggs")


class SourceTree:
    """`files` are those that count in the project's folder, by their paths below it. `label` is for errors.

    What git said when it was `locked` stands in for what git says now, which every commit would change.
    """

    def __init__(
        self,
        project: Project,
        files: Mapping[str, Local],
        requirement: Requirement,
        plan: Plan,
        sources: Sources,
        *,
        label: str,
        extension: bool,
        locked: SourceBuild | None = None,
    ) -> None:
        self.project = project
        self.files = files
        self.label = label
        self.extension = extension
        self.is_local = requirement.local_path == project.folder
        self.progress = sources.progress
        place = requirement.place
        if "setup.py" not in files and PYPROJECT not in files:
            fix = "name the project's own folder, and keep those files out of .dockerignore and `ignore`"
            raise InputError(f"{label} has no pyproject.toml or setup.py", fix, place)
        if not extension and project.builds_with_torch:
            raise InputError(f"{label} {BUILDS_WITH_TORCH}", MOVE_TO_EXTENSIONS, place)
        self.declared_tools = parse_dependencies(project.build_system.requires)
        self.config_settings = locked.config_settings if locked else requirement.config_settings
        self.is_locked = locked is not None
        self.hooks = BuildHooks(project, files, label, self.config_settings, extension, plan, sources, locked)

    @property
    def compiles(self) -> bool:
        """Whether it has files that need a compiler."""
        return any(map(is_compiled, self.files))

    def build_requires(self) -> list[str]:
        """The requirements of the tools that build it in the image."""
        tools = [*self._tools_to_install, "wheel", *(_EXTENSION_TOOLS if self.extension else ())]
        try:
            return [*tools, *self._asked_for]
        except HostError:
            raise
        except EnvbuildError as error:  # its setup may need what only the image has, such as a package under `apt`
            fix = "if the image's build of it lacks a package, add that to `build_packages`"
            self.progress.warn(f"only its declared tools are locked, since envbuild {error.message}", fix)
            return tools

    @cached_property
    def _tools_to_install(self) -> list[str]:
        from_image = _FROM_THE_IMAGE if self.extension else ()
        declared = {tool.name for tool in self.declared_tools}
        undeclared = parse_dependencies(undeclared_tools(self.project, self.files))
        needed = [*self.declared_tools, *(tool for tool in undeclared if tool.name not in declared)]
        tools = [tool.line for tool in needed if tool.name not in from_image]
        if "pkg_resources" in self.project.setup_imports:
            tools.append(SETUPTOOLS_WITH_PKG_RESOURCES)
        return tools

    @cached_property
    def _asked_for(self) -> list[str]:
        """What the backend wants besides the declared tools, such as a setup.py's `setup_requires`."""
        if self._is_setuptools_with_no_wishes():
            return []
        # A local one is asked about -e even without it, since a lock does not depend on that.
        asked = parse_dependencies(
            dict.fromkeys(self.hooks.requirements(self._tools_to_install, editable=self.is_local))
        )
        left_out = _FROM_THE_IMAGE if self.extension else TORCH_FAMILY  # a second torch is never downloaded
        return [tool.line for tool in asked if tool.name not in left_out]

    def _is_setuptools_with_no_wishes(self) -> bool:
        """Then no setup.py needs to run on the host for an answer that is known."""
        if not self.project.build_system.is_setuptools:
            return False
        scripts = [local.path for name, local in self.files.items() if name.endswith((".py", "setup.cfg"))]
        texts = (path.read_bytes() for path in scripts if path.is_file())
        return not any(word in text for text in texts for word in _ASKS_SETUPTOOLS)

    def metadata(self, *, released: bool) -> Metadata:
        """The project's metadata: from static files where they can be trusted, and else from its build backend.

        PKG-INFO counts only if the tree is `released`, since a working copy's may be old.
        """
        if released and (metadata := self._from_release()):
            return metadata
        return self._from_pyproject() or self.hooks.metadata([*self._tools_to_install, *self._asked_for])

    def _from_release(self) -> Metadata | None:
        root = self.project.folder
        if not (root / "PKG-INFO").is_file():
            return None
        found = parse_metadata((root / "PKG-INFO").read_text("utf-8", "replace"), self.label)
        if found.requires:
            return found
        # Older releases of setuptools list the requirements only in the egg-info folder.
        listings = [*root.glob("*.egg-info/requires.txt"), *root.glob("*/*.egg-info/requires.txt")]
        if listings:
            return replace(found, requires=_egg_requirements(listings[0]))
        has_no_requirements = any(root.glob("*.egg-info"))
        return found if has_no_requirements else None

    def _from_pyproject(self) -> Metadata | None:
        standard = self.project.standard
        if not standard.version or {"dependencies", "optional-dependencies"} & set(standard.dynamic):
            return None
        metadata = Metadata(self.project.name, standard.version, standard.requires_dist(), standard.requires_python)
        return checked_metadata(metadata, self.label)


def _egg_requirements(listing: Path) -> tuple[str, ...]:
    """The lines of a requires.txt, with the conditions of its sections spelled as locks have them."""
    as_written = {line.strip() for line in listing.read_text("utf-8").splitlines()}
    lines = []
    for line in Distribution.at(listing.parent).requires or ():
        if line not in as_written:  # then its section gave it a condition
            requirement, _, condition = line.rpartition("; ")
            line = only_if(requirement, condition if 'extra == "' in condition else f"({condition})")
        lines.append(line)
    return tuple(lines)
