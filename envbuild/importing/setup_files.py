"""Reads what a setup.py or a setup.cfg requires, without running anything."""

import ast
import configparser
import re
import warnings
from contextlib import suppress
from pathlib import Path

from envbuild.common.errors import InputError
from envbuild.common.files import display_path, read_text
from envbuild.common.yamltext import Node
from envbuild.importing.found import Found
from envbuild.project.pyproject import read_pyproject
from envbuild.project.requirements.model import Requirement
from envbuild.project.requirements.requirements_file import read_lines, read_requirements

_DEEPEST_VALUE = 10


def has_setup_files(folder: Path) -> bool:
    """Whether they describe a package. A setup.cfg often only sets up linters, and a setup.py may be any script."""
    script, configuration = folder / "setup.py", folder / "setup.cfg"
    if script.is_file():
        return re.search(r"\bsetup\s*\(", read_text(script)) is not None
    return configuration.is_file() and _configuration(configuration).has_option("metadata", "name")


def read_declared_by(folder: Path, found: Found) -> None:
    """Note what the local package in this folder requires itself, in whichever file it says so."""
    toml = read_pyproject(folder)
    found.python_limits.append(toml.table("project").text("requires-python"))
    found.declared += read_lines(toml.table("project").nodes("dependencies"), lenient=True).packages
    from_files = toml.table("tool", "setuptools", "dynamic", "dependencies").values.get("file", [])
    for name in [from_files] if isinstance(from_files, str) else from_files:
        found.declared += _in_file(folder / str(name))
    if (folder / "setup.cfg").is_file():
        _read_configuration(folder / "setup.cfg", found)
    if (folder / "setup.py").is_file():
        _read_script(folder / "setup.py", found)


def _in_file(path: Path) -> list[Requirement]:
    return read_requirements(Node(str(path), path, 0), lenient=True).packages if path.is_file() else []


def _configuration(path: Path) -> configparser.ConfigParser:
    parser = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=("#",))
    try:
        parser.read_string(read_text(path), display_path(path))
    except configparser.Error as error:
        raise InputError(f"{display_path(path)} is not valid: {error.message}", "repair it") from error
    return parser


def _read_configuration(path: Path, found: Found) -> None:
    parser = _configuration(path)
    found.python_limits.append(parser.get("options", "python_requires", fallback=""))
    text = parser.get("options", "install_requires", fallback="")
    if text.startswith("file:"):
        for name in text.removeprefix("file:").split(","):
            found.declared += _in_file(path.parent / name.strip())
        return
    lines = [Node(line, path, 0) for line in text.split("\n" if "\n" in text else ";") if line.strip()]
    found.declared += read_lines(lines, lenient=True).packages


def _read_script(path: Path, found: Found) -> None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # old scripts have escapes that today's Python remarks on
            tree = ast.parse(read_text(path))
    except (SyntaxError, ValueError, RecursionError) as error:
        raise InputError(f"{display_path(path)} is not valid Python: {error}", "repair it") from error
    variables: dict[str, list[ast.expr]] = {}
    arguments = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
            variables.setdefault(node.targets[0].id, []).append(node.value)
        elif isinstance(node, ast.keyword) and node.arg:
            arguments[node.arg] = node.value
    with suppress(KeyError, ValueError):
        found.python_limits += [text.raw() for text in _texts(arguments["python_requires"], variables, path)]
    if "install_requires" not in arguments:
        return
    try:
        found.declared += read_lines(_texts(arguments["install_requires"], variables, path), lenient=True).packages
    except ValueError:
        _guess_the_file(tree, arguments["install_requires"], path, found)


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


def _guess_the_file(tree: ast.AST, requires: ast.expr, path: Path, found: Found) -> None:
    """Most scripts that compute their requirements read them from a file."""
    place = Node("", path, requires.lineno).place
    for part in (requires, tree):
        texts = [node.value for node in ast.walk(part) if isinstance(node, ast.Constant)]
        names = [text for text in texts if isinstance(text, str) and re.fullmatch(r"[\w./-]{1,200}\.txt", text)]
        files = sorted((name for name in names if "req" in name and (path.parent / name).is_file()), key=len)
        if files:
            found.declared += _in_file(path.parent / files[0])
            found.notes.append(f"assumed: {place} takes its `install_requires` from {files[0]}")
            return
    found.notes.append(f"not read: {place} computes its `install_requires`; if it needs one torch, pass --torch")
