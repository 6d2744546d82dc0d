"""Takes the `pip install` commands out of a line of shell, as a Dockerfile or a cog.yaml has it. Nothing is run."""

import os
import re
import shlex
from pathlib import Path

from envbuild.common.files import absolute
from envbuild.common.yamltext import Node
from envbuild.importing.found import Found
from envbuild.project.project import Project
from envbuild.project.requirements.requirements_file import read_lines

_PIP = re.compile(r"(?:sudo )?(?:\w+=\S* )*(?:\S*python[\d.]* -m |uv )?(?:\S*/)?pip[\d.]* (?:-\S+ )*install(?: |$)")
_CARRIED_OVER = ("-r", "--requirement", "-c", "--constraint", "-e", "--editable", "-f", "--find-links", "-i")
_CHOICES = ("--index-url", "--extra-index-url", "--no-binary", "--only-binary", "--all-releases", "--only-final")
_FLAGS = ("--pre", "--no-index", "--require-hashes")
_OTHERS_WITH_VALUE = re.compile(
    r"--(timeout|default-timeout|retries|trusted-host|target|prefix|root|python|proxy|cert|cache-dir|progress-bar"
    r"|root-user-action|upgrade-strategy|index-strategy|config-settings|global-option|use-feature|use-deprecated"
    r"|src|torch-backend)|-[tCp]"
)
# These change what pip installs, so their loss is worth a note.
_WORTH_A_NOTE = ("--no-deps", "--global-option", "--torch-backend")
_TOOLS = ("pip", "setuptools", "wheel", "uv")
_HOUSEKEEPING = re.compile(r"(apt(-get)? (-\S+ )*(update|clean|autoremove)|rm|set|true|echo|pip[\d.]* cache)\b.*")
# An escape, a text in quotes, what opens a substitution or a sum, what joins two streams, an operator, or a character.
_PIECE = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*"|`[^`]*`|[$<>(]\(|[<>]&|&>|\|\||.""", re.DOTALL)
_CHANGE_OF_DEPTH = {"(": 1, "$(": 1, "<(": 1, ">(": 1, "((": 2, ")": -1}


def read_shell(line: Node, found: Found) -> None:
    """Add what its pip commands install, and name every other command that does something."""
    try:
        commands, has_alternatives = _split(line.raw())
    except ValueError as error:
        found.leave_out(line, str(error))
        return
    # What stands in a condition or a loop may never have run.
    if has_alternatives or any(word in ("if", "case", "for", "while") for command in commands for word in command):
        found.leave_out(line, "it has conditions")
        return
    has_moved = False
    for command in commands:
        text = " ".join(command)
        has_moved = has_moved or command[0] in ("cd", "pushd")
        if _PIP.match(text):
            _read_pip(command[command.index("install") + 1 :], line, found, has_moved=has_moved)
        elif not _HOUSEKEEPING.fullmatch(text):
            found.leave_out(line.with_value(text))


def _split(text: str) -> tuple[list[list[str]], bool]:
    """The words of each command, and whether there is an || among them.

    shlex cannot do this: it ends a command inside $(...) and $((...)), and at an operator that stands in quotes.
    """
    commands = [[""]]
    has_alternatives = False
    depth = 0  # of the parentheses that are part of a word
    for piece in _PIECE.findall(text):
        words = commands[-1]
        if depth or piece in ("$(", "<(", ">(", "(("):
            depth += _CHANGE_OF_DEPTH.get(piece, 0)
            words[-1] += piece
        elif piece in ("'", '"'):
            raise ValueError("a quote is not closed")
        elif piece in ("&", "|", "||", ";", "(", ")"):
            has_alternatives = has_alternatives or piece == "||"
            commands.append([""])
        elif piece.isspace():
            words.append("")
        else:
            words[-1] += "".join(shlex.split(piece)) if piece[0] in "'\"\\" else piece
    if depth:
        raise ValueError("a parenthesis is not closed")
    return [[word for word in words if word] for words in commands if any(words)], has_alternatives


def _read_pip(arguments: list[str], line: Node, found: Found, *, has_moved: bool) -> None:
    entries = []
    settings = ""  # as with pip, they hold for each package that the command names
    waiting = [word for word in arguments if not re.fullmatch(r"\d?>&\d", word)]
    while waiting:
        word = waiting.pop(0)
        option, _, value = word.partition("=") if word.startswith("--") else (word, "", "")
        takes_value = option in (*_CARRIED_OVER, *_CHOICES) or _OTHERS_WITH_VALUE.fullmatch(option)
        if takes_value and not value and waiting:
            value = waiting.pop(0)
        if option in (*_CARRIED_OVER, *_CHOICES, *_FLAGS):
            entries.append((option, value))
        elif option in ("--config-settings", "-C") and "$" not in value:
            settings += f" --config-settings={shlex.quote(value)}"
        elif not word.startswith("-"):
            entries.append(("", word))
        elif option in _WORTH_A_NOTE or word.startswith(("--config-settings", "-C")):
            found.leave_out(line.with_value(f"{option} {value}".strip()))
    lines = []
    for option, value in entries:
        located = _on_this_host(option, value, line.file.parent, has_moved=has_moved)
        if re.search(r"[$`]|^[<>]\(", value) or located is None:
            found.leave_out(line.with_value(f"{option} {value}".strip()), "what it names is not known here")
        elif option or re.split(r"[^\w.-]", value)[0] not in _TOOLS:
            is_package = option in ("", "-e", "--editable")
            lines.append(line.with_value(f"{option} {located}".strip() + (settings if is_package else "")))
    file = read_lines(lines, lenient=True)
    # As with pip, a later command replaces what an earlier one installed. Each command has indexes of its own.
    names = {entry.name for entry in file.packages if entry.specifier or entry.location} - {""}
    found.packages = [entry for entry in found.packages if entry.name not in names]
    found.add_file(file)


def _on_this_host(option: str, value: str, folder: Path, *, has_moved: bool) -> str | None:
    """The value, with a path in the image turned into the file that was likely copied there. None if there is none."""
    is_file = option in ("-r", "--requirement", "-c", "--constraint")
    is_path = is_file or option in ("-e", "--editable") or value.startswith((".", "/")) or value.endswith(".whl")
    if "://" in value:
        return None if is_file else value
    if not is_path:
        return value
    path, bracket, extras = value.partition("[")
    if has_moved:
        return None
    for context in (folder, folder.parent) if folder.name.lower() in ("docker", ".devcontainer") else (folder,):
        candidate = absolute(os.path.basename(path) if os.path.isabs(path) else path, context)
        if candidate.is_file() or Project(candidate).can_be_built:
            return f"{candidate}{bracket}{extras}"
    return None
