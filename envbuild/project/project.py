"""A folder of Python code, and the one place to ask about it.

Each other module of this package reads one kind of file, or one tool's tables. To read more of a repository, add such a
module, and a property here.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from packaging.utils import canonicalize_name

from envbuild.catalog import TORCH_FAMILY
from envbuild.common import limits
from envbuild.common.errors import InputError
from envbuild.common.files import display_path, read_text, sha256_of_text
from envbuild.common.tomltext import Table
from envbuild.common.urls import is_pypi, is_torch_index
from envbuild.project.choice import ProjectChoice
from envbuild.project.declared import Declared, Redirect
from envbuild.project.folders.editable import PACKAGING_FILES, PackageParts
from envbuild.project.folders.recognition import head_of
from envbuild.project.locks import find_lock, read_pins
from envbuild.project.pdm import add_pdm_tables
from envbuild.project.poetry import PoetryTables
from envbuild.project.pyproject import (
    PYPROJECT,
    BuildSystem,
    StandardTables,
    has_code_to_install,
    parse_pyproject,
    read_build_system,
)
from envbuild.project.requirements.model import Requirement
from envbuild.project.setup_files import PackageNeeds, SetupConfig, SetupScript
from envbuild.project.uv import UvTables, is_chosen, member_folders

_DECLARING_FILES = (
    *(PYPROJECT, "setup.py", "setup.cfg", "requirements*.txt", "requirements/*.txt"),
    *("VERSION", "version.txt"),
)


@dataclass(frozen=True)
class Project:
    """Reads each file when a question first needs it, and keeps the answer. So make a new one to see an edit.

    `named_at` is the FILE:LINE that names the folder, for errors. No workspace is looked for above `top`.
    """

    folder: Path
    named_at: str = field(default="", compare=False)
    top: Path | None = None

    # Its files.

    @cached_property
    def pyproject_text(self) -> str:
        path = self.folder / PYPROJECT
        return read_text(path, self.named_at) if path.is_file() else ""

    @cached_property
    def toml(self) -> Table:
        """Its pyproject.toml, which is empty if there is none."""
        path, text = self.folder / PYPROJECT, self.pyproject_text
        try:
            return parse_pyproject(text, path) if text else Table({}, path, {})
        except InputError as error:
            raise InputError(error.message, error.fix, self.named_at) from error

    @cached_property
    def setup_script(self) -> SetupScript | None:
        path = self.folder / "setup.py"
        return SetupScript(path) if path.is_file() else None

    @cached_property
    def setup_config(self) -> SetupConfig | None:
        path = self.folder / "setup.cfg"
        return SetupConfig(path) if path.is_file() else None

    @cached_property
    def lock_file(self) -> Path | None:
        return find_lock(self.folder, (self.workspace or self).folder, is_poetrys=self._poetry is not None)

    @cached_property
    def fingerprint(self) -> str:
        """A short hash of the files that declare its requirements. Editing its code needs no new lock."""
        files = [file for pattern in _DECLARING_FILES for file in sorted(self.folder.glob(pattern)) if file.is_file()]
        return sha256_of_text("".join(file.read_text("latin-1") for file in files))[:16]

    @cached_property
    def package_parts(self) -> PackageParts:
        """Which of its files belong to its package."""
        others = [name for name in PACKAGING_FILES if name != PYPROJECT]
        texts = {name: head_of(self.folder / name, limits.TEXT_FILE_BYTES).decode(errors="replace") for name in others}
        return PackageParts(self.folder, {PYPROJECT: self.pyproject_text, **texts})

    # The tables of its pyproject.toml.

    @cached_property
    def standard(self) -> StandardTables:
        return StandardTables(self.toml, older_dev=self.toml.table("tool", "uv").nodes("dev-dependencies"))

    @cached_property
    def build_system(self) -> BuildSystem:
        return read_build_system(self.toml)

    @property
    def pixi(self) -> Table:
        return self.toml.table("tool", "pixi")

    @cached_property
    def _poetry(self) -> PoetryTables | None:
        return PoetryTables(self.toml) if "poetry" in self.toml.table("tool") else None

    @cached_property
    def _uv(self) -> UvTables:
        return UvTables(self.toml.table("tool", "uv"), root=(self.workspace or self).toml.table("tool", "uv"))

    # What it is.

    @cached_property
    def name(self) -> str:
        """As its pyproject.toml gives it, if it does."""
        written = self.toml.table("project").text("name") or self.toml.table("tool", "poetry").text("name")
        return canonicalize_name(written)

    @property
    def has_project_table(self) -> bool:
        return "project" in self.toml

    @property
    def can_be_built(self) -> bool:
        """Whether pip would try to build it."""
        return (self.folder / PYPROJECT).is_file() or (self.folder / "setup.py").is_file()

    @property
    def has_setup_files(self) -> bool:
        """Whether its setup.py, or with none its setup.cfg, describes a package."""
        file = self.setup_script or self.setup_config
        return file is not None and file.describes_a_package

    @cached_property
    def is_package(self) -> bool:
        """Whether it is installed itself. Many projects are only a list of dependencies, beside some scripts."""
        tool = self.toml.table("tool")
        said = tool.table("uv").values.get("package", tool.table("poetry").values.get("package-mode"))
        if said is not None:
            return bool(said)
        if self.setup_script or "dependencies" in self.standard.dynamic:
            return True
        has_a_backend = "build-system" in self.toml or self._poetry is not None
        if has_a_backend and has_code_to_install(self.toml, self.name, self.build_system):
            return True
        return self.can_be_built and not (self.has_project_table or self._poetry) and self.has_setup_files

    @property
    def setup_imports(self) -> set[str]:
        return self.setup_script.imports if self.setup_script else set()

    @property
    def builds_with_torch(self) -> bool:
        """Whether its build imports torch, so that it belongs under `extensions`."""
        is_a_tool = any(re.match(r"\s*torch(?![\w.-])", line, re.IGNORECASE) for line in self.build_system.requires)
        return is_a_tool or "torch" in self.setup_imports

    # Its uv workspace.

    @cached_property
    def workspace(self) -> "Project | None":
        """The root of the workspace that it belongs to, which may be itself."""
        for folder in (self.folder, *self.folder.parents):
            if self.top and not folder.is_relative_to(self.top):
                break
            root = self if folder == self.folder else Project(folder, top=self.top)
            if self.folder in root._member_folders:
                return root
        return None

    @cached_property
    def _member_folders(self) -> list[Path]:
        """Empty unless it is the root of a workspace."""
        uv = self.toml.table("tool", "uv")
        return [self.folder, *member_folders(uv.table("workspace"))] if "workspace" in uv else []

    @cached_property
    def _members(self) -> list["Project"]:
        return [self if folder == self.folder else Project(folder, top=self.top) for folder in self._member_folders]

    def _folder_of_member(self, requirement: Requirement) -> Path:
        for member in self.workspace._members if self.workspace else ():
            if member.name == requirement.name:
                return member.folder
        raise InputError(
            f"{requirement.name} is said to be in the workspace, which has no such member",
            "add its folder to the workspace's `members`",
            requirement.place,
        )

    # What it needs.

    @property
    def lists_dependencies(self) -> bool:
        """Whether its pyproject.toml does."""
        standard = self.standard
        return bool(
            self._poetry or standard.dependencies or standard.extras.values or "dependencies" in standard.dynamic
        )

    @property
    def extras(self) -> list[str]:
        """Their names, as written."""
        return [*self.standard.extras.values, *(self._poetry.extras if self._poetry else ())]

    @property
    def groups(self) -> list[str]:
        """Their names, as written."""
        return list(dict.fromkeys([*self.standard.groups, *(self._poetry.groups if self._poetry else ())]))

    @cached_property
    def python_version(self) -> str:
        """The X.Y in its .python-version, if it has one."""
        path = self.folder / ".python-version"
        version = re.search(r"^\D*(3\.\d+)", read_text(path), re.MULTILINE) if path.is_file() else None
        return version[1] if version else ""

    def declared(self, extras: tuple[str, ...], groups: tuple[str, ...]) -> Declared:
        """What its pyproject.toml asks for with these extras and groups, and from which indexes."""
        if self._poetry:
            declared = self._poetry.declared(extras, groups)
        elif self.has_project_table or "dependency-groups" in self.toml:
            packages = self.standard.requirements(self.name, extras, groups)
            declared = Declared(packages, requires_python=self.standard.requires_python)
            self._uv.add_to(declared, extras, groups, pinned=lambda: self._pinned_names(extras, groups))
        else:
            problem = "has no [project] table" if self.toml.path.is_file() else "does not exist"
            fix = "name a folder whose pyproject.toml lists dependencies; one with a setup.py goes under `packages`"
            raise InputError(f"{display_path(self.toml.path)} {problem}", fix)
        if len(declared.packages) > limits.REQUIREMENTS:
            message = f"{display_path(self.toml.path)} has over {limits.REQUIREMENTS:,} requirements"
            raise InputError(message, "list fewer")
        add_pdm_tables(self.toml, declared, has_lock=self.lock_file is not None)
        return declared

    def _pinned_names(self, extras: tuple[str, ...], groups: tuple[str, ...]) -> set[str]:
        if self.lock_file is None:
            raise InputError("`exclude-dependencies` has an entry for one package, which takes a lock", "run `uv lock`")
        return {pin.name for pin in read_pins(self.lock_file, self.folder, extras, groups)}

    def package_needs(self) -> PackageNeeds:
        """What its package requires, in whichever file it says so. Only its build backend knows for sure."""
        needs = PackageNeeds(python_limits=[self.standard.requires_python])
        needs.add_lines(self.standard.dependencies)
        named = self.toml.table("tool", "setuptools", "dynamic", "dependencies")
        for name in [named.text("file")] if isinstance(named.values.get("file"), str) else named.texts("file"):
            needs.add_file(self.folder / name)
        for file in (self.setup_config, self.setup_script):
            if file:
                file.add_to(needs)
        return needs

    def redirects(self, satisfies: Callable[[str], bool], chosen: ProjectChoice | None = None) -> dict[str, Redirect]:
        """The sources that it names for its dependencies, by their names.

        `satisfies` tells whether a marker holds for the image. `chosen` says which of its extras and groups count.
        """

        def counts(source: Table) -> bool:
            return satisfies(source.text("marker")) and (not chosen or is_chosen(source, chosen.extras, chosen.groups))

        try:
            found = [*self._uv.redirects(counts, self._folder_of_member)]
            found += self._poetry.redirects(satisfies) if self._poetry else ()
        except (KeyError, ValueError) as error:  # from a marker, or from Poetry's library
            message = f"the sources in {display_path(self.toml.path)} cannot be read ({type(error).__name__}: {error})"
            raise InputError(message, "write them as uv's or Poetry's manual does") from error
        return {redirect.requirement.name: redirect for redirect in found if _is_followed(redirect)}


def _is_followed(redirect: Redirect) -> bool:
    """The profile's keys choose the torch family, nothing else comes from the torch index, and PyPI is the default."""
    if redirect.requirement.name in TORCH_FAMILY:
        return False
    return not redirect.index or not (is_torch_index(redirect.index) or is_pypi(redirect.index))
