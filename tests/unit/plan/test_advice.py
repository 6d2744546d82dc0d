import json
from dataclasses import replace

import pytest

from envbuild import check
from envbuild.project.requirements.model import Requirement
from tests.unit.plan.fixes import GRID, fixed, outcomes_of_fixes, profile


@pytest.mark.parametrize(
    ("broken", "code", "named"),
    [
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
        (profile("2.4.1", "12.1", "3.6"), "python", "`python: 3.8`"),
        (profile("2.4.1", "12.1", "4.0"), "python", "`python: 3.12`"),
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


def test_a_fix_passes_check_or_says_that_no_build_does():
    assert outcomes_of_fixes(GRID[::11]) == {"cured", "impossible"}


@pytest.mark.parametrize(
    ("fine", "warnings"),
    [
        (profile("1.11", "11.5", "3.7", gpus=("RTX 3080",)), []),
        (profile("1.11", "11.5", "3.7", gpus=("RTX 4080",)), ["nvrtc"]),
        (profile("2.0.1", "11.7", gpus=("RTX 4080",)), []),
        (profile("2.2.2", "12.1", packages=(Requirement("numpy", ">1.20,<1.25"),)), []),
        (profile("2.14.1", "13.0", packages=(Requirement("torchvision", "==0.29.2"),)), []),
        (profile("2.8.0", "12.8", driver="550.144.03"), []),
        (profile("2.8.0", "12.8", driver="550.144.03", cuda_compat=True), ["driver-minor"]),
        (profile("2.11.0", "13.0", gpus=("H100",), driver="535.104.05", cuda_compat=True), ["driver-minor"]),
        (profile("2.11.0", "13.0", driver="580.65.06", cuda_compat=True), []),
        (profile("2.9.0", "12.9"), []),
        (profile("2.12.1", "12.9"), []),
        (profile("2.5.1", "12.1", "3.13"), []),
        (profile("2.16.0", "13.3"), ["unknown-build", "base-unconfirmed"]),
        (profile("2.16.0", "13.5"), ["unknown-build", "base-substituted"]),
        (profile("1.11.0", "10.2", "3.7"), ["base-substituted", "old-gpus-only"]),
        (profile("1.11.0", "10.2", "3.7", gpus=("V100",)), ["base-substituted"]),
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


@pytest.mark.parametrize(
    ("unlisted", "code", "move"),
    [
        (profile("2.4.1", "12.2"), "unknown-build", "set `cuda: 12.1`"),
        (profile("2.4", "12.2"), "unknown-build", "set `cuda: 12.1`"),
        (profile("2.9.2", "12.8"), "unknown-build", "set `torch: 2.9.1`"),
        (profile("2.4.1", "12.1", "3.13"), "unknown-python", "set `python: 3.12`"),
        (profile("2.9.1", "12.9.2"), "base-unconfirmed", "set `cuda: 12.9`"),
        (profile("2.9.1", "12.8", os="rockylinux9"), "base-unconfirmed", "remove `os`"),
    ],
)
def test_what_the_catalog_does_not_list_is_left_to_the_lock(unlisted, code, move):
    (finding,) = check(unlisted).findings
    assert (finding.level, finding.code, finding.fix) == ("warning", code, f"if it is not there, {move}")
    assert check(fixed(unlisted, finding.fix)).findings == ()


def test_a_build_for_no_current_gpu_is_told_of_one_that_is():
    old = profile("1.11.0", "10.2", "3.7", base="ubuntu:20.04")
    (finding,) = check(old).findings
    assert "cannot run on an A100" in finding.message
    assert not check(replace(fixed(old, finding.fix), gpus=("A100",))).findings


@pytest.mark.parametrize(
    ("cuda", "fields", "base"),
    [
        ("13.5", {}, "13.2.1-base-ubuntu24.04"),
        ("14.0", {}, "13.2.1-base-ubuntu24.04"),
        ("12.7", {"os": "ubuntu22.04"}, "12.6.3-base-ubuntu22.04"),
        ("13.5", {"flavor": "devel"}, "13.2.1-devel-ubuntu24.04"),
        ("12.1.2", {"flavor": "cudnn-devel"}, "12.1.2-cudnn8-devel-ubuntu22.04"),
    ],
)
def test_a_cuda_that_has_no_listed_base_gets_one(cuda, fields, base):
    assessment = check(profile("9.9", cuda, **fields))
    assert (assessment.plan.base, assessment.errors) == (f"nvidia/cuda:{base}", [])


def test_nvcc_is_never_of_another_major_release():
    compiling = {"extensions": (Requirement("kernels"),), "gpus": ("H100",)}
    assert check(profile("9.9", "13.5", **compiling)).plan.devel_base == "nvidia/cuda:13.2.1-devel-ubuntu24.04"
    assert [error.code for error in check(profile("9.9", "14.0", **compiling)).errors] == ["no-devel-base"]
    assert [error.code for error in check(profile("9.9", "14.0", flavor="devel")).errors] == ["no-base"]


def test_a_cuda_that_the_catalog_lacks_needs_the_driver_of_its_major_release():
    assert [error.code for error in check(profile("9.9", "13.5", driver="570")).errors] == ["driver-too-old"]


def test_check_reads_the_sites_catalog(write):
    write("rows/gpus.csv", "name,capability\nZ900,8.0\n")
    write("envbuild.yaml", "catalog_dir: rows\n")
    assert [target.gpu for target in check(profile("2.4.1", "12.1", gpus=("Z900",))).targets] == ["Z900"]


def test_levels_and_verdicts_are_plain_text_in_json():
    assessment = check(profile("1.11.0", "11.5", "3.7", gpus=("V100", "H100")))
    words = [assessment.findings[0].level, *(target.verdict for target in assessment.targets)]
    assert json.dumps(words) == '["error", "runs", "fails"]'
