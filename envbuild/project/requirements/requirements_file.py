"""Requirements files, as pip reads them."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from envbuild.common import limits
from envbuild.common.errors import InputError
from envbuild.common.files import read_text, real_path
from envbuild.common.urls import VARIABLE, is_pypi, is_torch_index, is_url
from envbuild.common.variables import value_of
from envbuild.common.yamltext import Node
from envbuild.project.requirements import pip_options
from envbuild.project.requirements.model import Requirement
from envbuild.project.requirements.options import Option, split_line
from envbuild.project.requirements.parsing import parse_location, requirement_on_line

_WITHOUT_EFFECT = ("--prefer-binary", "--no-cache-dir")  # envbuild does what these ask for anyway
_PART_OF_A_REQUIREMENT = ("--editable", "--hash", "--config-settings")


@dataclass
class RequirementsFile:
    """What a requirements file holds, with the files that it includes.

    `ignored` has the options that envbuild does not follow, and `unreadable` the lines that it could not read.
    """

    packages: list[Requirement] = field(default_factory=list)
    constraints: list[Requirement] = field(default_factory=list)
    find_links: list[str] = field(default_factory=list)
    indexes: list[str] = field(default_factory=list)
    pip_options: list[str] = field(default_factory=list)
    ignored: list[Node] = field(default_factory=list)
    unreadable: list[Node] = field(default_factory=list)
    main_index: str = ""  # the one among `indexes` that takes PyPI's place


def read_requirements(node: Node, *, lenient: bool = False) -> RequirementsFile:
    """Read the file that the node names. If lenient, requirements that cannot be read are listed instead of refused."""
    reader = _Reader(lenient=lenient)
    reader.include(node, as_constraints=False)
    return reader.finish()


def read_lines(lines: Iterable[Node], *, lenient: bool) -> RequirementsFile:
    """Read requirements that stand in another kind of file, such as the pip section of a conda environment."""
    reader = _Reader(lenient=lenient)
    for line in lines:
        reader.read_line(line, as_constraints=False)
    return reader.finish()


def logical_lines(path: Path, named_at: str) -> Iterator[Node]:
    """A file's lines without comments, and with continued lines joined."""
    pending: list[str] = []
    start = 1
    # The added empty line ends a last line that has a backslash.
    for number, typed in enumerate([*read_text(path, named_at).split("\n"), ""], 1):
        # Files that were joined with cat have byte order marks inside.
        line = re.sub(r"(?<![^\s\ufeff])#.*", "", typed).rstrip()
        if not pending:
            start = number
        pending.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            text = "".join(pending).strip()
            pending = []
            if text:
                yield Node(text, path, start)


class _Reader:
    """Reads one file with all that it includes. As in pip, their options hold for all of them together."""

    def __init__(self, *, lenient: bool) -> None:
        self.lenient = lenient
        self.result = RequirementsFile()
        self.main_index = ""
        self.no_index = False
        self.needs_hashes = False
        self.index_options: list[Option] = []
        self.open_files: list[Path] = []
        self.finished_files: set[tuple[Path, bool]] = set()

    def include(self, name: Node, *, as_constraints: bool) -> None:
        text = VARIABLE.sub(lambda variable: value_of(variable[1], name.place), name.raw())
        if is_url(text) and not text.startswith("file:"):
            name.refuse("a requirements file at a URL cannot be locked", "download it, and name the file")
        path = Path(parse_location(name.with_value(text)))
        identity = real_path(path)
        if identity in self.open_files:
            name.refuse(f"{name.text()} includes itself", "remove this line")
        if (identity, as_constraints) in self.finished_files:
            return
        if len(self.open_files) >= limits.INCLUDE_DEPTH or len(self.finished_files) >= limits.INCLUDED_FILES:
            limit = f"{limits.INCLUDED_FILES:,} files, {limits.INCLUDE_DEPTH} deep"
            name.refuse("too many files include each other", f"keep the includes to {limit}")
        self.open_files.append(identity)
        for line in logical_lines(path, name.place):
            self.read_line(line, as_constraints=as_constraints)
        self.open_files.pop()
        self.finished_files.add((identity, as_constraints))

    def read_line(self, line: Node, *, as_constraints: bool) -> None:
        try:
            text, options = split_line(line)
            requirement = requirement_on_line(line.with_value(text), options)
        except InputError:
            if not self.lenient:
                raise
            self.result.unreadable.append(line)
            return
        if requirement and as_constraints:
            self.result.constraints.append(requirement)
        elif requirement:
            self.result.packages.append(requirement)
        if len(self.result.packages) + len(self.result.constraints) > limits.REQUIREMENTS:
            line.refuse(f"there are over {limits.REQUIREMENTS:,} requirements", "check that this is the file you meant")
        for option in options:
            self._follow(option)

    def _follow(self, option: Option) -> None:
        if option.name in ("--requirement", "--constraint"):
            # As with pip, -r names requirements even in a file of constraints.
            self.include(option.value, as_constraints=option.name == "--constraint")
        elif option.name == "--find-links":
            self.result.find_links.append(parse_location(option.value))
        elif option.name == "--extra-index-url":
            self.result.indexes.append(parse_location(option.value))
            self.index_options.append(option)
        elif option.name == "--index-url":
            if self.main_index:  # pip would forget it, but its author named it too
                self.result.indexes.append(self.main_index)
            self.main_index = parse_location(option.value)
            self.index_options.append(option)
        elif option.name == "--no-index":
            self.no_index = True
        elif option.name in ("--require-hashes", "--no-require-hashes"):
            self.needs_hashes = option.name == "--require-hashes"
        elif option.name in pip_options.NAMES:
            self.result.pip_options.append(pip_options.spelled(option))
        elif option.name not in (*_WITHOUT_EFFECT, *_PART_OF_A_REQUIREMENT):
            self._ignore(option)

    def _ignore(self, option: Option) -> None:
        self.result.ignored.append(option.value.with_value(str(option)))

    def finish(self) -> RequirementsFile:
        """Apply the options that hold for the whole file, and return the result."""
        result = self.result
        result.main_index = self.main_index
        if self.main_index:  # last, since it is often a copy of PyPI, and the private packages are on the others
            result.indexes.append(self.main_index)
        if self.no_index:
            result.indexes.clear()
            for option in self.index_options:
                self._ignore(option)
        replaces_pypi = self.main_index and not is_torch_index(self.main_index)
        if self.no_index or (replaces_pypi and not any(map(is_pypi, result.indexes))):
            result.packages = [replace(requirement, no_index=True) for requirement in result.packages]
        if self.needs_hashes:
            result.packages = [replace(requirement, needs_hashes=True) for requirement in result.packages]
        return result
