"""Which of the repository's scripts a command starts."""

import os
import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from envbuild.common.files import absolute
from envbuild.profile.own_code import MainModule
from envbuild.project.code.files import CodeFiles
from envbuild.project.code.reach import module_file

# Programs among whose arguments the first Python file or module is what they start.
_LAUNCHERS = re.compile(
    r"i?python[\d.]*|\$\{?PY\w*\}?|torchrun|accelerate|deepspeed|mpirun|mpiexec|horovodrun|srun|colossalai|composer"
    r"|torchpack|fabric|streamlit|gradio|xvfb-run|uv|poetry|pdm|pixi"
)
_SHELLS = ("bash", "sh", "zsh", "source", ".", "sbatch")
_TOOLS = ("-c", "pytest", "unittest", "pip", "setup.py")


def python_script(words: list[str], folders: Sequence[Path], code: CodeFiles) -> Path | MainModule | None:
    """`folders` are those in which the command may be meant to run."""
    if words[0].endswith(".py") and words[0].startswith("./") and words[1:]:
        return _file(words[0], folders, code)
    if not _LAUNCHERS.fullmatch(os.path.basename(words[0])):
        return None
    for before, word in pairwise(words):
        if os.path.basename(word) in _TOOLS:
            return None
        if word.endswith(".py"):
            return _file(word, folders, code)
        if before in ("-m", "--module") and re.fullmatch(r"\w+(\.\w+)*", word) and main_file(word, code.folder):
            return MainModule(word)
    return None


def main_file(module: str, top: Path) -> Path | None:
    """The file that `python -m MODULE` runs, if the repository has it."""
    files = (module_file(folder, name) for folder in (top, top / "src") for name in (f"{module}.__main__", module))
    return next((file for file in files if file and file.name != "__init__.py"), None)


def shell_script(words: list[str], folders: Sequence[Path], code: CodeFiles) -> Path | None:
    named = [word for word in (words if words[0] in _SHELLS else words[:1]) if word.endswith(".sh")]
    return _file(named[0], folders, code) if named else None


def _file(written: str, folders: Sequence[Path], code: CodeFiles) -> Path | None:
    """READMEs often leave out the `cd`, so a name that only one file has is enough."""
    if "$" in written:  # as in $(dirname $0)/train.py
        written = written.rpartition("$")[2].partition("/")[2]
    for folder in folders:
        path = absolute(written, folder)
        if path.is_relative_to(code.folder) and os.path.isfile(path):
            return path
    ending = "/" + written.removeprefix("./")
    fitting = [path for path in code.named(os.path.basename(written)) if str(path).endswith(ending)]
    return fitting[0] if len(fitting) == 1 else None
