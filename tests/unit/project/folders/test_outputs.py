import io
import json
import tarfile

import pytest

from envbuild.cli.results import _as_json
from envbuild.common import documents
from envbuild.common.errors import InputError
from envbuild.lock.model import parse_lock
from envbuild.lock.requirements_file import requirements_file
from envbuild.operations.outcome import Outcome
from envbuild.probe.output import junit
from envbuild.project.folders.notices import outputs_left_out
from tests.rig.nvidia import gpu_report
from tests.rig.site import ROOT
from tests.unit.project.folders.conftest import files

DATA = ROOT / "tests/data"
SIF = b"#!/usr/bin/env run-singularity\n\0SIF_MAGIC\0"
LOCK = (DATA / "golden.lock").read_text()


def tar_with(name, text):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as tar:
        member = tarfile.TarInfo(name)
        member.size = len(text)
        tar.addfile(member, io.BytesIO(text.encode()))
    return stream.getvalue()


LOOK_ALIKES = {
    "labels.json": '[{"name": "cat", "image": "cat.jpg"}]',
    "graded.json": '[{"name": "cat", "image": "cat.jpg", "image_id": 1, "verdict": "cat", "checks": []}]',
    "model.json": '{"format": 1, "inputs": ["x"]}',
    "model.lock": '{"format": 1, "inputs": {"torch": ["2.4"]}}',
    "card.json": '{"format": 1, "name": "a", "image": "a.png"}',
    "config.json": '{"architectures": ["Bert"], "base": "bert"}',
    "network.sif": "a pp b\n",
    "strangers.sif": SIF,
    "network.sif.json": '{"format": 1}',
    "cnab.tar": tar_with("bundle.json", '{"name": "app", "images": {}}'),
    "pytest.xml": '<testsuites><testsuite tests="1" failures="0" skipped="0" name="a"><testcase name="b" />'
    "</testsuite></testsuites>",
    "pins.txt": "# For Python 3.10 on Linux x86-64, with glibc and my patches\n",
    "deploy.txt": "ENVBUILD_IMAGE=a\nENVBUILD_IMAGE_TAG=b\nENVBUILD_PASSED_ON=\nMINE=1\n",
    "empty.json": '[] "verdict" "checks"',
}


@pytest.mark.parametrize("name", LOOK_ALIKES)
def test_a_file_that_only_resembles_an_output_goes_in(write, listing, name):
    write(name, LOOK_ALIKES[name])
    assert files(listing()) == [name]


def test_what_envbuild_wrote_stays_out_and_is_named(write, listing):
    report = gpu_report("sha256:" + "1" * 64)
    results = [_as_json(Outcome("a", report)), _as_json(Outcome("b", error=InputError("no")))]
    outputs = {
        "a.sif": SIF,
        "a.sif.json": (DATA / "sif-1.json").read_bytes(),
        "a.tar": (DATA / "format-1/bundle.tar").read_bytes(),
        "a.txt": requirements_file(parse_lock(LOCK, "golden.lock")),
        "a.xml": junit(results),
        "new.json": documents.dump(report),
        "old.json": (DATA / "report-1.json").read_bytes(),
        "results.json": json.dumps(results, indent=1),
    }
    for name, content in outputs.items():
        write(f"out/{name}", content)
    assert listing().files == {}
    names = ", ".join(f"out/{name}" for name in outputs)
    assert outputs_left_out(listing()) == f"left out of .: files that envbuild wrote ({names})"


def test_a_lock_stays_out_under_any_name_and_order(write, listing):
    write("other.lock", LOCK)
    write("sorted.json", json.dumps(json.loads(LOCK), sort_keys=True))
    assert files(listing()) == []


def test_only_the_log_of_a_recorded_job_stays_out(write, listing):
    for name in ("envbuild-jobs/12.json", "envbuild-jobs/.checked-13", "p-12.out", "p-13_2.out", "results-2024.out"):
        write(name)
    assert files(listing()) == ["results-2024.out"]


def test_a_file_that_was_added_to_a_rendered_context_goes_in(write, listing):
    write("context/.envbuild-context", '{"Dockerfile": "1 1", "wheels/a.whl": "1"}')
    for name in ("Dockerfile", "wheels/a.whl", "notes.txt"):
        write(f"context/{name}")
    assert files(listing()) == ["context/notes.txt"]


@pytest.mark.parametrize(
    "text",
    [
        "ENVBUILD_IMAGE=a@sha256:1\nENVBUILD_IMAGE_TAG=a:b\nENVBUILD_PASSED_ON=\n",
        "IMAGE=a@sha256:1\nIMAGE_TAG=a:b\nIMAGE_PASSED_ON=sm_90\n",
    ],
)
def test_a_dotenv_file_of_any_release_stays_out(write, listing, text):
    write("image.txt", text)
    assert outputs_left_out(listing()) == "left out of .: files that envbuild wrote (image.txt)"
