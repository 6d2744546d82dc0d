"""Released files still open, the Dockerfile is as reviewed, and a profile's text stays text in it."""

import json
import os
import random
import shutil
from dataclasses import replace

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from envbuild import InputError, Settings, check, load_profiles, render_profile
from envbuild.common import documents
from envbuild.jobs.job import JobRecord
from envbuild.operations.bundle import BundleManifest
from envbuild.operations.export_sif import SifRecord
from envbuild.profile.writer import dump_profile
from envbuild.recipe.model import Recipe
from envbuild.resolver.freshness import current_lock
from envbuild.validation.report import parse_report
from tests.rig.site import ROOT, SMALL

DATA = ROOT / "tests/data"
PIECES = [*"\"'\\$`#{}[]<>=;&|*? \t-数", "<<EOF", "${PATH}", "$(id)", "\\n", "\\\\", " RUN ", "--from=x", "a"]
hostile = st.lists(st.sampled_from([*PIECES, "\n", "\r", "\u2028", "\0", "\nRUN evil"])).map("".join)


@pytest.mark.parametrize("builder", ["buildkit", "classic"])
def test_the_dockerfile_is_the_golden_one(builder):
    (profile,) = load_profiles(DATA / "golden.yaml")
    lines = render_profile(profile, Settings(builder=builder)).splitlines(keepends=True)
    text, golden = "".join(line for line in lines if "input-hash" not in line), DATA / f"Dockerfile.{builder}"
    if os.environ.get("UPDATE_GOLDEN"):
        golden.write_text(text)
    assert text == golden.read_text()


def test_format_1_files_open_whole():
    (profile,) = load_profiles(DATA / "golden.yaml")
    stored = {
        "golden.lock": current_lock(profile),
        "report-1.json": parse_report((DATA / "report-1.json").read_text(), "report"),
    }
    for name, kind in (("job-1.json", JobRecord), ("sif-1.json", SifRecord), ("bundle-1.json", BundleManifest)):
        stored[name] = documents.load(kind, (DATA / name).read_text(), name, "")
    for name, document in stored.items():
        assert json.loads((DATA / name).read_text()).items() <= json.loads(documents.dump(document)).items()


@seed(1)
@settings(max_examples=150, deadline=None, database=None)
@given(value=hostile, path=hostile, step=hostile)
def test_no_value_adds_an_instruction(tmp_path_factory, value, path, step):
    (golden,) = load_profiles(DATA / "golden.yaml")
    lock = replace(current_lock(golden), builds=(), devel_base=None)
    folder = tmp_path_factory.getbasetemp()

    def instructions(value, path, step):
        fields = {"env": {"A": value}, "copy": {str(DATA / "golden.yaml"): "/x" + path}, "run": ["x" + step]}
        (folder / "p.yaml").write_text(json.dumps({"torch": "1.11.0+cu115", "python": "3.7", **fields}))
        (profile,) = load_profiles(folder / "p.yaml")
        (folder / "p.yaml").write_text(dump_profile(profile))
        assert load_profiles(folder / "p.yaml") == [profile]
        dockerfile = Recipe(check(profile).plan, lock, Settings()).context("image", {"base": "b"}, {}, True).dockerfile
        return [line.split()[0] for line in dockerfile.replace("\\\n", "").split("\n") if line.strip()]

    try:
        assert instructions(value, path, step) == instructions("", "", "")
    except InputError as refusal:
        assert "line break" in refusal.message or "NUL" in refusal.message


@pytest.mark.parametrize("builder", ["buildkit", "classic"])
def test_hostile_values_reach_the_image_unchanged(site, builder):
    draw = random.Random(builder)
    words = ["".join(draw.choices(PIECES, k=6)) for _ in range(12)] + ["".join(PIECES), "\\", "<<EOF"]
    env = {f"V{index}": word for index, word in enumerate(words)}
    paths = [f"/opt/x{word}x" for word in words[-7:]]
    shutil.copy(DATA / "golden.yaml", site.folder / "source")
    fields = {
        "env": env,
        "copy": [{"source": path} for path in paths],
        "run": ["cat >/opt/step <<'EOF'\n$HOME \\\nEOF"],
    }
    site.build(SMALL + "".join(f"{key}: {json.dumps(value)}\n" for key, value in fields.items()), "--builder", builder)
    code = (
        "import glob, json, os; print(json.dumps([dict(os.environ), glob.glob('/opt/x*'), open('/opt/step').read()]))"
    )
    variables, files, step = json.loads(site.python("p.yaml", code))
    assert env.items() <= variables.items() and sorted(files) == sorted(paths) and step == "$HOME \\\n"
