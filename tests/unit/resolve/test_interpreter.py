"""Python comes from the real solver, on a made-up channel in a folder."""

import json

import pytest

from envbuild.common.errors import InputError
from envbuild.common.platform import LINUX_AMD64
from envbuild.resolve.conda.interpreter import lock_conda


@pytest.fixture
def sources(site):
    records = {}
    for name, version, build, *depends in (
        ("python", "3.11.9", "0_cpython", "zlib"),
        ("python", "3.11.10", "0_cpython", "__glibc >=2.28"),
        ("python", "3.11.11", "0_pypy"),
        ("zlib", "1.3", "0"),
        *((name, version, "0") for name in ("gcc", "gxx") for version in ("11.4", "13.4")),
        ("binutils", "2.4", "0"),
        ("sysroot_linux-64", "2.17", "0"),
    ):
        record = {"name": name, "version": version, "build": build, "build_number": 0, "depends": depends}
        records[f"{name}-{version}-{build}.conda"] = {**record, "subdir": "linux-64", "sha256": "a" * 64, "size": 1}
    site.write("conda/linux-64/repodata.json", json.dumps({"packages": {}, "packages.conda": records}))
    site.write("conda/noarch/repodata.json", json.dumps({"packages": {}, "packages.conda": {}}))
    return site.sources(site.profile())


def test_python_is_the_newest_cpython_for_the_images_glibc(sources):
    interpreter = lock_conda("3.11", LINUX_AMD64, "2.27", sources, with_compiler=False).interpreter
    assert [package.filename for package in interpreter] == ["python-3.11.9-0_cpython.conda", "zlib-1.3-0.conda"]


def test_a_python_that_the_channel_lacks_is_wrong_input(sources):
    with pytest.raises(InputError, match=r"conda-forge has no Python 3\.12"):
        lock_conda("3.12", LINUX_AMD64, "2.27", sources, with_compiler=False)


def test_the_compiler_is_no_newer_than_the_bases_own(sources):
    choice = lock_conda("3.11", LINUX_AMD64, "2.35", sources, with_compiler=True)
    interpreter, compiler = choice.interpreter, choice.compiler
    assert {package.version for package in compiler if package.name in ("gcc", "gxx")} == {"11.4"}
    assert [package.name for package in interpreter] == ["python"]


def test_a_mirror_without_the_compiler_leaves_it_to_apt_and_says_so(site, sources):
    assert lock_conda("3.11", LINUX_AMD64, "2.36", sources, with_compiler=True).compiler == ()
    assert "takes gcc from apt" in site.told.warnings[0]
