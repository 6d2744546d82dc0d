"""What one Python file or notebook imports, and how surely."""

import ast
import json
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import Enum
from pathlib import Path

from envbuild.common import limits
from envbuild.project.folders.recognition import head_of

_CATCH_A_MISSING_MODULE = {"ImportError", "ModuleNotFoundError", "Exception", "BaseException"}
_LOADERS = ("import_module", "__import__", "iter_modules", "walk_packages")
_ARGUMENT_PARSERS = ("parse_args", "parse_known_args", "Fire")
_SAYS_PYTHON_2 = re.compile(r"Missing parentheses in call|multiple exception types")
_IMPORT_LINE = re.compile(r"^([ \t]*)(import [\w., ]+|from [\w.]+ import (?:\([^()]*\)|[\w*, ]+))", re.MULTILINE)


class Need(Enum):
    SURE = "it is run whenever the file is"
    PERHAPS = "it is in a function or under a condition"
    NEVER = "the file goes on without it"


@dataclass(frozen=True)
class Import:
    """`from MODULE import NAMES`, with `level` dots before it. One in an `except` is `instead_of` another module."""

    module: str
    names: tuple[str, ...]
    level: int
    line: int
    need: Need
    instead_of: str = ""


@dataclass(frozen=True)
class PathChange:
    """An addition to sys.path: the texts that it is made of, and whether it starts from `__file__`."""

    texts: tuple[str, ...]
    from_file: bool


@dataclass
class SourceFile:
    """`exports` is a literal `__all__`. A file that `loads_by_name` finds modules itself, as plugins are found.

    `defect` says why Python 3 cannot run the file.
    """

    imports: list[Import] = field(default_factory=list)
    path_changes: list[PathChange] = field(default_factory=list)
    exports: tuple[str, ...] = ()
    computes_exports: bool = False
    loads_by_name: bool = False
    is_script: bool = False
    defect: str = ""


def read_source_file(path: Path) -> SourceFile:
    """Never fails: of a file that cannot be parsed, the lines that look like imports count."""
    source = head_of(path, limits.DOCUMENT_BYTES)
    if path.suffix == ".ipynb":
        source = "\n".join(re.sub(r"(?m)^(\s*)[!%].*", r"\1pass", cell) for cell in code_cells(source)).encode()
    if len(source) > limits.TEXT_FILE_BYTES:  # it holds data, whose tree would take gigabytes
        return _from_lines(source)
    try:
        return _Reader(_parse(source)).result
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        # It may only be newer than this host's Python.
        result = _from_lines(source)
        if _SAYS_PYTHON_2.search(str(error)):
            result.defect = "is written for Python 2"
        elif b"\0" in source or "codec can't decode" in str(error):
            result.defect = "is not in an encoding that Python reads"
        return result


def code_cells(notebook: bytes) -> list[str]:
    """The code of a notebook. A damaged one has none."""
    try:
        return ["".join(cell["source"]) for cell in json.loads(notebook)["cells"] if cell["cell_type"] == "code"]
    except (ValueError, KeyError, TypeError, RecursionError):
        return []


def _parse(source: bytes | str) -> ast.Module:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # old code has escapes that today's Python remarks on
        return ast.parse(source)


def _from_lines(source: bytes) -> SourceFile:
    text = source.decode(json.detect_encoding(source), errors="replace")
    result = SourceFile(is_script="__main__" in text)
    line, position = 1, 0
    for found in _IMPORT_LINE.finditer(text):
        line += text.count("\n", position, found.start())
        position = found.start()
        with suppress(SyntaxError, ValueError):
            statement = _parse(found[2]).body[0]
            imports = _imports_of(statement, Need.PERHAPS if found[1] else Need.SURE)
            result.imports += [replace(one, line=line) for one in imports]
    return result


def _imports_of(statement: ast.AST, need: Need) -> list[Import]:
    if isinstance(statement, ast.Import):
        return [Import(alias.name, (), 0, statement.lineno, need) for alias in statement.names]
    if isinstance(statement, ast.ImportFrom):
        names = tuple(alias.name for alias in statement.names)
        return [Import(statement.module or "", names, statement.level, statement.lineno, need)]
    return []


class _Reader:
    """A function of the file counts as run if a sure statement calls it, or if it is called `main`."""

    def __init__(self, tree: ast.Module) -> None:
        self.result = SourceFile()
        self.variables: dict[str, ast.expr] = {}
        self.functions = {node.name: node for node in tree.body if isinstance(node, ast.FunctionDef)}
        self.path_changers = {name for name, node in self.functions.items() if any(map(_adds_to_path, ast.walk(node)))}
        self.called = ["main"]
        self._block([node for node in tree.body if not isinstance(node, ast.FunctionDef)], Need.SURE)
        while self.called:
            if function := self.functions.pop(self.called.pop(), None):
                self._block(function.body, Need.SURE)
        for function in self.functions.values():
            self._block(function.body, Need.PERHAPS)

    def _block(self, statements: list[ast.stmt], need: Need) -> None:
        for statement in statements:
            self._statement(statement, need)
            if isinstance(statement, ast.If) and any(isinstance(node, ast.Return) for node in statement.body):
                need = _at_most_perhaps(need)

    def _statement(self, node: ast.stmt, need: Need) -> None:
        self.result.imports += _imports_of(node, need)
        if isinstance(node, ast.If):
            self._condition(node, need)
        elif isinstance(node, ast.Try):
            self._attempt(node, need)
        elif isinstance(node, ast.With):
            guards = {name for item in node.items for name in _names_in(item.context_expr)}
            self._block(node.body, Need.NEVER if guards & _CATCH_A_MISSING_MODULE else need)
        elif isinstance(node, ast.ClassDef):
            self._block(node.body, need)
        elif isinstance(node, ast.Expr | ast.Assign | ast.AugAssign | ast.Return):
            self._simple(node, need)
        else:
            if isinstance(node, ast.For) and need is Need.SURE and not _names_in(node).isdisjoint(_LOADERS):
                self.result.loads_by_name = True
            self._block(list(_inner_statements(node)), _at_most_perhaps(need))

    def _condition(self, node: ast.If, need: Need) -> None:
        is_main = "__name__" in _names_in(node.test) and "__main__" in _texts_in(node.test)
        self.result.is_script = self.result.is_script or is_main
        if "TYPE_CHECKING" in _names_in(node.test) and isinstance(node.test, ast.Name | ast.Attribute):
            self._block(node.body, Need.NEVER)
            self._block(node.orelse, need)
        else:
            self._block(node.body, need if is_main else _at_most_perhaps(need))
            self._block(node.orelse, _at_most_perhaps(need))

    def _attempt(self, node: ast.Try, need: Need) -> None:
        fallbacks = [handler for handler in node.handlers if _goes_on_without_a_module(handler)]
        imports = self.result.imports
        start = len(imports)
        self._block([*node.body, *node.orelse], Need.NEVER if fallbacks else need)
        tried = imports[start].module if len(imports) > start else ""
        for handler in node.handlers:
            start = len(imports)
            self._block(handler.body, need if tried and handler in fallbacks else _at_most_perhaps(need))
            imports[start:] = [replace(one, instead_of=tried) for one in imports[start:]]
        self._block(node.finalbody, need)

    def _simple(self, node: ast.Expr | ast.Assign | ast.AugAssign | ast.Return, need: Need) -> None:
        """A statement that holds no other."""
        target = node.targets[0] if isinstance(node, ast.Assign) else getattr(node, "target", None)
        if isinstance(target, ast.Name) and node.value:
            self.variables[target.id] = node.value
            if target.id == "__all__":
                self._exports(node.value)
        elif target and node.value and {"sys", "path"} <= _names_in(target):
            self._path_change(node.value)
        for call in ast.walk(node):
            if isinstance(call, ast.Call):
                self._call(call, need)

    def _call(self, call: ast.Call, need: Need) -> None:
        name = getattr(call.func, "id", "") or getattr(call.func, "attr", "")
        if call.args and (_adds_to_path(call) or name in self.path_changers):
            self._path_change(call.args[-1])
        if need is not Need.SURE:
            return
        if isinstance(call.func, ast.Name):
            self.called.append(name)
        if name in _ARGUMENT_PARSERS:
            self.result.is_script = True
        if name in _LOADERS and call.args and not isinstance(call.args[0], ast.Constant):
            self.result.loads_by_name = True

    def _exports(self, value: ast.expr) -> None:
        if isinstance(value, ast.List | ast.Tuple):
            self.result.exports += _texts_in(value)
        else:
            self.result.computes_exports = True

    def _path_change(self, value: ast.expr) -> None:
        parts = [value]
        names: set[str] = set()
        for part in parts:  # it grows by the values of the variables that it names
            new = _names_in(part) - names
            names |= new
            parts += [self.variables[name] for name in sorted(new) if name in self.variables]
        texts = tuple(text for part in parts for text in _texts_in(part))
        self.result.path_changes.append(PathChange(texts, from_file=not names.isdisjoint(("__file__", "sys"))))


def _adds_to_path(node: ast.AST) -> bool:
    if not (isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute)):
        return False
    is_addition = node.func.attr in ("append", "insert", "extend") and {"sys", "path"} <= _names_in(node.func)
    return is_addition or node.func.attr == "addsitedir"


def _at_most_perhaps(need: Need) -> Need:
    return Need.PERHAPS if need is Need.SURE else need


def _inner_statements(node: ast.AST) -> Iterator[ast.stmt]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt):
            yield child
        elif not isinstance(child, ast.expr):
            yield from _inner_statements(child)


def _goes_on_without_a_module(handler: ast.ExceptHandler) -> bool:
    catches = handler.type is None or bool(_names_in(handler.type) & _CATCH_A_MISSING_MODULE)
    last = handler.body[-1]
    gives_up = isinstance(last, ast.Raise) or (isinstance(last, ast.Expr) and "exit" in _names_in(last))
    return catches and not gives_up


def _names_in(tree: ast.AST) -> set[str]:
    """Those of variables and of attributes."""
    names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    return names | {node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute)}


def _texts_in(tree: ast.AST) -> tuple[str, ...]:
    constants = (node.value for node in ast.walk(tree) if isinstance(node, ast.Constant))
    return tuple(value for value in constants if isinstance(value, str))
