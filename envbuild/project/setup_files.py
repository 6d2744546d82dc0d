"""What a setup.py and a setup.cfg say, read without running anything."""

import ast
import configparser
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from envbuild.common import limits
from envbuild.common.errors import InputError
from envbuild.common.files import display_path, read_bytes, read_text
from envbuild.common.yamltext import Node
from envbuild.project.requirements.model import Requirement
from envbuild.project.requirements.requirements_file import read_lines, read_requirements

_DEEPEST_VALUE = 10


@dataclass
class PackageNeeds:
    """What a package requires, as far as its files tell. `doubts` has a note on each guess and each gap."""

    requirements: list[Requirement] = field(default_factory=list)
    python_limits: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)

    def add_lines(self, lines: list[Node]) -> None:
        self.requirements += read_lines(lines, lenient=True).packages

    def add_file(self, path: Path) -> None:
        if path.is_file():
            self.requirements += read_requirements(Node(str(path), path, 0), lenient=True).packages


class SetupConfig:
    """A setup.cfg. Many only set up linters."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._parser = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=("#",))
        try:
            self._parser.read_string(read_text(path), display_path(path))
        except configparser.Error as error:
            raise InputError(f"{display_path(path)} is not valid: {error.message}", "repair it") from error

    @property
    def describes_a_package(self) -> bool:
        return self._parser.has_option("metadata", "name")

    def add_to(self, needs: PackageNeeds) -> None:
        needs.python_limits.append(self._parser.get("options", "python_requires", fallback=""))
        text = self._parser.get("options", "install_requires", fallback="")
        if text.startswith("file:"):
            for name in text.removeprefix("file:").split(","):
                needs.add_file(self.path.parent / name.strip())
        else:
            lines = text.split("\n" if "\n" in text else ";")
            needs.add_lines([Node(line, self.path, 0) for line in lines if line.strip()])


class SetupScript:
    """A setup.py. It stays bytes until Python's parser has it, since a script may name its own encoding."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._source = read_bytes(path, limits.DOCUMENT_BYTES)

    @cached_property
    def _tree(self) -> ast.Module:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # old scripts have escapes that today's Python remarks on
                return ast.parse(self._source)
        except (SyntaxError, ValueError, RecursionError) as error:
            raise InputError(f"{display_path(self.path)} is not valid Python: {error}", "repair it") from error

    @property
    def describes_a_package(self) -> bool:
        """Any script may have this name."""
        return re.search(rb"\bsetup\s*\(", self._source) is not None

    def mentions(self, word: str) -> bool:
        return word.encode() in self._source

    @cached_property
    def imports(self) -> set[str]:
        """The top-level modules that it imports, but for those that are imported only when a variable asks for it."""
        try:
            tree = self._tree
        except InputError:  # its build will say what is wrong
            return set()
        switches = {target.id for target in _set_from_variables(tree)}
        return set(_imports(tree, switches, is_top=True))

    def add_to(self, needs: PackageNeeds) -> None:
        variables: dict[str, list[ast.expr]] = {}
        arguments = {}
        for node in ast.walk(self._tree):
            if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
                variables.setdefault(node.targets[0].id, []).append(node.value)
            elif isinstance(node, ast.keyword) and node.arg:
                arguments[node.arg] = node.value
        with suppress(KeyError, ValueError):
            needs.python_limits += [text.raw() for text in _texts(arguments["python_requires"], variables, self.path)]
        if "install_requires" not in arguments:
            return
        try:
            needs.add_lines(_texts(arguments["install_requires"], variables, self.path))
        except ValueError:
            self._guess_the_file(arguments["install_requires"], needs)

    def _guess_the_file(self, requires: ast.expr, needs: PackageNeeds) -> None:
        """Most scripts that compute their requirements read them from a file."""
        folder, place = self.path.parent, Node("", self.path, requires.lineno).place
        for part in (requires, self._tree):
            texts = [node.value for node in ast.walk(part) if isinstance(node, ast.Constant)]
            names = [text for text in texts if isinstance(text, str) and re.fullmatch(r"[\w./-]{1,200}\.txt", text)]
            files = sorted((name for name in names if "req" in name and (folder / name).is_file()), key=len)
            if files:
                needs.add_file(folder / files[0])
                needs.doubts.append(f"assumed: {place} takes its `install_requires` from {files[0]}")
                return
        needs.doubts.append(f"not read: {place} computes its `install_requires`; if it needs one torch, pass --torch")


def _texts(value: ast.expr, variables: dict[str, list[ast.expr]], path: Path, depth: int = 0) -> list[Node]:
    """The texts in a literal, in a sum of them, or in a variable that is set once. Raises ValueError for all else."""
    if isinstance(value, ast.Constant) and isinstance(value.value, str):
        return [Node(line, path, value.lineno) for line in value.value.split("\n") if line.strip()]
    if isinstance(value, ast.List | ast.Tuple):
        parts = value.elts
    elif isinstance(value, ast.BinOp) and isinstance(value.op, ast.Add):
        parts = [value.left, value.right]
    elif isinstance(value, ast.Name) and len(variables.get(value.id, ())) == 1:
        parts = variables.pop(value.id)  # so that no script can make the work grow by naming one variable often
    else:
        raise ValueError("it is computed")
    if depth > _DEEPEST_VALUE:
        raise ValueError("it is nested too deeply")
    return [text for part in parts for text in _texts(part, variables, path, depth + 1)]


def _set_from_variables(tree: ast.AST) -> Iterator[ast.Name]:
    """The names in statements such as `with_cuda = os.getenv("WITH_CUDA")`."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Assign) and _reads_a_variable(node.value, set()):
            yield from (target for target in node.targets if isinstance(target, ast.Name))


def _reads_a_variable(expression: ast.AST, switches: set[str]) -> bool:
    for node in ast.walk(expression):
        if isinstance(node, ast.Attribute) and node.attr in ("environ", "getenv"):
            return True
        if isinstance(node, ast.Name) and node.id in switches:
            return True
    return False


def _is_opt_in(test: ast.expr, switches: set[str]) -> bool:
    """Whether a condition is false until the user sets a variable, as far as its form tells."""
    is_negated = any(isinstance(node, ast.Not | ast.NotEq | ast.NotIn | ast.Is | ast.Or) for node in ast.walk(test))
    return _reads_a_variable(test, switches) and not is_negated


def _imports(node: ast.AST, switches: set[str], *, is_top: bool) -> Iterator[str]:
    """A script may do without an indented import. One of torch's compiler support shows what it is for, though."""
    modules = []
    if isinstance(node, ast.Import):
        modules = [alias.name for alias in node.names]
    elif isinstance(node, ast.ImportFrom) and not node.level:
        modules = [f"{node.module}.{alias.name}" for alias in node.names]
    for module in modules:
        if is_top or module.startswith(("torch.utils.cpp_extension", "pkg_resources")):
            yield module.partition(".")[0]
    children = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.If) and _is_opt_in(node.test, switches):
        children = list(node.orelse)
    for child in children:
        if not isinstance(child, ast.expr):
            yield from _imports(child, switches, is_top=isinstance(node, ast.Module))
