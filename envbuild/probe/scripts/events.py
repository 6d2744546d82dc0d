"""Has a script read in a process of its own, and gathers what became of its imports."""

from __future__ import annotations

import json
import os
import sys
import tempfile

from .. import processes
from ..outcomes import Json
from .project import ProjectCopy

_MOST_CRASHES = 5


def read_script(script: str, project: ProjectCopy, runner: processes.Runner) -> list[Json]:
    """The events of reading a script from the project's folder, as importer.py tells them.

    An import that crashes is one failure, with its `death`. The script is then read again without it.
    """
    crashes: list[Json] = []
    while True:
        events, ended = _read_once(script, project, [crash["statement"] for crash in crashes], runner)
        if events and events[-1]["kind"] == "done":
            return [*crashes, *events]
        culprit = _import_under_way(events)
        if culprit is None:  # then the fault is in this reading, and says nothing of the script
            return [
                *crashes,
                *events,
                {"kind": "unsure", "place": script, "statement": "reading it", "reason": ended.death},
            ]
        crashes.append(dict(culprit, kind="failure", path="", errors=[], death=ended.death, is_own=False, folder=""))
        if ended.status is None or len(crashes) >= _MOST_CRASHES:
            return [*events, *crashes]


def _read_once(
    script: str, project: ProjectCopy, fatal: list[str], runner: processes.Runner
) -> tuple[list[Json], processes.Ended]:
    with tempfile.TemporaryDirectory() as folder:
        order, written = os.path.join(folder, "order.json"), os.path.join(folder, "events")
        with open(order, "w") as stream:
            json.dump(
                {"script": script, "folders": project.folders, "originals": project.originals, "fatal": fatal}, stream
            )
        with open(written, "w+") as stream:
            ended = runner.run([sys.executable, processes.PROBE, "--read", order, written], project.folders[0])
            return [json.loads(line) for line in stream if line.endswith("\n")], ended


def _import_under_way(events: list[Json]) -> Json | None:
    started = []
    for event in events:
        if event["kind"] == "start":
            started.append(event)
        elif event["kind"] == "end":
            started.pop()
    return started[-1] if started else None
