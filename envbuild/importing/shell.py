"""Reads the install commands of pip, conda and apt, as a Dockerfile, a cog.yaml or a README has them."""

import os
import re
import shlex
from itertools import pairwise
from pathlib import Path

from envbuild.common.files import absolute
from envbuild.common.yamltext import Node
from envbuild.importing.apt import read_apt_packages
from envbuild.importing.commands import has_conditions, plain_words, split_commands
from envbuild.importing.conda import read_conda_lines
from envbuild.importing.found import Found
from envbuild.project.folders.recognition import is_unfetched_submodule
from envbuild.project.project import Project
from envbuild.project.requirements.requirements_file import read_lines

# What follows each of these is the installer's arguments.
_INSTALLERS = {
    "pip": re.compile(r"(\S*python[\d.]* -m |uv )?(\S*/)?(pip[\d.]*|mim) (-\S+ )*install(?= |$)"),
    "conda": re.compile(r"(\S*/)?(conda|mamba|micromamba) (install|create)(?= |$)"),
    "apt": re.compile(r"apt(-get)? (-\S+ )*install(?= |$)"),
}
_CONDA_WITH_VALUE = ("-n", "--name", "-p", "--prefix", "-c", "--channel", "--clone", "--solver")
_ADDS_AN_APT_SOURCE = re.compile(r"(add-apt|apt-add)-repository .*(ppa:|://)|sources\.list\.d/.*\.list")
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


def read_shell(line: Node, found: Found) -> None:
    """Add what its commands install, and name every other command that does something."""
    try:
        commands, has_alternatives = split_commands(line.raw())
    except ValueError as error:
        found.leave_out(line, str(error))
        return
    if has_alternatives or has_conditions(commands):
        found.leave_out(line, "it has conditions")
        return
    folder: Path | None = line.file.parent
    for command in commands:
        text = " ".join(command)
        if command[0] in ("cd", "pushd"):
            folder = None
        if installer_of(command):
            read_install(command, line, found, folder)
        elif not _HOUSEKEEPING.fullmatch(" ".join(plain_words(command))) or _ADDS_AN_APT_SOURCE.search(text):
            found.has_other_apt_sources |= bool(_ADDS_AN_APT_SOURCE.search(text)) and not text.startswith("rm ")
            found.leave_out(line.with_value(text))


def installer_of(command: list[str]) -> tuple[str, list[str]] | None:
    """`pip`, `conda` or `apt` with its arguments, if this is an install command."""
    words = plain_words(command)
    for installer, pattern in _INSTALLERS.items():
        if start := pattern.match(" ".join(words)):
            return installer, words[len(start[0].split()) :]
    return None


def read_install(command: list[str], line: Node, found: Found, folder: Path | None) -> None:
    """`folder` is where the command's paths start, if that is known."""
    installer, arguments = installer_of(command) or ("", [])
    if installer == "pip":
        _read_pip(arguments, line, found, folder)
    elif installer == "conda":
        _read_conda(arguments, line, found)
    elif installer == "apt":
        read_apt_packages(_without_options(arguments, ("-o", "-t"), line), found)


def _read_conda(arguments: list[str], line: Node, found: Found) -> None:
    for file in _values_of("--file", arguments):
        found.leave_out(line.with_value(f"--file {file}"), "name that file after --from")
    read_conda_lines(_without_options(arguments, (*_CONDA_WITH_VALUE, "--file", "-f"), line), found)


def _values_of(option: str, arguments: list[str]) -> list[str]:
    values = [value for before, value in pairwise(arguments) if before == option]
    return values + [word.partition("=")[2] for word in arguments if word.startswith(f"{option}=")]


def _without_options(arguments: list[str], with_value: tuple[str, ...], line: Node) -> list[Node]:
    pairs = pairwise(["", *arguments])
    return [line.with_value(word) for before, word in pairs if before not in with_value and not word.startswith("-")]


def _read_pip(arguments: list[str], line: Node, found: Found, folder: Path | None) -> None:
    entries = []
    settings = ""  # as with pip, they hold for each package that the command names
    waiting = list(arguments)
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
        located = _on_this_host(option, value, folder)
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


def _on_this_host(option: str, value: str, folder: Path | None) -> str | None:
    """The value, with a path in the image turned into the file that was likely copied there. None if there is none."""
    is_file = option in ("-r", "--requirement", "-c", "--constraint")
    is_path = is_file or option in ("-e", "--editable") or value.startswith(".") or value.endswith(".whl")
    is_path = is_path or "/" in value.partition(";")[0]
    if "://" in value:
        return None if is_file else value
    if not is_path:
        return value
    path, bracket, extras = value.partition("[")
    if folder is None:
        return None
    for context in (folder, folder.parent) if folder.name.lower() in ("docker", ".devcontainer") else (folder,):
        candidate = absolute(os.path.basename(path) if os.path.isabs(path) else path, context)
        if candidate.is_file() or Project(candidate).can_be_built or is_unfetched_submodule(candidate):
            return f"{candidate}{bracket}{extras}"
    return None
