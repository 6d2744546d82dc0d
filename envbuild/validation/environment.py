"""Runs the probe in a Python environment of this host: a venv or a conda environment."""

import json
import os
import shutil
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

from envbuild.common.errors import InputError
from envbuild.probe.outcomes import last_lines
from envbuild.recipe.metadata import PROBE
from envbuild.settings import Settings
from envbuild.validation.report import Report, parse_report, probe_failure


def validate_python(typed: str, settings: Settings, gpu: bool) -> Report:
    python = shutil.which(os.path.join(typed, "bin/python") if os.path.isdir(typed) else typed)
    if python is None:
        raise InputError(
            f"{typed} is not a Python", "name an interpreter, or the folder of a venv or a conda environment"
        )
    with tempfile.TemporaryDirectory() as folder:
        expected, report = Path(folder, "expected.json"), Path(folder, "report.json")
        expected.write_text(json.dumps({"container": False}))
        command = [
            python,
            str(PROBE),
            f"--expect={expected}",
            f"--report={report}",
            f"--timeout={settings.check_timeout}",
        ]
        done = subprocess.run(
            [*command, *([] if gpu else ["--no-gpu"])], capture_output=True, text=True, errors="replace"
        )
        if not report.exists():
            return probe_failure(python, f"the probe gave no report: {last_lines(done.stdout + done.stderr)}")
        return replace(parse_report(report.read_bytes(), "the probe's report"), name=python).masked()
