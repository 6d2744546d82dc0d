"""Runs the probe in a Python environment of this host: a venv or a conda environment."""

import json
import os
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

from envbuild.common.errors import InputError
from envbuild.common.processes import run_program
from envbuild.common.shipped import PROBE
from envbuild.validation.exchange import fill_exchange, read_report, report_path, written_in
from envbuild.validation.options import ProbeOptions
from envbuild.validation.report import Report


def validate_python(typed: str, options: ProbeOptions) -> Report:
    """`typed` is an interpreter, or the folder of an environment."""
    python = shutil.which(os.path.join(typed, "bin/python") if os.path.isdir(typed) else typed)
    if python is None:
        fix = "name an interpreter, or the folder of a venv or a conda environment"
        raise InputError(f"{typed} is not a Python", fix)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        fill_exchange(folder, options, with_probe=False)  # this host has it where envbuild is installed
        expected = folder / "expected.json"
        expected.write_text(json.dumps({"container": False}))
        done = run_program([python, PROBE, f"--expect={expected}", *options.arguments(report_path(folder))])
        report = read_report(written_in(folder), done.stdout + done.stderr, "gave no report", surely_started=True)
    return replace(report, name=python).masked()
