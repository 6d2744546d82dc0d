from dataclasses import replace
from pathlib import Path

import pytest

from envbuild import InputError
from envbuild.catalog import load_catalog
from envbuild.plan.choose import matching_builds, newest_profile
from envbuild.profile.model import Profile


def wishes(torch="", **fields):
    return Profile(Path("/p.yaml"), "p", torch=torch, cuda="", python="", **fields)


def test_only_builds_that_run_on_the_gpu_match():
    choices = matching_builds(wishes("2.8", gpus=("GTX 1080 Ti",)), load_catalog())
    assert [str(choice.plan.build) for choice in choices] == ["2.8.0+cu126"]


def test_the_default_python_is_the_second_newest():
    profile, _ = newest_profile(wishes("2.4.1"), load_catalog())
    assert profile.python == "3.11"


def test_a_newer_build_with_a_warning_is_only_mentioned():
    profile, (note,) = newest_profile(wishes("2.15"), load_catalog())
    assert profile.cuda == "13.2"
    assert "2.15.0+cu134 is newer, but" in note


def test_only_listed_builds_match_a_python():
    assert matching_builds(replace(wishes("2.4"), python="3.13"), load_catalog()) == []


@pytest.mark.parametrize(
    ("torch", "cuda", "chosen"), [("2.9.2", "", "12.8"), ("2.12.0", "12.9", "12.9"), ("9.9", "", "13.2")]
)
def test_a_build_that_is_named_need_not_be_listed(torch, cuda, chosen):
    profile, _ = newest_profile(replace(wishes(torch), cuda=cuda), load_catalog())
    assert (profile.torch, profile.cuda) == (torch, chosen)


@pytest.mark.parametrize(("gpus", "cause"), [(("K80", "B200"), "no build covers"), (("Z900",), "no known GPU")])
def test_wishes_that_cannot_be_met_are_refused(gpus, cause):
    with pytest.raises(InputError, match=cause):
        newest_profile(wishes(gpus=gpus), load_catalog())
