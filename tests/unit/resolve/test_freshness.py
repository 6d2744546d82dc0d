from dataclasses import replace

import pytest

from envbuild.catalog import load_catalog
from envbuild.common import documents
from envbuild.common.errors import InputError
from envbuild.lock.model import SourceKind, hash_of_names
from envbuild.resolve.freshness import Fault, changed_projects, current_lock, faults
from envbuild.resolve.locked_plan import assess_locked
from tests.rig import packages
from tests.unit.lock.samples import GOLDEN, golden_with, package


def problems(lock, profile):
    return [fault.problem for fault in faults(lock, profile)]


def changes(site, lock, text):
    profile = site.profile(text)
    plan = assess_locked(profile, lock, load_catalog()).plan
    return [fault.problem for fault in changed_projects(plan, lock, site.sources(profile))]


def test_a_whole_lock_has_no_faults(site):
    assert problems(golden_with(package("x")), site.profile("packages: [x]\n")) == []


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("packages: [y]", "it lacks y"),
        ("packages: [x>=2]", "it has x 1.0, and not >=2"),
        ("constraints: [x>=2]", "it has x 1.0, and not >=2"),
        (f"packages: ['x --hash=sha256:{'0' * 64}']", "its x-1.0-py3-none-any.whl is not among the --hash options"),
        ("packages: ['x --no-index']", "it takes x from the default index, which p.yaml:4 turns off"),
    ],
)
def test_an_unmet_requirement_is_a_fault(site, text, problem):
    assert problems(golden_with(package("x")), site.profile(text + "\n")) == [problem]


def test_a_package_that_is_there_twice_is_a_fault(site):
    assert "it has x twice" in problems(golden_with(package("x"), package("x")), site.profile())


def test_a_missing_dependency_is_a_fault(site):
    lock = golden_with(package("x", requires=("y>=1",)))
    assert list(faults(lock, site.profile())) == [Fault("y", "it lacks y, which x needs")]


@pytest.mark.parametrize("line", ["y; extra == 'more'", "y; sys_platform == 'win32'", "y (>=1.0.*,)) broken"])
def test_a_dependency_that_may_not_apply_is_no_fault(site, line):
    assert problems(golden_with(package("x", requires=(line,))), site.profile()) == []


def test_a_package_that_a_merge_dropped_is_a_fault(site):
    lock = replace(GOLDEN, names_hash=hash_of_names(golden_with(package("x")).packages))
    assert problems(lock, site.profile()) == ["a package was added to it or removed, as by a bad merge"]


def test_an_absent_local_wheel_is_no_fault(site):
    assert problems(golden_with(package("x", SourceKind.FIND_LINKS, location="./w")), site.profile()) == []


@pytest.fixture
def rebuilt(site):
    """A profile's text, and its lock from before the wheel was rebuilt."""
    text = "find_links: w\npackages: mine\n"
    packages.wheel(site.root / "w", "mine", "1.0")
    lock = site.lock(text)
    packages.wheel(site.root / "w", "mine", "1.0", files={"mine.py": "rebuilt = True"})
    return text, lock


def test_a_rebuilt_local_wheel_is_a_fault(site, rebuilt):
    text, lock = rebuilt
    assert problems(lock, site.profile(text)) == ["w/mine-1.0-py3-none-any.whl changed"]


def test_relocking_takes_the_rebuilt_wheel(site, rebuilt):
    text, lock = rebuilt
    assert problems(site.lock(text, lock), site.profile(text)) == []


def test_a_missing_lock_is_named(site):
    with pytest.raises(InputError, match="there is no lock"):
        current_lock(site.profile())


def test_a_stale_lock_names_the_key(site):
    site.write("p.lock", documents.dump(site.lock()))
    with pytest.raises(InputError, match="is stale: packages changed"):
        current_lock(site.profile("packages: [x]\n"))


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("ninja>=1", "Ninja >= 1", []),
        ('"1.0"', '"2.0"', ["./lib is now lib 2.0, and was lib 1.0"]),
        ("ninja>=1", "psutil", ["the requirements of ./lib changed"]),
        (
            "# end",
            '[tool.uv.sources]\nninja = {path = "x"}',
            ["./lib names a source for ninja, and the lock has the index's"],
        ),
    ],
)
def test_a_local_projects_metadata_is_watched(site, old, new, expected):
    pyproject = site.project("lib", "lib", ["ninja>=1"], "# end") / "pyproject.toml"
    lock = site.lock("packages: [./lib]\n")
    pyproject.write_text(pyproject.read_text().replace(old, new))
    assert changes(site, lock, "packages: [./lib]\n") == expected
