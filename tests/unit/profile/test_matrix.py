import pytest

from envbuild import load_profiles
from tests.rig.site import SMALL

PUBLISHED = SMALL + "image: registry.invalid/team/p\n"


@pytest.mark.parametrize(
    ("text", "suffixes"),
    [
        (PUBLISHED + "matrix: {os: [ubuntu18.04, ubuntu20.04]}", ["ubuntu18.04", "ubuntu20.04"]),
        (PUBLISHED + "matrix: {flavor: [base, devel], os: [ubuntu20.04]}", ["base", "devel"]),
        (PUBLISHED + "tag_suffix: lab\nmatrix: {flavor: [base, devel]}", ["lab-base", "lab-devel"]),
        (PUBLISHED + "matrix: {torch: [2.4, 2.4.1]}", ["2.4", ""]),
        (PUBLISHED + "matrix: {torch: [2.4.0, 2.4.1]}", ["", ""]),
        (PUBLISHED + "matrix: {python: [3.11, 3.11.9, 3.12.1]}", ["", "py3.11.9", ""]),
        (SMALL + "matrix: {flavor: [base, devel]}", ["", ""]),
    ],
)
def test_images_that_would_share_a_tag_get_a_suffix(write, text, suffixes):
    assert [profile.tag_suffix for profile in load_profiles(write("p.yaml", text))] == suffixes


def test_a_name_has_a_label_for_each_axis_in_a_fixed_order(profile_with):
    assert profile_with("matrix: {flavor: [devel], python: [3.8], cuda: [11.5.2]}").name == "p-cuda11.5.2-py3.8-devel"


def test_a_childs_value_replaces_its_parents_axis(write, profile_with):
    write("parent.yaml", "matrix: {python: [3.8, 3.9]}")
    assert profile_with("extends: parent.yaml").python == "3.7"
