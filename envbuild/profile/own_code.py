"""The keys that name the user's own code for validation: `scripts` and `checks`."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from envbuild.common import limits
from envbuild.common.files import relative
from envbuild.common.yamltext import Node, plain_spaces
from envbuild.profile.values import names_of

_PYTHON = re.compile(r"python[\d.]*\s+(-u\s+)?")
# What the top of a project has. The first are surer signs.
_MARKS_OF_A_TOP = ((".git", "pyproject.toml", "setup.py"), ("requirements.txt", "README.md"))


@dataclass(frozen=True)
class MainModule:
    """An entry of `scripts` that is started as `python -m NAME`."""

    name: str


@dataclass(frozen=True)
class CommandCheck:
    """An entry of `checks` that is a command for bash."""

    command: str


def read_scripts(node: Node) -> tuple[Path | MainModule, ...]:
    entries = node.few_items() if isinstance(node.value, list) else names_of(node)
    return tuple(map(_read_script, entries))


def _read_script(node: Node) -> Path | MainModule:
    if node.path().is_file():
        return _python_file(node)
    text = node.text()
    if python := _PYTHON.match(text):  # people paste the command
        text = text[python.end() :]
    if re.search(r"\s-|\.py\s", text) or re.match(r"-m\s*\S+\s", text):
        fix = "name the script alone. To run it with arguments, add `checks: [{run: COMMAND}]`"
        node.refuse(f"{node.text()!r} has arguments, and only a script's imports are run", fix)
    if text.startswith("-m"):
        name = node.with_value(text.removeprefix("-m"))
        return MainModule(name.matching(r"\w+(\.\w+)*", "a module's name", "write it as `-m package.module`"))
    return _python_file(node.with_value(text))


def _python_file(node: Node) -> Path:
    path = node.path()
    if path.suffix.lower() not in ("", ".py"):
        fix = "name a .py file, or write `-m package.module`. Any other program goes under `checks`, as {run: COMMAND}"
        node.refuse(f"{node.text()!r} is not a Python script", fix)
    return path


def write_scripts(scripts: tuple[Path | MainModule, ...], folder: Path) -> list[str]:
    return [relative(script, folder) if isinstance(script, Path) else f"-m {script.name}" for script in scripts]


def script_name(script: Path | MainModule, folder: Path) -> str:
    """What a report calls the script."""
    return write_scripts((script,), folder)[0].removeprefix("./")


def read_checks(node: Node) -> tuple[Path | CommandCheck, ...]:
    return tuple(_read_command(item) if isinstance(item.value, dict) else item.path() for item in node.few_items())


def _read_command(node: Node) -> CommandCheck:
    run = node.fields(["run"])["run"]
    if run.empty:
        run.refuse("`run` has no command", "write it as {run: python train.py --steps 1}")
    if len(run.raw().encode()) > limits.VALUE_CHARACTERS:
        run.refuse("the command is over 10 kB", "put it in a script, and run that")
    return CommandCheck(plain_spaces(run.raw()).strip())


def write_checks(checks: tuple[Path | CommandCheck, ...], folder: Path) -> list[str | dict[str, str]]:
    return [relative(check, folder) if isinstance(check, Path) else {"run": check.command} for check in checks]


def folder_of_code(profiles_folder: Path, paths: list[Path]) -> Path:
    """The profile's folder, if it holds these scripts and projects. Else the top of the project that does."""
    if all(path.is_relative_to(profiles_folder) for path in paths):
        return profiles_folder
    shared = Path(os.path.commonpath([path if path.is_dir() else path.parent for path in paths]))
    # A home may be a checkout too, of its owner's settings.
    folders = [shared, *(folder for folder in shared.parents if not Path.home().is_relative_to(folder))]
    for marks in _MARKS_OF_A_TOP:
        for folder in folders:
            if any((folder / mark).exists() for mark in marks):
                return folder
    return shared
