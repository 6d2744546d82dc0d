"""Green covers the user's own code, on each route, and validation leaves that code's folder as it was."""

import pytest
import yaml

from tests.rig.site import SMALL
from tests.scenarios.test_every_package import TORCH_2_4, alarms, assert_silent, build, user  # noqa: F401

STEP = """
import os, pathlib, sys
assert len(pathlib.Path("weights.bin").read_bytes()) == 2_000_000
pathlib.Path("log.txt").write_text("new")
for target in ("weights.bin", sys.argv[1] + "/log.txt", sys.argv[1] + "/made.txt"):
    try:
        open(target, "w").close()
    except OSError:
        continue
    sys.exit("it could write to " + target)
print("one step")
"""


def write_project(site):
    site.write("lab/train.py", "import torch\nfrom models import net\nwhile True: pass")
    site.write("lab/models/net.py", "import tiny")
    site.write("lab/step.py", STEP)
    site.write("lab/log.txt", "old")
    site.write("lab/weights.bin", "x" * 2_000_000)
    return SMALL + f"packages: [tiny]\nscripts: [train.py]\nchecks: [{{run: python step.py {site.folder}/lab}}]\n"


def assert_untouched(site):
    assert (site.folder / "lab/log.txt").read_text() == "old"
    assert (site.folder / "lab/weights.bin").stat().st_size == 2_000_000
    assert not list(site.folder.glob("lab/**/__pycache__"))


def test_code_is_repaired_with_no_rebuild_and_its_failure_does_not_stay(site):
    text = write_project(site)
    site.write("lab/models/net.py", "import tiny\nimport absent_one\nfrom tiny import gone")
    failed = site.build(text, name="lab/p", status=1)
    assert list(alarms(failed)) == ["script:train.py"]
    assert "models/net.py:2: import absent_one" in failed.check("script:train.py")
    assert "models/net.py:3: from tiny import gone" in failed.check("script:train.py")
    assert failed.check("run:1").endswith("one step")

    site.write("lab/models/net.py", "import tiny")
    assert "failed validation" not in site("run", "lab/p.yaml", "--no-gpu", "--", "true").err
    repaired = site.build(text, name="lab/p")
    assert (alarms(repaired), repaired.report["image_id"]) == ({}, failed.report["image_id"])
    assert_untouched(site)

    alone = site("validate", repaired.report["image"], "--no-gpu", "--json")
    assert [name for name, said in alarms(alone).items() if "not checked" in said] == ["script:train.py", "run:1"]


def test_under_apptainer(site, quick_apptainer):
    site.env |= quick_apptainer
    done = site.build(write_project(site), "--builder=direct", name="lab/p")
    assert done.check("script:train.py").startswith("pass: 3 imports in 2")
    assert done.check("run:1").endswith("one step")
    assert_untouched(site)


def test_an_editable_package_is_read_from_its_folder(site):
    site.write("setup.py", "from setuptools import setup\nsetup(name='lab', packages=['lab'], package_dir={'': 'src'})")
    site.write("src/lab/__init__.py", "")
    site.write("src/lab/train.py", "import absent_one\nwhile True: pass")
    done = site.build(SMALL + "packages: [-e .]\nscripts: [-m lab.train]\n", status=1)
    assert "src/lab/train.py:1: import absent_one" in done.check("script:-m lab.train")


@pytest.mark.large
def test_what_torchs_own_features_need_is_shipped_and_works(user):  # noqa: F811
    names = ["torchvision", "torchaudio", "tensorboard", "av<14", "opencv-python", "black"]
    done = build(user, {**TORCH_2_4, "packages": names})
    assert_silent(done)
    for check in ("images", "audio", "video", "tensorboard", "extension-loader", "import:opencv-python-headless"):
        assert done.check(check).startswith("pass")

    left_out = [f'{name} ; sys_platform == "never"' for name in ("soundfile", "ninja")]
    done = build(user, {**TORCH_2_4, "packages": ["torchvision", "torchaudio", "av"], "overrides": left_out}, status=1)
    assert set(alarms(done)) == {"audio", "video", "extension-loader"}


@pytest.mark.large
def test_an_old_torch_gets_what_its_summary_writer_imports(user):  # noqa: F811
    profile = yaml.load("torch: 1.11.0\ncuda: 10.2\npython: 3.9", yaml.BaseLoader)
    done = build(user, {**profile, "packages": ["torchvision", "torchaudio", "tensorboard"]})
    assert alarms(done) == {}
    assert all(done.check(check).startswith("pass") for check in ("images", "audio", "tensorboard"))
