import re

import pytest

from tests.rig.site import ROOT, SMALL
from tests.unit.plan.fixes import GRID, outcomes_of_fixes


def test_the_shipped_profiles_resolve_with_no_engine_and_no_network(laptop):
    found = {entry["name"]: entry for entry in laptop("check", ROOT / "profiles", "--json").json}
    wanted = {
        "torch": "1.11.0",
        "cuda": "11.5",
        "python": "3.7",
        "variant": "cu115",
        "base": "nvidia/cuda:11.5.2-base-ubuntu20.04",
        "findings": [],
    }
    assert wanted.items() <= found["cu115"].items()
    assert [finding["code"] for finding in found["cu102"]["findings"]] == ["base-substituted", "old-gpus-only"]


@pytest.mark.large
def test_every_fix_passes_check_or_says_that_no_build_does():
    assert outcomes_of_fixes(GRID) == {"cured", "impossible"}


def test_every_problem_is_reported_at_once_with_a_table_of_targets(laptop):
    laptop.write("p.yaml", SMALL + "copy: {nowhere: /x}\ntargets:\n  gpus: [V100, H100, RTX 6000]\n")
    laptop.write("unreadable.yaml", "torch: [\n")
    done = laptop("check", "p.yaml", "unreadable.yaml", "--json", status=2)
    assert {finding["code"] for finding in done.report["findings"]} == {"missing-file", "no-kernels", "ambiguous-gpu"}
    assert "unreadable.yaml" in done.err
    assert re.search(r"V100 +7.0 +runs.*\n +H100 +9.0 +fails", laptop("check", "p.yaml", status=2).out)


def test_a_site_adds_and_corrects_catalog_rows(laptop):
    laptop.write("rows/gpus.csv", "name,capability\nZ900,9.0\n")
    laptop.write("rows/builds.csv", "torch,variant,architectures\n2.7.1,cu118,8.0\n")
    laptop.write("envbuild.yaml", "catalog_dir: rows\n")
    laptop.write("p.yaml", "torch: 2.7.1+cu118\npython: 3.11\ntargets: {gpus: Z900}\n")
    assert "cannot run on Z900" in laptop("check", "p.yaml", status=2).out
    laptop.write("rows/gpus.csv", "name,capability\nZ900,fast\n")
    assert "gpus.csv:2" in laptop("check", "p.yaml", status=2).err


def test_check_imports_nothing_heavy(laptop):
    imported = laptop("check", ROOT / "profiles/cu115.yaml", PYTHONPROFILEIMPORTTIME="1").err
    assert "envbuild.plan.advice" in imported
    assert not re.search(r"\| +(torch|docker|requests|pydantic|rattler|rich|jinja2)$", imported, re.MULTILINE)
