"""Runs the user's own code: the profile's `checks`, and the imports of its `scripts`."""

from __future__ import annotations

import os
import re
import sys
import tempfile
from typing import Callable

from ..fixes import Finding, advice, detail_of
from ..outcomes import NO_GPU, CheckContext, Json, last_lines
from ..packages.audit import Audit
from ..packages.diagnosis import ImportDiagnosis
from ..packages.excuses import reason_to_wait
from ..packages.imports import Attempt
from ..packages.installed import distributions
from ..packages.tracebacks import errors_in
from ..processes import Ended, Runner
from ..scripts.project import ProjectCopy, unpack_project
from .own_scripts import ScriptChecks

_SKIP_STATUS = 77
_NO_PROJECT = "not checked: the project's code is not in the image. Run `envbuild validate PROFILE` where that code is"
_ASSERTS_A_GPU = re.compile(r"^\s*assert .*cuda\.(is_available|device_count)\(.*\n([ ^~]*\n)?AssertionError", re.M)
_NO_SUCH_FILE = re.compile(r"No such file|not found|does not exist|File(NotFound|Exists)Error", re.IGNORECASE)


class OwnCodeChecks:
    """`cards`, `timeout` and `record` are as for PackageChecks."""

    def __init__(self, context: CheckContext, cards: str, timeout: float, record: Callable[..., None]) -> None:
        self.context = context
        self.cards = cards
        self.timeout = timeout
        self.record = record
        self._diagnosis: ImportDiagnosis | None = None

    def diagnosis(self) -> ImportDiagnosis:
        if self._diagnosis is None:
            self._diagnosis = ImportDiagnosis(Audit(self.context, distributions()))
        return self._diagnosis

    def run(self) -> None:
        expected = self.context.expected
        for path in expected.get("checks", ()):
            self._check_file(path)
        scripts, commands = expected.get("scripts", []), expected.get("commands", [])
        names = [f"run:{number}" for number in range(1, len(commands) + 1)]
        project = unpack_project() if scripts or commands else None
        if project is None:
            for name in [*(f"script:{script}" for script in scripts), *names]:
                self.record(name, "warn", _NO_PROJECT)
            return
        self.context.facts["had_project"] = True
        runner = self._runner(project.variables)
        ScriptChecks(project, runner, self.diagnosis, expected.get("skip_imports", [])).run(scripts, self.record)
        for name, command in zip(names, commands):
            self._check_command(name, command, project, runner)

    def _runner(self, variables: dict[str, str]) -> Runner:
        runner = Runner(self.cards, self.timeout)
        # Unbuffered, so that what it printed comes before the error that ended it.
        runner.env.update(variables, PYTHONUNBUFFERED="1")
        runner.env.pop("PYTHONOPTIMIZE", None)  # it would turn off the assertions
        return runner

    def _check_file(self, path: str) -> None:
        """One of the `checks` scripts exits 0. It is skipped if it exits 77, or needs a GPU that is hidden."""
        name = f"check:{os.path.basename(path)}"
        with tempfile.TemporaryDirectory() as folder:
            ended = self._runner({}).run([sys.executable, path], folder)
        errors = errors_in(ended.output)
        if ended.status == 1 and not self.cards and _torch_wants_a_gpu(errors):
            self.record(name, "skip", f"it needs a GPU: {_said(errors[0])}")
        else:
            self._judge(name, "", ended, errors)

    def _check_command(self, name: str, command: str, project: ProjectCopy, runner: Runner) -> None:
        ended = runner.run(["bash", "-ec", command], project.folders[0])
        errors = errors_in(ended.output)
        label = f"`{last_lines(command, 5)[:100]}`: "
        if ended.status in (0, _SKIP_STATUS, None):
            self._judge(name, label, ended, errors)
            return
        # With no traceback, the last lines are all that a program says of why it ended.
        final = errors or [{"type": "output", "message": last_lines(ended.output)}]
        said = _said(final[0])
        asserts_a_gpu = not self.cards and (_torch_wants_a_gpu(errors) or _ASSERTS_A_GPU.search(ended.output))
        reason = reason_to_wait(Attempt("", "", final), has_gpu=bool(self.cards))
        lacking = [path for path in project.absent() if _names(said, path)] if _NO_SUCH_FILE.search(said) else []
        if asserts_a_gpu or (reason and not self.cards and "GPU" in reason):
            self.record(name, "skip", f"{label}it ran until it needed a GPU: {said}")
        elif "Read-only file system" in said:
            self.record(name, "warn", f"{label}not checked: it writes where validation lets nothing change ({said})")
        elif reason:
            self.record(name, "warn", f"{label}not checked: {reason} ({said})")
        elif lacking:
            self.record(name, "warn", f"{label}not checked: it uses {lacking[0]}, which could not be brought here")
        else:
            self._judge(name, label, ended, errors, f"{project.folders[0]}/")

    def _judge(self, name: str, label: str, ended: Ended, errors: list[Json], folder: str = "") -> None:
        """`folder` is cut from the paths in the report."""
        if ended.status == 0:
            self.record(name, "pass", label + (last_lines(ended.output, 1) or "exit status 0"))
            return
        if ended.status == _SKIP_STATUS:
            self.record(name, "skip", label + (last_lines(ended.output, 1) or "the script skipped itself"))
            return
        if ended.status is None:
            fix = advice("make it shorter, or raise the setting `check_timeout`")
            finding = Finding(f"{label}it {ended.death}", fix, breaks=True)
        else:
            how = f"exit status {ended.status}: {last_lines(ended.output)}" if ended.status > 0 else f"it {ended.death}"
            if errors and folder:
                how = f"{_innermost_line(ended.output, folder)}{_said(errors[0])}".replace(folder, "")
            finding = self.diagnosis().of_errors(label + how, errors, ended.output)
        self.record(name, "fail", detail_of([finding]), [finding])


def _said(error: Json) -> str:
    message = " ".join(error["message"].split())[:400].rstrip(".")
    return f"{error['type']}: {message}" if message else str(error["type"])


def _torch_wants_a_gpu(errors: list[Json]) -> bool:
    """Whether it ended with torch's own error for that. A traceback's reader drops the `torch.` of its classes."""
    return bool(errors) and any(NO_GPU.match(prefix + _said(errors[0])) for prefix in ("", "torch."))


def _names(message: str, path: str) -> bool:
    """Whether the message has a path with this file or folder in it."""
    name = os.path.basename(path)
    return name in message and bool(re.search(rf"(?<![\w.-]){re.escape(name)}(?![\w.-])", message))


def _innermost_line(output: str, folder: str) -> str:
    """The last line of the project's own in a traceback, as `FILE:LINE: `. Before 3.9, a script's path is relative."""
    frames = re.findall(r'^.*File "([^"<]+)", line (\d+)', output, re.MULTILINE)
    own = [f"{path}:{line}: " for path, line in frames if path.startswith(folder) or not os.path.isabs(path)]
    return own[-1] if own else ""
