"""The Dockerfile is as reviewed, and a profile's text stays text in it."""

import json
import os
from dataclasses import replace

import pytest
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st

from envbuild import InputError, Settings, check, load_profiles, render_profile
from envbuild.building.dockerfile.buildkit import BuildKit
from envbuild.building.dockerfile.rendering import Rendering, make_context
from envbuild.profile.writer import dump_profile
from envbuild.recipe.make import make_recipe
from envbuild.recipe.model import Stage
from envbuild.resolve.freshness import current_lock
from tests.rig.site import ROOT

DATA = ROOT / "tests/data"
PIECES = [*"\"'\\$`#{}[]<>=;&|*? \t-数", "<<EOF", "${PATH}", "$(id)", "\\n", "\\\\", " RUN ", "--from=x", "a"]
hostile = st.lists(st.sampled_from([*PIECES, "\n", "\r", "\u2028", "\0", "\nRUN evil"])).map("".join)


def dockerfile_of(recipe):
    return make_context(recipe, Rendering(Stage.IMAGE, BuildKit.macros, {Stage.FOUNDATION: "b"})).dockerfile


@pytest.mark.parametrize("builder", ["buildkit", "classic"])
def test_the_dockerfile_is_the_golden_one(builder):
    (profile,) = load_profiles(DATA / "golden.yaml")
    lines = render_profile(profile, Settings(builder=builder)).splitlines(keepends=True)
    text, golden = "".join(line for line in lines if "input-hash" not in line), DATA / f"Dockerfile.{builder}"
    if os.environ.get("UPDATE_GOLDEN"):
        golden.write_text(text)
    assert text == golden.read_text()


@seed(1)
@settings(max_examples=60, deadline=None, database=None, suppress_health_check=list(HealthCheck))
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
        dockerfile = dockerfile_of(make_recipe(check(profile).plan, lock, {}))
        return [line.split()[0] for line in dockerfile.replace("\\\n", "").split("\n") if line.strip()]

    try:
        assert instructions(value, path, step) == instructions("", "", "")
    except InputError as refusal:
        assert "line break" in refusal.message or "NUL" in refusal.message
