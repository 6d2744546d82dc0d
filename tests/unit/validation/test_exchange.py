"""The ways to run the probe that need no engine, with small scripts for a Python and for Apptainer."""

import subprocess
from pathlib import PurePosixPath

import pytest

from envbuild.apptainer.record import Sif, SifRecord
from envbuild.common import layout
from envbuild.common.errors import HostError
from envbuild.common.progress import SILENT
from envbuild.validation.environment import validate_python
from envbuild.validation.exchange import exchange_files, fill_exchange, probe_command, read_report, written_in
from envbuild.validation.options import ProbeOptions
from envbuild.validation.sif import validate_sif

NO_GPU = ProbeOptions(None, 60)


@pytest.fixture
def program(write):
    def program(name, script):
        path = write(name, f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)
        return str(path)

    return program


def test_an_images_own_probe_gets_only_the_arguments_that_every_release_knows():
    command = probe_command(PurePosixPath("/x"), NO_GPU, has_own_probe=True)
    assert command == [layout.VALIDATOR, "--report", "/x/out/report.json", "--timeout", "60", "--no-gpu"]
    assert list(exchange_files(NO_GPU, with_probe=False)) == ["out/.keep"]


def test_the_probe_that_is_put_in_the_folder_runs_from_there(tmp_path):
    fill_exchange(tmp_path, NO_GPU, with_probe=True)
    subprocess.run([*probe_command(tmp_path, NO_GPU, has_own_probe=False), "--quick"], capture_output=True)
    first = read_report(written_in(tmp_path), "", "ended", surely_started=False).checks[0]
    assert (first.name, first.status) == ("python", "pass")


def test_a_python_that_gives_no_report_has_failed(program):
    python = program("python", "echo it is broken >&2; exit 1")
    report = validate_python(python, NO_GPU)
    assert (report.name, report.verdict) == (python, "failed")
    assert [check.detail for check in report.checks] == ["the probe gave no report: it is broken"]


def test_a_runtime_that_gives_no_report_is_not_held_against_the_image(program, write):
    sif = Sif(write("a.sif"), SifRecord("a", "0" * 64))
    with pytest.raises(HostError, match="the probe did not run: no user namespaces"):
        validate_sif(sif, program("apptainer", "echo no user namespaces >&2; exit 255"), NO_GPU, SILENT)


def test_a_sif_that_cannot_be_mounted_is_unpacked(program, write):
    sif = Sif(write("a.sif"), SifRecord("a", "0" * 64))
    runtime = program("apptainer", 'case "$*" in *--unsquash*) echo unpacked ;; *) echo no squashfuse >&2 ;; esac')
    with pytest.raises(HostError, match="unpacked"):
        validate_sif(sif, runtime, NO_GPU, SILENT)
