"""What has been read from a project's files so far. Every reader adds to one of these."""

from dataclasses import dataclass, field
from pathlib import Path

from envbuild.common.errors import InputError
from envbuild.common.masking import mask
from envbuild.common.platform import LINUX_AMD64, Platform
from envbuild.common.urls import is_torch_index
from envbuild.common.versions import cuda_named_in, numbers
from envbuild.common.yamltext import Node
from envbuild.profile.own_code import MainModule
from envbuild.project.choice import ProjectChoice
from envbuild.project.code.files import CodeFiles
from envbuild.project.project import Project
from envbuild.project.requirements.model import Requirement
from envbuild.project.requirements.requirements_file import RequirementsFile


@dataclass(frozen=True)
class Statement:
    """A file's word on which torch, CUDA or Python it needs. `key` is the profile's key, and `where` cites the line."""

    key: str
    value: str
    where: str


@dataclass(frozen=True)
class Offer:
    """A package that the README installs, from these `pages` of wheels. If not taken, it is there for an import."""

    requirement: Requirement
    pages: tuple[str, ...]
    is_taken: bool


@dataclass
class Found:
    """A `hint` is followed only if some build fits it. What is `stated` must hold.

    `packages` are for the profile to list. `declared` are those that a local project brings along itself: they only
    help to choose torch and Python. `conda_entries` has conda's own entry for each package that came from conda.
    `own_extras` are those that the README installs the project with. It runs the `scripts`, with the
    `python_path`. `code` is the repository's, if one is being read.
    """

    stated: dict[str, Statement] = field(default_factory=dict)
    hints: list[Statement] = field(default_factory=list)
    python_limits: list[str] = field(default_factory=list)
    packages: list[Requirement] = field(default_factory=list)
    declared: list[Requirement] = field(default_factory=list)
    constraints: list[Requirement] = field(default_factory=list)
    indexes: list[str] = field(default_factory=list)
    extra_indexes: list[str] = field(default_factory=list)
    find_links: list[str] = field(default_factory=list)
    pip_options: list[str] = field(default_factory=list)
    conda: list[str] = field(default_factory=list)
    conda_entries: dict[str, str] = field(default_factory=dict)
    apt: list[str] = field(default_factory=list)
    project: ProjectChoice | None = None
    needs_nvcc: bool = False
    needs_compiler: bool = False
    has_other_apt_sources: bool = False
    own_extras: tuple[str, ...] = ()
    offers: list[Offer] = field(default_factory=list)
    code: CodeFiles | None = None
    scripts: list[Path | MainModule] = field(default_factory=list)
    python_path: list[Path] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    platform: Platform = LINUX_AMD64

    def state(self, key: str, value: str, where: str) -> None:
        """Record a statement. Of two that agree, such as 2.4 and 2.4.1, the more exact one counts."""
        earlier = self.stated.setdefault(key, Statement(key, value, where))
        if not _agree(earlier.value, value):
            message = f"a contradiction: {earlier.where} means {key} {earlier.value}, but {where} means {key} {value}"
            raise InputError(message, "correct one of the two")
        if len(value) > len(earlier.value):
            self.stated[key] = Statement(key, value, where)

    def state_cuda_in(self, text: str, where: str) -> None:
        """Record the CUDA that a version or a URL names, if it names one."""
        if cuda := cuda_named_in(text):
            self.state("cuda", cuda, where)

    def hint(self, key: str, value: str, where: str) -> None:
        self.hints.append(Statement(key, value, where))

    def value(self, key: str) -> str:
        return self.stated[key].value if key in self.stated else ""

    def leave_out(self, line: Node, advice: str = "") -> None:
        note = f"not carried over: {line.place}: {mask(line.raw())[:200]}"
        self.notes.append(f"{note} ({advice})" if advice else note)

    def add_package_needs(self, project: Project) -> None:
        """Note what a local package requires itself."""
        needs = project.package_needs()
        self.declared += needs.requirements
        self.python_limits += needs.python_limits
        self.notes += needs.doubts

    def add_file(self, file: RequirementsFile) -> None:
        """Add what pip would install. Where torch's index is only an extra one, pip may well take PyPI's torch."""
        self.packages += file.packages
        self.constraints += file.constraints
        for location in (*file.indexes, *file.find_links):
            cuda = cuda_named_in(location) if is_torch_index(location) else ""
            if cuda and location == file.main_index:
                self.state("cuda", cuda, f"the index {location}")
            elif cuda:
                self.hint("cuda", cuda, f"the index {location}")
        self.pip_options += file.pip_options
        self.extra_indexes += [location for location in file.indexes if not is_torch_index(location)]
        self.find_links += [location for location in file.find_links if not is_torch_index(location)]
        for line in (*file.unreadable, *file.ignored):
            self.leave_out(line)


def _agree(one: str, other: str) -> bool:
    """Whether two versions are the same as far as both go."""
    if "cpu" in (one, other):
        return one == other
    return all(left == right for left, right in zip(numbers(one), numbers(other), strict=False))
