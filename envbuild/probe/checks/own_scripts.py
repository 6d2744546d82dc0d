"""Judges the imports of the profile's `scripts`."""

from __future__ import annotations

import glob
import os
from dataclasses import replace
from typing import Callable

from ..fixes import Finding, Fix, add, advice, detail_of, set_variable
from ..outcomes import Json
from ..packages.diagnosis import ImportDiagnosis, absent_module
from ..packages.excuses import reason_to_wait
from ..packages.findings import few
from ..packages.imports import Attempt
from ..processes import PROBE, Runner
from ..scripts.events import read_script
from ..scripts.own_modules import is_installable
from ..scripts.project import ProjectCopy

_LONGEST_MESSAGE = 300
_OWN_CODE_FIX = (
    "correct the code, or fetch what it lacks, such as a git submodule. A module that must be compiled needs its "
    "folder under `extensions`"
)


class ScriptChecks:
    """`diagnosis` gives the ImportDiagnosis, which takes a while to make. `skips` is the profile's `skip_imports`."""

    def __init__(
        self, project: ProjectCopy, runner: Runner, diagnosis: Callable[[], ImportDiagnosis], skips: list[str]
    ) -> None:
        self.project = project
        self.runner = runner
        self.diagnosis = diagnosis
        self.skips = skips
        self.absent = {os.path.basename(path).partition(".")[0] for path in project.absent_code()}
        self.unseen_folders: list[str] = []

    def run(self, scripts: list[str], record: Callable[..., None]) -> None:
        readings = self.runner.each(self._read, scripts)
        # PYTHONPATH has one value, so every script gets the same fix.
        folders = [event["folder"] for events in readings for event in events if event.get("folder")]
        self.unseen_folders = list(dict.fromkeys(folders))
        for script, events in zip(scripts, readings):
            record(f"script:{script}", *self._judge(events))

    def _read(self, script: str) -> list[Json]:
        path = self.project.scripts.get(script, script)
        if script in self.project.scripts and not os.path.isfile(os.path.join(self.project.folders[0], path)):
            reason = "it is not a file of the project's folder"
            return [{"kind": "unsure", "place": script, "statement": "reading it", "reason": reason}]
        return read_script(path, self.project, self.runner)

    def _judge(self, events: list[Json]) -> tuple[str, str, list[Finding]]:
        # The same error comes from each line that imports the same thing.
        failures: dict[str, list[Json]] = {}
        waiting = []
        unsure = [f"{_where(event)}: {event['reason']}" for event in events if event["kind"] == "unsure"]
        for event in events:
            if event["kind"] != "failure" or self._is_skipped(event):
                continue
            attempt = _attempt_of(event)
            reason = reason_to_wait(attempt, has_gpu=bool(self.runner.cards))
            if reason:
                waiting.append(f"{reason}: {_where(event)}")
            elif self.absent.intersection(absent_module(attempt).split(".")):
                unsure.append(f"{_where(event)}: it is outside the project's folder, or too large to be copied")
            else:
                failures.setdefault(attempt.messages, []).append(event)
        findings = [self._finding(same) for same in failures.values()]
        if findings:
            return "fail", detail_of(findings), findings
        if unsure:
            return "warn", f"could not check {'; '.join(dict.fromkeys(unsure))}", []
        if waiting:
            return "skip", f"{waiting[0]}. Its other imports work", []
        return "pass", _account(events), []

    def _is_skipped(self, event: Json) -> bool:
        return any(f"{_module_of(event)}.".startswith(f"{name}.") for name in self.skips)

    def _finding(self, events: list[Json]) -> Finding:
        """One finding for the lines that fail alike."""
        first = events[0]
        attempt = _attempt_of(first)
        problem = f"{_where(first)} {_how_it_failed(attempt)}"
        for folder in self.project.folders:  # the copy's place would differ from run to run
            problem = problem.replace(f"{folder}/", "")
        others = {event["place"] for event in events} - {first["place"]}
        if others:
            problem += f" (also {few(others, 3)})"
        if first["folder"]:
            return Finding(f"{problem}, though the project has it", self._fix_for_unseen(first["folder"]), breaks=True)
        if first["is_own"]:
            return Finding(problem, advice(_OWN_CODE_FIX), breaks=True)
        if attempt.death:
            finding = replace(self.diagnosis().failure(attempt, None), problem=problem)
        else:
            finding = self.diagnosis().of_errors(problem, attempt.errors)
        return replace(finding, accept=_module_of(first))

    def _fix_for_unseen(self, folder: str) -> Fix:
        """For a folder of the user's that Python does not look in."""
        top = self.project.folders[0]
        if self._is_a_package_of_its_own(folder):
            path = os.path.normpath(os.path.join(self.project.from_profile, os.path.relpath(folder, top)))
            path = path if path.startswith("../") else f"./{path}"
            has_kernels = glob.glob(os.path.join(glob.escape(folder), "**", "*.cu"), recursive=True)
            return add("extensions", path) if has_kernels else add("packages", f"-e {path}")
        wanted = [os.path.relpath(one, top) for one in self.unseen_folders if not self._is_a_package_of_its_own(one)]
        value = ":".join(filter(None, [os.environ.get("PYTHONPATH"), *wanted]))
        return replace(set_variable("PYTHONPATH", value), reason="and start the script from the project's folder")

    def _is_a_package_of_its_own(self, folder: str) -> bool:
        return folder.startswith(self.project.folders[0] + "/") and is_installable(folder)


def _where(event: Json) -> str:
    return f"{event['place']}: {event['statement']}"


def _module_of(event: Json) -> str:
    """The module that the statement names, or "" for a relative one."""
    words = event["statement"].split()
    module = words[1] if words[0] in ("import", "from") else words[0].rpartition(".")[0]
    return "" if module.startswith(".") else str(module)


def _attempt_of(event: Json) -> Attempt:
    """The failure as if the user's file had run: that file leads each traceback, and the probe's are left out."""
    errors = []
    for error in event["errors"]:
        files = [file for file in error["files"] if not file.startswith((PROBE, "<"))]
        errors.append(dict(error, files=[event["path"], *files]))
    return Attempt(_module_of(event), "", errors, death=event.get("death", ""))


def _how_it_failed(attempt: Attempt) -> str:
    if attempt.death:
        return attempt.death.rstrip(".")
    error = attempt.errors[0]
    return f"fails with {error['type']}: {' '.join(error['message'].split())[:_LONGEST_MESSAGE].rstrip('.')}"


def _account(events: list[Json]) -> str:
    """What a script that passed has been seen to do."""
    lines = {event["place"] for event in events if event["kind"] == "start" and "import " in event["statement"]}
    files = {place.rpartition(":")[0] for place in lines}
    account = f"{len(lines)} imports in {len(files)} of the project's files work"
    optional: dict[str, str] = {}
    for event in events:
        if event["kind"] == "optional":
            optional.setdefault(event["module"], f"{event['module']} ({event['place']})")
    if optional:
        account += f"; only some runs need {few(optional.values(), 6)}, which the image lacks"
    return account
