from pathlib import Path

import pytest

from envbuild import InputError
from envbuild.catalog import load_catalog
from envbuild.plan.choose import matching_builds, newest_profile
from envbuild.profile.model import Profile


def wishes(torch="", **fields):
    return Profile(Path("/p.yaml"), "p", torch, cuda="", python="", **fields)


def test_only_builds_that_run_on_the_gpu_match():
    choices = matching_builds(wishes("2.8", gpus=("GTX 1080 Ti",)), load_catalog())
    assert [str(choice.plan.build) for choice in choices] == ["2.8.0+cu126"]


def test_the_default_python_is_the_second_newest():
    profile, _ = newest_profile(wishes("2.4.1"), load_catalog())
    assert profile.python == "3.11"


def test_a_newer_build_with_a_warning_is_only_mentioned():
    _, (note,) = newest_profile(wishes(gpus=("V100",), driver="535.104.05"), load_catalog())
    assert "is newer, but driver 535.104.05" in note


@pytest.mark.parametrize(("gpus", "cause"), [(("K80", "B200"), "no build covers"), (("Z900",), "no known GPU")])
def test_wishes_that_cannot_be_met_are_refused(gpus, cause):
    with pytest.raises(InputError, match=cause):
        newest_profile(wishes(gpus=gpus), load_catalog())
