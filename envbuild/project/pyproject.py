"""The standard's tables of a pyproject.toml. This is the one place that parses that file."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from packaging.utils import canonicalize_name

from envbuild.common.errors import InputError
from envbuild.common.files import display_path
from envbuild.common.tomltext import Table, parse_toml
from envbuild.common.yamltext import Node
from envbuild.project.declared import PROJECT_ROOT, require_known
from envbuild.project.requirements.model import Requirement, only_if
from envbuild.project.requirements.parsing import parse_requirement

PYPROJECT = "pyproject.toml"
# The tables, and the keys in them, that tell a build backend which code to install.
_NAMES_THE_CODE = {
    "setuptools": ("packages", "py-modules", "package-dir", "ext-modules"),
    "hatch": ("build",),
    "flit": ("module",),
    "poetry": ("packages", "build"),
    "pdm": ("build",),
    "uv": ("build-backend",),
}
_NATIVE_BACKENDS = ("scikit_build_core", "maturin", "mesonpy")
_NEVER_THE_PACKAGE = ("test", "tests", "docs", "examples", "scripts", "tools", "benchmarks")


@lru_cache(maxsize=1024)
def parse_pyproject(text: str, path: Path) -> Table:
    """The text is part of the cache's key, so a file is parsed once, and again only after an edit."""
    return parse_toml(text, path)


@dataclass(frozen=True)
class BuildSystem:
    """[build-system]. With no `named_backend`, setuptools runs the project's setup.py."""

    requires: tuple[str, ...]
    named_backend: str
    backend_path: tuple[str, ...]

    @property
    def backend(self) -> str:
        return self.named_backend or "setuptools.build_meta:__legacy__"

    @property
    def is_setuptools(self) -> bool:
        """Whether it is setuptools itself, and no wrapper of the project's own."""
        return self.backend.startswith("setuptools.build_meta") and not self.backend_path


def read_build_system(toml: Table) -> BuildSystem:
    table = toml.table("build-system")
    requires = table.texts("requires") if "requires" in table else ["setuptools"]
    return BuildSystem(tuple(requires), table.text("build-backend"), tuple(table.texts("backend-path")))


def has_code_to_install(toml: Table, name: str, build_system: BuildSystem) -> bool:
    """Whether the backend would find the code of the project with this name."""
    folder, tool = toml.path.parent, toml.table("tool")
    if build_system.named_backend.startswith(_NATIVE_BACKENDS) or (folder / "src").is_dir():
        return True
    if any(key in tool.table(tool_name) for tool_name, keys in _NAMES_THE_CODE.items() for key in keys):
        return True
    module = name.replace("-", "_")
    if any(path.stem.lower() == module for path in folder.iterdir() if path.is_dir() or path.suffix == ".py"):
        return True
    # setuptools also takes a package of another name, if there is only one.
    packages = [path for path in folder.glob("*/__init__.py") if path.parent.name not in _NEVER_THE_PACKAGE]
    return build_system.named_backend.startswith("setuptools") and len(packages) == 1


@dataclass(frozen=True)
class StandardTables:
    """[project] and [dependency-groups]. `older_dev` is the group `dev` as earlier releases of uv wrote it."""

    toml: Table
    older_dev: list[Node]

    @property
    def version(self) -> str:
        """Empty if the build computes it."""
        return str(self.toml.table("project").values.get("version", ""))

    @property
    def requires_python(self) -> str:
        return self.toml.table("project").text("requires-python")

    @property
    def dynamic(self) -> list[str]:
        """The keys whose values only the build backend knows."""
        return self.toml.table("project").texts("dynamic")

    @property
    def dependencies(self) -> list[Node]:
        return self.toml.table("project").nodes("dependencies")

    @property
    def extras(self) -> Table:
        return self.toml.table("project", "optional-dependencies")

    @property
    def groups(self) -> list[str]:
        names = [*self.toml.table("dependency-groups").values, *(["dev"] if self.older_dev else [])]
        return list(dict.fromkeys(names))

    def requires_dist(self) -> tuple[str, ...]:
        """Every requirement, as the metadata of the project's wheel lists it."""
        lines = [line.raw() for line in self.dependencies]
        for extra in self.extras.values:
            lines += [only_if(line, f'extra == "{extra}"') for line in self.extras.texts(extra)]
        return tuple(lines)

    def requirements(self, name: str, extras: tuple[str, ...], groups: tuple[str, ...]) -> list[Requirement]:
        """What the project of this name asks for. A requirement on itself stands for more of its extras."""
        if "optional-dependencies" not in self.dynamic:
            require_known("extra", extras, self.extras.values, self.toml)
        keys: dict[str, str] = {canonicalize_name(key): key for key in self.extras.values}
        waiting = [read_requirement(line) for line in (*self.dependencies, *self._lines_of_groups(groups))]
        waiting.append(Requirement(name, extras=extras))
        found, seen = [], set()
        for requirement in waiting:  # the list grows as it is read
            if requirement.name != name or requirement.location:
                found.append(requirement)
                continue
            for extra in requirement.extras:
                if extra in keys and extra not in seen:
                    seen.add(extra)
                    lines = self.extras.nodes(keys[extra])
                    waiting += [read_requirement(line).where(requirement.marker) for line in lines]
        return found

    def _lines_of_groups(self, groups: tuple[str, ...]) -> list[Node]:
        from packaging.dependency_groups import resolve_dependency_groups  # slow to import

        require_known("group", groups, self.groups, self.toml)
        table = self.toml.table("dependency-groups").values
        listed = [name for name in table if canonicalize_name(name) in groups]
        try:
            lines = [self.toml.node(line) for line in resolve_dependency_groups(table, *listed)] if listed else []
        except Exception as error:  # packaging raises a group of errors, of a class that depends on Python's version
            cause = getattr(error, "exceptions", [error])[0]
            message = f"`dependency-groups` cannot be read: {cause}"
            raise InputError(message, "repair it", display_path(self.toml.path)) from error
        return [*lines, *self.older_dev] if "dev" in groups else lines


def read_requirement(line: Node) -> Requirement:
    """Hatch and PDM each have a word for the project's own folder."""
    here = line.file.parent.as_uri()
    return parse_requirement(line.with_value(line.raw().replace("{root:uri}", here).replace(PROJECT_ROOT, here)))
