"""Runs the probe in a Python environment of this host: a venv or a conda environment."""

import json
import os
import shutil
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

from envbuild.common.errors import InputError
from envbuild.common.shipped import PROBE
from envbuild.probe.outcomes import last_lines
from envbuild.validation.options import ProbeOptions
from envbuild.validation.report import Report, parse_report, probe_failure


def validate_python(typed: str, options: ProbeOptions) -> Report:
    """`typed` is an interpreter, or the folder of an environment."""
    python = shutil.which(os.path.join(typed, "bin/python") if os.path.isdir(typed) else typed)
    if python is None:
        fix = "name an interpreter, or the folder of a venv or a conda environment"
        raise InputError(f"{typed} is not a Python", fix)
    with tempfile.TemporaryDirectory() as folder:
        expected, written = Path(folder, "expected.json"), Path(folder, "report.json")
        expected.write_text(json.dumps({"container": False}))
        command = [python, str(PROBE), f"--expect={expected}", *options.arguments(str(written))]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if written.exists():
            report = parse_report(written.read_bytes(), "the probe's report")
        else:
            report = probe_failure(python, f"the probe gave no report: {last_lines(done.stdout + done.stderr)}")
    return replace(report, name=python).masked()
