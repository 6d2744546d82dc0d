"""Goes through a repository's instructions as a reader would: what they install, and which scripts they run."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from envbuild.common import limits
from envbuild.common.errors import InputError
from envbuild.common.files import absolute
from envbuild.common.yamltext import Node
from envbuild.importing.commands import has_conditions, plain_words, script_lines, split_commands
from envbuild.importing.readme.checkout import Checkout
from envbuild.importing.readme.launchers import python_script, shell_script
from envbuild.importing.readme.snippets import Snippet, snippets_in, text_of
from envbuild.importing.shell import installer_of
from envbuild.profile.own_code import MainModule
from envbuild.project.code.files import CodeFiles
from envbuild.project.code.source_file import code_cells
from envbuild.project.folders.recognition import head_of

_README = re.compile(r"readme([._-]en)?(\.(md|markdown|rst|txt))?", re.IGNORECASE)
_INSTALL_GUIDE = re.compile(r"(install(ation)?|get(ting)?[_-]?started|setup)(\.(md|rst|txt))?", re.IGNORECASE)
_INSTALL_SCRIPT = re.compile(r"(\w+[_-])?(install|setup|env(ironment)?|requirements)([_-]\w+)?\.sh", re.IGNORECASE)
_ABOUT_INSTALLING = re.compile(r"install|requirement|dependenc|set[ -]?up|environment|prerequisite", re.IGNORECASE)
_ABOUT_STARTING = re.compile(r"get(ting)? started|quick ?start|usage|prepar", re.IGNORECASE)
_OTHER_SYSTEM = re.compile(
    r"\b(windows|mac ?os|macs?|osx|apple|rocm[\d.]*|amd|npu|ascend|xpu|tpu|intel|jetson|raspberry)\b"
    r"|win_amd64|macosx|cpu[ -]?only|/whl/cpu|\+cpu",
    re.IGNORECASE,
)
_THIS_SYSTEM = re.compile(r"linux|ubuntu|nvidia", re.IGNORECASE)
_OPTIONAL = re.compile(
    r"optional|\bif\b(?! not| necessary| needed| you (have ?n.t|have not|do ?n.t have|do not have))"
    r"|\b(in case|only (for|if|needed)|(may|might)(?! need)|alternatively|faq|troubleshoot\w*|issues?|errors?)\b"
    r"|\b(contribut\w+|develop(ers?|ment)|dev|docs|documentation|tests|lint\w*|news|changelog)\b",
    re.IGNORECASE,
)
_PROMPT = re.compile(r"^\s*(\([\w.-]+\) ?)?(\$ |> |% |[!%](?=[a-z]))")
# A comment, or a remark in parentheses after the command.
_REMARK = re.compile(r"""\s(#(?![^"']*["']\s*\\?$).*|\([A-Za-z][^()]* [^()]*\)\s*)$""")
_ENGLISH = {"or", "and", "the", "to", "for", "with", "if", "is", "it", "in", "on", "of", "a", "will", "then", "..."}
_HARMLESS = re.compile(
    r"((conda|mamba|micromamba|source) (de)?activate|(source|\.) \S*activate|conda (clean|init|config|list|update)"
    r"|\S*python[\d.]* (-m venv|-c)|virtualenv|uv (venv|sync)|(poetry|pdm|pixi) (install|shell)|uv run"
    r"|pip[\d.]* (list|show)|apt(-get)? (-\S+ )*(update|clean)"
    r"|cd|pushd|popd|ls|mkdir|echo|set|fi|done|nvidia-smi|docker|git (clone|pull))\b.*"
)
_DEEPEST_SCRIPT = 5


@dataclass(frozen=True)
class Install:
    """An install command. Its `position` is one of the repository's folders, or the git URL of another one's.

    `aside` says why it is no part of the main installation. One `for_another_system` is never followed.
    """

    words: list[str]
    line: Node
    position: Path | str
    aside: str = ""
    for_another_system: bool = False
    is_in_the_usual_section: bool = True


@dataclass
class Instructions:
    """`environments` are the files of `conda env create`. `others` are installation steps that are not read."""

    installs: list[Install] = field(default_factory=list)
    environments: list[Path] = field(default_factory=list)
    scripts: list[Path | MainModule] = field(default_factory=list)
    python_path: list[Path] = field(default_factory=list)
    others: list[Node] = field(default_factory=list)


def read_instructions(code: CodeFiles) -> Instructions:
    """Those of the README and the install guides. What they lack is looked for in the next best places."""
    top = code.folder
    reader = _Reader(code)
    readmes = sorted(_files(top, _README), key=lambda path: (len(path.stem), path.suffix.lower() != ".md"))[:1]
    guides = [path for folder in (".", "docs", "doc", "docs/en") for path in _files(top / folder, _INSTALL_GUIDE)]
    for path in (*readmes, *guides):
        reader.read_document(path)
    if not reader.result.installs:
        for path in [*_files(top, _INSTALL_SCRIPT), *_files(top / "scripts", _INSTALL_SCRIPT)][:1]:
            reader.read_script(path, _Place(top))
    if not reader.result.scripts:
        for path in (linked for readme in readmes for linked in _linked_documents(readme)):
            reader.read_document(path, aside="it is in a further document")
    if not any(path.suffix == ".py" for path in code.paths):
        for path in code.paths:
            if path.suffix == ".ipynb":
                reader.read_notebook(path)
    return reader.finish()


def _files(folder: Path, pattern: re.Pattern[str]) -> list[Path]:
    names = os.listdir(folder) if os.path.isdir(folder) and os.access(folder, os.R_OK) else []
    return [folder / name for name in sorted(names) if pattern.fullmatch(name) and os.path.isfile(folder / name)]


def _linked_documents(readme: Path) -> Iterator[Path]:
    for link in dict.fromkeys(re.findall(r"\]\(([\w./-]{1,200}\.(?:md|rst))[)#]", text_of(readme))):
        path = absolute(link, readme.parent)
        if path.is_relative_to(readme.parent) and not _OPTIONAL.search(path.stem) and not _README.match(path.name):
            yield path


@dataclass
class _Place:
    """Where a reader of one piece of code stands, and what its surroundings say of it."""

    position: Path | str
    aside: str = ""
    for_another_system: bool = False
    is_about_installing: bool = False
    is_in_the_usual_section: bool = True
    depth: int = 0  # of shell scripts that start each other


class _Reader:
    def __init__(self, code: CodeFiles) -> None:
        self.code = code
        self.top = code.folder
        self.result = Instructions()
        self.checkout = Checkout(code.folder)
        self.read_files: set[Path] = set()
        self.is_installed = False  # whether a script has been run after the main installation
        self.has_had_its_section = False  # whether that was under a heading such as "Installation"

    def finish(self) -> Instructions:
        """Where a section says how to install, a command in any other section is for something else."""
        installs = self.result.installs
        if any(one.is_in_the_usual_section and not (one.aside or one.for_another_system) for one in installs):
            self.result.installs = [
                one if one.is_in_the_usual_section or one.aside else replace(one, aside="it is in another section")
                for one in installs
            ]
        return self.result

    def read_document(self, path: Path, aside: str = "") -> None:
        if path not in self.read_files:
            self.read_files.add(path)
            self.is_installed = False
            place = _Place(self.top)
            for snippet in snippets_in(path):
                place = self._place_of(snippet, place, aside)
                self._read_lines(snippet.lines, place)

    def read_notebook(self, path: Path) -> None:
        cells = code_cells(head_of(path, limits.DOCUMENT_BYTES))
        lines = [Node(line, path, 0) for cell in cells for line in cell.split("\n") if line.startswith(("!", "%"))]
        self._read_lines(tuple(lines), _Place(self.top))

    def read_script(self, path: Path, caller: _Place) -> None:
        if path not in self.read_files and caller.depth < _DEEPEST_SCRIPT:
            self.read_files.add(path)
            lines = (Node(line, path, number) for number, line in enumerate(text_of(path).split("\n"), 1))
            self._read_lines(tuple(lines), replace(caller, depth=caller.depth + 1, is_about_installing=False))

    def _place_of(self, snippet: Snippet, before: _Place, aside: str) -> _Place:
        """A block starts at the top again, but a command in a sentence stays in the clone that it follows."""
        said = [*snippet.headings[1:-1], *snippet.headings[-1:], snippet.lead]  # the first heading is the title
        if not aside and any(map(_OPTIONAL.search, said)):
            aside = "it seems optional"
        sections = " ".join((snippet.lines[0].file.stem, *(snippet.headings[1:] or snippet.headings)))
        return _Place(
            before.position if snippet.is_inline and isinstance(before.position, str) else self.top,
            aside,
            for_another_system=any(map(_is_for_another_system, said)),
            is_in_the_usual_section=bool(_ABOUT_INSTALLING.search(sections) or _ABOUT_STARTING.search(sections)),
            is_about_installing=not snippet.is_inline and any(map(_ABOUT_INSTALLING.search, snippet.headings[-1:])),
        )

    def _read_lines(self, lines: tuple[Node, ...], place: _Place) -> None:
        remarks: dict[int, str] = {}
        comment = ""
        cleaned = []
        for line in lines:
            text = _PROMPT.sub("", line.raw()[: limits.VALUE_CHARACTERS]).strip()
            remark = _REMARK.search(text) if len(text) < 1_000 else None
            comment = text if text.startswith("#") else comment if text else ""
            remarks[line.line] = f"{comment} {remark[0] if remark else ''}"
            cleaned.append(line.with_value(text[: remark.start()] if remark else text))
        try:
            for line in script_lines(cleaned):
                self._read_line(line, place, remarks[line.line])
        except InputError:  # a here-document has no end, so the rest is its text
            self.result.others.append(cleaned[-1].with_value("what follows a here-document that never ends"))

    def _read_line(self, line: Node, place: _Place, remark: str) -> None:
        try:
            commands, has_alternatives = split_commands(line.raw())
        except ValueError:
            if installer_of(line.raw().split()):
                self.result.others.append(line)
            return
        aside = place.aside
        if has_alternatives or has_conditions(commands):
            aside = "it has conditions"
        elif _OPTIONAL.search(remark):
            aside = "it seems optional"
        is_foreign = place.for_another_system or _is_for_another_system(f"{remark} {line.raw()}")
        for command in commands:
            self._note_python_path(command)
            if words := plain_words(command):
                step = line.with_value(" ".join(command))
                place.position = self.checkout.after(words, place.position)
                self._read_command(words, step, replace(place, aside=aside, for_another_system=is_foreign))

    def _read_command(self, words: list[str], line: Node, place: _Place) -> None:
        folders = [folder for folder in (place.position, self.top, line.file.parent) if isinstance(folder, Path)]
        if re.fullmatch(r"python[\d.]* (\./)?setup\.py (build )?(install|develop)\b.*", " ".join(words)):
            words = ["pip", "install", "-e", "."]
        if len(words) == 1 and re.fullmatch(r"[A-Za-z][\w.-]*==\d[\w.]*", words[0]):
            words, place = ["pip", "install", *words], replace(place, aside="it is only mentioned")
        if installer_of(words):
            self._add_install(words, line, place)
        elif environment := self._environment(words, folders):
            self.result.environments.append(environment)
        elif isinstance(place.position, str):  # its scripts are not this repository's
            self._add_other(words, line, place)
        elif script := python_script(words, folders, self.code):
            if script not in self.result.scripts and not place.for_another_system:
                self.result.scripts.append(script)
            self.is_installed = bool(self.result.installs) and (self.is_installed or not place.is_about_installing)
        elif shell := shell_script(words, folders, self.code):
            self.read_script(shell, place)
        else:
            self._add_other(words, line, place)

    def _add_install(self, words: list[str], line: Node, place: _Place) -> None:
        if _ENGLISH.intersection(words) or not "".join(words).isascii():  # prose goes on after the command
            self.result.others.append(line)
            return
        aside = place.aside
        if not aside and self.is_installed and (self.has_had_its_section or not place.is_about_installing):
            aside = "it is for a later step"
        self.has_had_its_section |= place.is_about_installing and not aside
        install = Install(words, line, place.position, aside, place.for_another_system, place.is_in_the_usual_section)
        self.result.installs.append(install)

    def _add_other(self, words: list[str], line: Node, place: _Place) -> None:
        text = " ".join(words)
        is_a_step = place.is_about_installing or re.search(r"^\S+ (\S+ )?((un)?install|setup\.py)\b", text)
        if not is_a_step or not re.fullmatch(r"[a-z./][\w./-]*", words[0]) or _HARMLESS.fullmatch(text):
            return
        if place.for_another_system:
            self._add_install(words, line, place)
        else:
            self.result.others.append(line)

    def _environment(self, words: list[str], folders: list[Path]) -> Path | None:
        if not re.match(r"(conda|mamba|micromamba) env (create|update)", " ".join(words)):
            return None
        names = [word.rpartition("=")[2] for word in words if word.endswith((".yml", ".yaml"))] or ["environment.yml"]
        return next(filter(os.path.isfile, (absolute(names[0], folder) for folder in folders)), None)

    def _note_python_path(self, command: list[str]) -> None:
        for word in command:
            if word.startswith("PYTHONPATH="):
                parts = re.sub(r"\$\{?PWD\}?|\$\(pwd\)|`pwd`", ".", word.partition("=")[2]).split(":")
                folders = [absolute(part, self.top) for part in parts]
                self.result.python_path += [
                    one for one in folders if one.is_relative_to(self.top) and os.path.isdir(one)
                ]


def _is_for_another_system(text: str) -> bool:
    return bool(_OTHER_SYSTEM.search(text)) and not _THIS_SYSTEM.search(text)
