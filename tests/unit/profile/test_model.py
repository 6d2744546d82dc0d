from dataclasses import asdict

import pytest

from envbuild.profile.model import image_name
from envbuild.project.requirements.model import Requirement


@pytest.mark.parametrize(
    ("specifier", "version", "is_admitted"),
    [("", "not a version", True), (">=1,<2", "1.5rc1", True), (">=1,<2", "2.0", False), ("==1.0", "1.0+cu118", True)],
)
def test_which_versions_a_requirement_admits(specifier, version, is_admitted):
    assert Requirement("a", specifier).admits(version) == is_admitted


def test_the_releases_that_a_specifier_names():
    assert Requirement("a", "!=1.4.*,>=1.2,!=2.0+cu118").named_releases == ("1.2", "1.4", "2.0")


def test_the_parsed_views_are_not_fields():
    used = Requirement("a", ">=1")
    used.admits("1")
    assert asdict(used) == asdict(Requirement("a", ">=1"))


def test_an_image_name_has_only_what_a_repository_allows():
    assert image_name("My Lab__py3.11+") == "my-lab-py3.11"


def test_names_in_other_scripts_stay_apart():
    assert image_name("数据") != image_name("模型")
