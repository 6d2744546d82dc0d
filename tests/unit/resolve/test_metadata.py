import pytest

from envbuild.common.archives import checkout_files
from envbuild.common.errors import EnvbuildError
from envbuild.project.project import Project
from envbuild.project.requirements.model import Requirement
from envbuild.resolve.source.tree import SourceTree
from envbuild.resolve.wheels.dependencies import parse_dependency
from envbuild.resolve.wheels.metadata import Metadata, parse_metadata, wheel_metadata, write_stub
from tests.unit.lock.samples import package


def test_metadata_is_normalized():
    text = "Name: My_Lib\nVersion: 1.0-1\nRequires-Dist: a\nRequires-Dist: b>1\nRequires-Python: >=3.8\n\nName: no"
    assert parse_metadata(text, "x") == Metadata("my-lib", "1.0.post1", ("a", "b>1"), ">=3.8")


def test_the_first_of_a_repeated_field_counts():
    assert parse_metadata("Name: a\nVersion: 1\nVersion: 2\n", "x").version == "1"


@pytest.mark.parametrize(("text", "field"), [("Name: a\n", "version"), ("Name: ../a\nVersion: 1\n", "name")])
def test_metadata_needs_a_name_and_a_version(text, field):
    with pytest.raises(EnvbuildError, match=f"x has no valid {field}"):
        parse_metadata(text, "x")


def test_a_file_that_is_not_a_wheel_is_named(write):
    with pytest.raises(EnvbuildError, match=r"x\.whl is not a wheel"):
        wheel_metadata(write("file", "<html>"), "x.whl")


def test_a_stub_keeps_markers_and_drops_urls(tmp_path):
    stub = write_stub(package("x", requires=("a>1", 'b[c] @ https://a.invalid/b.whl ; extra == "more"')), tmp_path)
    assert wheel_metadata(stub, stub.name).requires == ("a>1", 'b[c] ; extra == "more"')


def test_a_line_that_only_uv_can_repair_still_has_a_name():
    assert parse_dependency("Old_Lib (>=1.0.*,)) broken").name == "old-lib"


def test_an_old_releases_requirements_come_from_its_egg_info(site, write):
    root = write("x/setup.py").parent
    write("x/PKG-INFO", "Name: x\nVersion: 1.0\n")
    write("x/x.egg-info/requires.txt", 'a\n\n[:os_name == "nt"]\nb\n\n[more:os_name == "nt"]\nc\n')
    sources = site.sources(site.profile())
    tree = SourceTree(Project(root), checkout_files(root), Requirement("x"), None, sources, label="x", extension=False)
    assert tree.metadata(released=True).requires == (
        "a",
        'b ; (os_name == "nt")',
        'c ; (os_name == "nt") and extra == "more"',
    )
