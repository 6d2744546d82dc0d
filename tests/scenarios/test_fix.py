"""`build --fix` with real packages. Each image ends green, by edits alone."""

import pytest

from tests.rig.site import SMALL_2
from tests.scenarios.test_every_package import alarms, user  # noqa: F401

TORCH_2_4 = "torch: 2.4.1\ncuda: 12.1\npython: 3.11\nas_of: now\n"


def test_a_script_of_an_earlier_time_gets_the_packages_that_it_needs(site):
    del site.env["ENVBUILD_INDEX_URL"]  # all but torch comes from the real PyPI
    site.write("train.py", "import yaml\nfrom PIL.Image import ANTIALIAS\n")
    text = SMALL_2 + "compiler: false\nscripts: [train.py]  # the entry\n"
    done = site.build(text, "--fix")
    assert (site.folder / "p.yaml").read_text() == text + "packages: [pyyaml, pillow]\nconstraints: [pillow<10.0]\n"
    assert (alarms(done), done.report["fixed"]["rounds"]) == ({}, 2)
    site("lock", "p.yaml", "--check")


@pytest.mark.large
@pytest.mark.parametrize(
    ("packages", "added"),
    [
        ("gitpython, diffusers==0.27.2, transformers, onnxruntime-gpu", ["apt: [git]", "huggingface-hub<0."]),
        ("librosa<0.9", ["numpy<1.24"]),
    ],
    ids=["four at once", "beside numba"],
)
def test_broken_packages_end_green(user, packages, added):  # noqa: F811
    (user.folder / "case.lock").unlink(missing_ok=True)
    done = user.build(TORCH_2_4 + f"packages: [{packages}]\n", "--fix", name="case")
    assert alarms(done) == {}
    assert [line for line in added if line not in done.report["fixed"]["diff"]] == []
