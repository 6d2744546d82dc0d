import itertools
import re
from dataclasses import replace
from pathlib import Path

import pytest

from envbuild import check
from envbuild.catalog import load_catalog
from envbuild.catalog.gpus import find_gpu
from envbuild.probe.architectures import kernels_for
from envbuild.profile.model import Profile, Requirement
from tests.rig.site import ROOT, SMALL


def profile(torch, cuda, python="3.11", **fields):
    return Profile(Path("/p.yaml"), "p", torch, cuda, python, **fields)


def fixed(broken, fix):
    """Do what the fix says, as a user would."""
    changes = dict(re.findall(r"`(\w+): ([^`]+)`", fix)) | ({"os": ""} if "remove `os`" in fix else {})
    pins = {name: Requirement(name, specifier) for name, specifier in re.findall(r"write `(\w+)([=<][^`]+)`", fix)}
    return replace(broken, **changes, packages=tuple(pins.get(package.name, package) for package in broken.packages))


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
    assert [finding["code"] for finding in found["cu102"]["findings"]] == ["base-substituted"]


@pytest.mark.parametrize(
    ("broken", "code", "named"),
    [
        (profile("2.4.1", "12.2"), "no-such-build", "`cuda: 12.1`"),
        (
            profile("1.11.0", "11.5", "3.7", packages=(Requirement("torchvision", "==0.15.2"),)),
            "package-mismatch",
            "==0.12.0",
        ),
        (
            profile("2.4.1", "12.1", packages=(Requirement("torchvision", "==0.19.1+cu118"),)),
            "package-mismatch",
            "==0.19.1",
        ),
        (profile("2.2.2", "12.1", packages=(Requirement("numpy", ">=2"),)), "package-mismatch", "numpy<2"),
        (profile("2.6.0", "12.4", gpus=("RTX 5090",)), "no-kernels", "`torch: 2.7.1`, `cuda: 12.8`"),
        (profile("2.8.0", "12.8", gpus=("GTX 1080 Ti",)), "no-kernels", "`cuda: 12.6`"),
        (profile("2.4.1", "12.1", driver="470.182.03"), "driver-too-old", "`cuda: 11.8`"),
        (profile("2.4.1", "12.1", "3.13"), "python", "`python: 3.12`"),
        (profile("1.13.1", "11.7", packages=(Requirement("torchvision"),)), "companion-python", "`python: 3.10`"),
        (profile("2.7.1", "11.8", os="ubuntu18.04"), "glibc", "remove `os`"),
        (profile("1.11.0", "11.5.0", "3.7"), "no-base", "`cuda: 11.5`"),
        (profile("0.1.12", "11.0"), "no-such-torch", "`torch: 1.7"),
    ],
)
def test_a_known_mistake_is_refused_with_its_cure(broken, code, named):
    (error,) = check(broken).errors
    assert error.code == code
    assert named in error.fix
    assert not check(fixed(broken, error.fix)).errors


def test_every_fix_passes_check_or_says_that_no_build_does():
    targets = [(), ("K80",), ("V100", "H100"), ("GTX 1080", "RTX 5090"), ("B200",)]
    grid = itertools.product(
        ["1.8.0", "2.0", "2.8.0", "2.14.1"],
        ["10.2", "11.8", "12.2", "13.0"],
        ["3.6", "3.12"],
        targets,
        ["", "470.57", "550"],
    )
    outcomes = set()
    for torch, cuda, python, gpus, driver in grid:
        broken = profile(
            torch, cuda, python, gpus=gpus, driver=driver, packages=(Requirement("torchvision", "==0.9.0"),)
        )
        for error in check(broken).errors[:1]:
            outcomes.add(impossible := error.fix.startswith("no build covers all the targets"))
            assert impossible or not check(fixed(broken, error.fix)).errors, (broken, error)
    assert outcomes == {True, False}


@pytest.mark.parametrize(
    ("fine", "warnings"),
    [
        (profile("1.11", "11.5", "3.7", gpus=("RTX 3080",)), []),
        (profile("1.11", "11.5", "3.7", gpus=("RTX 4080",)), ["nvrtc"]),
        (profile("2.0.1", "11.7", gpus=("RTX 4080",)), []),
        (profile("2.2.2", "12.1", packages=(Requirement("numpy", ">1.20,<1.25"),)), []),
        (profile("2.14.1", "13.0", packages=(Requirement("torchvision", "==0.29.2"),)), []),
        (profile("2.8.0", "12.8", driver="550.144.03"), ["driver-minor"]),
        (profile("2.7.1", "11.8", gpus=("A100",)), ["unknown-architectures"]),
        (profile("2.7.1", "12.8", gpus=("sm_130",)), ["ptx-only"]),
        (profile("9.9", "13.2"), ["unknown-build"]),
        (profile("1.11.0", "11.5", "3.7", base="ubuntu:26.04"), ["executable-stack"]),
    ],
)
def test_what_may_run_is_not_refused(fine, warnings):
    assert [(finding.level, finding.code) for finding in check(fine).findings] == [
        ("warning", code) for code in warnings
    ]


def test_every_problem_is_reported_at_once_with_a_table_of_targets(laptop):
    laptop.write("p.yaml", SMALL + "copy: {nowhere: /x}\ntargets:\n  gpus: [V100, H100, RTX 6000]\n")
    laptop.write("unreadable.yaml", "torch: [\n")
    done = laptop("check", "p.yaml", "unreadable.yaml", "--json", status=2)
    assert {finding["code"] for finding in done.report["findings"]} == {"missing-file", "no-kernels", "ambiguous-gpu"}
    assert "unreadable.yaml" in done.err
    assert re.search(r"V100 +7.0 +runs.*\n +H100 +9.0 +fails", laptop("check", "p.yaml", status=2).out)


@pytest.mark.parametrize(
    ("typed", "capability"),
    [
        ("NVIDIA A100-SXM4-80GB", "8.0"),
        ("NVIDIA A100 80GB PCIe", "8.0"),
        ("Tesla V100", "7.0"),
        ("Tesla V100-SXM2-32GB", "7.0"),
        ("NVIDIA H100 80GB HBM3", "9.0"),
        ("NVIDIA H100 NVL", "9.0"),
        ("rtx4090", "8.9"),
        ("4090", "8.9"),
        ("a6000", "8.6"),
        ("1080ti", "6.1"),
        ("GeForce RTX 2060 SUPER", "7.5"),
        ("NVIDIA RTX 6000 Ada Generation", "8.9"),
        ("NVIDIA RTX PRO 6000 Blackwell Server Edition", "12.0"),
        ("sm_86", "8.6"),
        ("sm_120", "12.0"),
        ("8.6", "8.6"),
    ],
)
def test_gpu_names(typed, capability):
    assert find_gpu(typed, load_catalog()).capability == capability


def test_every_listed_gpu_is_found_by_its_own_name_and_others_get_suggestions():
    catalog = load_catalog()
    assert all(find_gpu(name, catalog).name == name for name in catalog.gpus)
    assert {"Quadro RTX 6000", "RTX 6000 Ada"} <= set(find_gpu("RTX 6000", catalog).suggestions)
    assert "A100" in find_gpu("A1O0", catalog).suggestions


@pytest.mark.parametrize(
    ("kernels", "card", "served_by"),
    [
        ("8.0 8.6", "8.9", "8.6"),
        ("7.0", "7.5", "7.0"),
        ("9.0", "10.0", None),
        ("8.6", "8.0", None),
        ("8.0 8.6", "8.7", None),
        ("8.6+PTX", "9.0", "8.6"),
        ("10.0a", "10.3", None),
    ],
)
def test_which_kernels_serve_a_card(kernels, card, served_by):
    assert getattr(kernels_for(kernels.split(), card), "architecture", None) == served_by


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
