from dataclasses import replace

import pytest

from envbuild import load_profiles
from envbuild.lock.inputs import lock_inputs, stale_keys
from tests.unit.lock.samples import GOLDEN, GOLDEN_PATH


def lock_of(profile):
    return replace(GOLDEN, inputs=lock_inputs(profile))


def test_the_sample_is_still_current():
    (profile,) = load_profiles(GOLDEN_PATH.with_suffix(".yaml"))
    assert stale_keys(GOLDEN, profile) == []


@pytest.mark.parametrize(
    ("text", "stale"),
    [
        ("packages: [B, a]\n", []),
        ("packages: [a, b]\nenv: {A: b}\napt: [git]\n", []),
        ("packages: [a]\n", ["packages"]),
        ("", ["packages"]),
        ("packages: [a, b]\nos: ubuntu18.04\n", ["os"]),
    ],
)
def test_only_what_decides_the_lock_makes_it_stale(profile_with, text, stale):
    lock = lock_of(profile_with("packages: [a, b]\n"))
    assert stale_keys(lock, profile_with(text)) == stale


@pytest.mark.parametrize(("edited", "stale"), [("lib/setup.py", ["local files"]), ("lib/code.py", [])])
def test_a_folders_metadata_is_watched_and_its_code_is_not(profile_with, write, edited, stale):
    write("lib/setup.py")
    profile = profile_with("packages: [./lib]\n")
    lock = lock_of(profile)
    write(edited, "changed")
    assert stale_keys(lock, profile) == stale


def test_a_login_is_no_input(profile_with):
    profile = profile_with("indexes: https://me:hidden@a.invalid/simple\n")
    assert lock_inputs(profile)["indexes"] == ("https://a.invalid/simple",)
