"""What a source tree says about itself: its requirements, and what building it takes."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from envbuild.catalog import TORCH_FAMILY
from envbuild.common.errors import EnvbuildError, HostError, InputError
from envbuild.common.local_files import Local
from envbuild.lock.model import SourceBuild
from envbuild.plan.model import Plan
from envbuild.project.folders.editable import is_compiled
from envbuild.project.pyproject import read_pyproject
from envbuild.project.requirements.model import Requirement
from envbuild.project.setup_script import setup_imports
from envbuild.resolve.source.backend import DEFAULT_BACKEND, Backend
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


class Project:
    """A source tree with a pyproject.toml or a setup.py.

    `files` are those that count in the folder `root`, by their paths below it. `label` is for errors.
    What git said when it was `locked` stands in for what git says now, which every commit would change.
    """

    def __init__(
        self,
        root: Path,
        files: Mapping[str, Local],
        requirement: Requirement,
        plan: Plan,
        sources: Sources,
        *,
        label: str,
        extension: bool,
        locked: SourceBuild | None = None,
    ) -> None:
        self.root = root
        self.files = files
        self.label = label
        self.extension = extension
        self.is_local = requirement.local_path == root
        self.progress = sources.progress
        place = requirement.place
        if "setup.py" not in files and "pyproject.toml" not in files:
            fix = "name the project's own folder, and keep those files out of .dockerignore and `ignore`"
            raise InputError(f"{label} has no pyproject.toml or setup.py", fix, place)
        self.toml = read_pyproject(root, place).values
        self.build_system = self.toml.get("build-system", {})
        self.declared_tools = parse_dependencies(self.build_system.get("requires", ["setuptools"]))
        setup = root / "setup.py"
        self.setup_imports = setup_imports(setup.read_bytes()) if setup.is_file() else set()
        if not extension and self._builds_with_torch():
            raise InputError(f"{label} {BUILDS_WITH_TORCH}", MOVE_TO_EXTENSIONS, place)
        self.config_settings = locked.config_settings if locked else requirement.config_settings
        self.backend = Backend(
            root, files, label, self.build_system, self.config_settings, extension, plan, sources, locked
        )

    def _builds_with_torch(self) -> bool:
        return "torch" in self.setup_imports or any(tool.name == "torch" for tool in self.declared_tools)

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
            self.progress.warn(f"only its declared tools are locked, since envbuild {error.message}\n  fix: {fix}")
            return tools

    @property
    def _tools_to_install(self) -> list[str]:
        from_image = _FROM_THE_IMAGE if self.extension else ()
        tools = [tool.line for tool in self.declared_tools if tool.name not in from_image]
        if "pkg_resources" in self.setup_imports:
            tools.append(SETUPTOOLS_WITH_PKG_RESOURCES)
        return tools

    @cached_property
    def _asked_for(self) -> list[str]:
        """What the backend wants besides the declared tools, such as a setup.py's `setup_requires`."""
        if self._is_setuptools_with_no_wishes():
            return []
        hooks = ["get_requires_for_build_wheel"]
        if self.is_local:  # with or without -e, on which a lock does not depend
            hooks.append("get_requires_for_build_editable")
        asked = parse_dependencies(dict.fromkeys(self.backend.requirements(self._tools_to_install, hooks)))
        left_out = _FROM_THE_IMAGE if self.extension else TORCH_FAMILY  # a second torch is never downloaded
        return [tool.line for tool in asked if tool.name not in left_out]

    def _is_setuptools_with_no_wishes(self) -> bool:
        """Then no setup.py needs to run on the host for an answer that is known."""
        backend = self.build_system.get("build-backend", DEFAULT_BACKEND)
        if not backend.startswith("setuptools.build_meta") or self.build_system.get("backend-path"):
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
        return self._from_pyproject() or self.backend.metadata([*self._tools_to_install, *self._asked_for])

    def _from_release(self) -> Metadata | None:
        if not (self.root / "PKG-INFO").is_file():
            return None
        found = parse_metadata((self.root / "PKG-INFO").read_text("utf-8", "replace"), self.label)
        if found.requires:
            return found
        # Older releases of setuptools list the requirements only in the egg-info folder.
        listings = [*self.root.glob("*.egg-info/requires.txt"), *self.root.glob("*/*.egg-info/requires.txt")]
        if listings:
            return replace(found, requires=tuple(_egg_requirements(listings[0].read_text("utf-8"))))
        has_no_requirements = any(self.root.glob("*.egg-info"))
        return found if has_no_requirements else None

    def _from_pyproject(self) -> Metadata | None:
        project = self.toml.get("project", {})
        if "version" not in project or {"dependencies", "optional-dependencies"} & set(project.get("dynamic", ())):
            return None
        requires = list(project.get("dependencies", ()))
        for extra, lines in project.get("optional-dependencies", {}).items():
            requires += [_only_if(line, f'extra == "{extra}"') for line in lines]
        metadata = Metadata(
            name=str(project.get("name", "")),
            version=str(project["version"]),
            requires=tuple(requires),
            requires_python=project.get("requires-python", ""),
        )
        return checked_metadata(metadata, self.label)


def _only_if(line: str, condition: str) -> str:
    """The requirement with one more condition in its marker."""
    requirement, _, marker = line.partition(";")
    if marker:
        condition = f"({marker.strip()}) and {condition}"
    return f"{requirement.strip()} ; {condition}"


def _egg_requirements(text: str) -> list[str]:
    """The lines of an egg-info's requires.txt, whose sections are headed `[extra:marker]`, as Requires-Dist lines."""
    requires = []
    condition = ""
    for line in map(str.strip, text.splitlines()):
        if line.startswith("["):
            condition = _section_condition(line)
        elif line:
            requires.append(_only_if(line, condition) if condition else line)
    return requires


def _section_condition(heading: str) -> str:
    extra, _, marker = heading.strip("[]").partition(":")
    conditions = []
    if marker:
        conditions.append(f"({marker})")
    if extra:
        conditions.append(f'extra == "{extra}"')
    return " and ".join(conditions)
