"""What of the user's folder validation gets, and how long a failure of that code counts."""

import io
import json
import tarfile
from dataclasses import replace

import pytest

from envbuild import load_profiles
from envbuild.common import limits
from envbuild.validation.failures import failures_of_the_image, open_failures, with_retests
from envbuild.validation.project import project_files
from envbuild.validation.report import Check, Report

HEAD = "torch: 2.4.1\ncuda: 12.1\npython: 3.11\n"
WITH_A_COMMAND = "checks: [{run: python train.py}]\n"


@pytest.fixture
def sent(write, tmp_path):
    """The copied files and the links below the first folder, and the archive's description."""
    for name in ("train.py", "deep/net.py", "config.yaml", ".env", ".git/config", ".venv/lib/x.py", "logs/old.txt"):
        write(f"lab/{name}", "A=1")
    write("lab/weights.pt", "x" * (limits.TEXT_FILE_BYTES + 1))

    def sent(text, checkouts=(), profile="lab/p.yaml"):
        (profile,) = load_profiles(write(profile, HEAD + text))
        project = project_files(profile, dict(checkouts))
        with tarfile.open(fileobj=io.BytesIO(project.archive)) as tar:
            inside = {entry.name.removeprefix("0/lab/"): entry for entry in tar if entry.name.startswith("0/lab/")}
            described = json.load(tar.extractfile("project.json"))
        files = {name for name, entry in inside.items() if entry.isfile()}
        links = {name: entry.linkname for name, entry in inside.items() if entry.issym()}
        return files, links, {**described, "mounted": project.originals}

    return sent


def test_a_profile_with_no_code_sends_nothing(write):
    (profile,) = load_profiles(write("p.yaml", HEAD))
    assert project_files(profile, {}) is None


def test_imports_get_only_the_code_and_no_mount(sent):
    files, links, described = sent("scripts: [train.py]\nignore: [deep]")
    assert (files, links, described["mounted"]) == ({"train.py", "deep/net.py"}, {}, {})


def test_a_command_gets_small_files_and_reads_the_rest_in_place(sent, tmp_path):
    files, links, described = sent(WITH_A_COMMAND + "ignore: [logs]")
    assert files == {"train.py", "deep/net.py", "config.yaml", "p.yaml"}
    assert links == {name: f"{tmp_path}/lab/{name}" for name in (".env", ".git", ".venv", "weights.pt", "logs/old.txt")}
    assert described["mounted"] == {f"{tmp_path}/lab": tmp_path / "lab"}


def test_a_data_set_is_one_link(sent, write):
    for number in range(1001):
        write(f"lab/images/{number}.png", "")
    files, links, _ = sent(WITH_A_COMMAND)
    assert [name for name in (*files, *links) if name.startswith("images")] == ["images"]


def test_past_the_limit_files_are_linked(sent, monkeypatch):
    monkeypatch.setattr(limits, "PROJECT_OTHER_BYTES", 3)
    assert sent(WITH_A_COMMAND)[0] == {"train.py", "deep/net.py", "config.yaml"}


def test_no_link_leads_to_a_place_that_could_be_written(sent, tmp_path):
    (tmp_path / "lab/inside").symlink_to(tmp_path / "lab/deep")
    (tmp_path / "lab/outside").symlink_to("..")
    links = sent(WITH_A_COMMAND)[1]
    assert (links["inside"], links["outside"]) == ("deep", "/envbuild-not-copied/file")


def test_an_editable_package_is_imported_from_its_copy(sent, write, tmp_path):
    checkouts = {"in-it": tmp_path / "lab/deep", "beside": write("lib/setup.py", "").parent}
    variables = sent("scripts: [train.py]", checkouts)[2]["variables"]
    assert variables == {"ENVBUILD_EDITABLE_IN_IT": "0/lab/deep", "ENVBUILD_EDITABLE_BESIDE": "1/lib"}


@pytest.mark.parametrize(
    ("profile", "script"), [("lab/envs/p.yaml", "../deep/net.py"), ("other/p.yaml", "../lab/deep/net.py")]
)
def test_scripts_outside_the_profiles_folder_start_from_the_top_of_their_project(sent, profile, script):
    files, _, described = sent(f"scripts: [{script}]", profile=profile)
    assert ("train.py" in files, described["scripts"]) == (True, {script: "deep/net.py"})


def report(status, **fields):
    checks = (Check("torch", "pass", ""), Check("script:train.py", status, ""))
    return Report(name="p", verdict="failed" if status == "fail" else "static-only", checks=checks, **fields)


def test_a_failure_of_the_code_counts_until_the_code_is_checked_again_on_any_host():
    failure = report("fail", facts={"had_project": True})
    unchecked = with_retests(report("warn"), [failure])
    repaired = with_retests(report("pass", host="another", facts={"had_project": True}), [failure])
    assert open_failures([failure, unchecked]) == [failure]
    assert open_failures([failure, repaired]) == []


def test_a_failure_of_the_code_alone_is_none_of_the_image():
    of_code = report("fail")
    of_both = replace(of_code, checks=(*of_code.checks, Check("import:x", "fail", "")))
    assert failures_of_the_image([of_code, of_both]) == [of_both]
