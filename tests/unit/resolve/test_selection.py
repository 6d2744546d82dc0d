import pytest

from envbuild.resolve.wheels.selection import WheelPlatform, by_version
from envbuild.resolve.wheels.uv import explain
from envbuild.sources.indexes import PYPI
from envbuild.sources.links import Link

PLATFORM = WheelPlatform("3.7.12", "2.27")


def link(filename, **fields):
    return Link(PYPI, f"https://a.invalid/{filename}", **fields)


@pytest.mark.parametrize(
    ("tag", "installs"),
    [
        ("cp37-cp37m-manylinux1_x86_64", True),
        ("cp36-abi3-manylinux_2_27_x86_64", True),
        ("py3-none-any", True),
        ("cp37-cp37m-manylinux_2_28_x86_64", False),
        ("cp37-cp37m-manylinux2014_aarch64", False),
        ("cp38-cp38-linux_x86_64", False),
    ],
)
def test_a_wheel_must_suit_the_images_python_and_glibc(tag, installs):
    assert PLATFORM.installs(f"x-1-{tag}.whl") == installs


@pytest.mark.parametrize(
    ("worse", "better"),
    [
        (link("x-1-py3-none-any.whl"), link("x-1-cp37-cp37m-manylinux2014_x86_64.whl")),
        (link("x-1-1-py3-none-any.whl"), link("x-1-2-py3-none-any.whl")),
        (link("x-1-cp37-cp37m-linux_x86_64.whl", yanked=True), link("x-1-py3-none-any.whl")),
    ],
)
def test_the_best_wheel_is_the_one_that_pip_would_take(worse, better):
    assert PLATFORM.best_wheel([worse, better]) == better


@pytest.mark.parametrize(("glibc", "level"), [("2.27", 17), ("2.30", 28), ("2.35", 35)])
def test_uv_gets_the_nearest_platform_that_it_knows(glibc, level):
    assert WheelPlatform("3.11.0", glibc).for_uv == f"x86_64-manylinux_2_{level}"


def test_releases_come_newest_first_and_without_other_files():
    links = [link(name) for name in ("x-1.9.tar.bz2", "x-1.10-py3-none-any.whl", "x-2.0.egg", "y-3.0.tar.gz")]
    assert [str(version) for version in by_version(links, "X")] == ["1.10", "1.9"]


@pytest.mark.parametrize(
    ("output", "status"),
    [
        ("No solution found when resolving", 2),
        ("Failed to build `x`\nNo module named 'torch'", 2),
        ("No solution found\nhint: could not be queried (401 Unauthorized)", 3),
        ("Failed to fetch", 3),
        ("something else", 1),
    ],
)
def test_a_failure_of_uv_gets_the_status_of_its_cause(output, status):
    assert explain(output).status == status
