"""Python comes from the real solver, on a made-up channel in a folder."""

import json
from contextlib import closing
from dataclasses import replace

import pytest

from envbuild.common.errors import HostError, InputError
from envbuild.common.platform import LINUX_AMD64
from envbuild.resolve.conda.interpreter import lock_toolchain
from envbuild.resolve.conda.request import CondaRequest
from envbuild.resolve.conda.solver import CondaSolver


@pytest.fixture
def toolchain(site):
    site.public.add("uv")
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

    def toolchain(python, glibc, **parts):
        profile = replace(site.profile(), python=python)
        with closing(CondaSolver(site.sources(profile))) as solver:
            return lock_toolchain(CondaRequest(profile, LINUX_AMD64, glibc, **parts), solver)

    return toolchain


def test_python_is_the_newest_cpython_for_the_images_glibc(toolchain):
    interpreter = toolchain("3.11", "2.27").python.interpreter
    assert [package.filename for package in interpreter] == ["python-3.11.9-0_cpython.conda", "zlib-1.3-0.conda"]


def test_a_python_that_the_channel_lacks_is_wrong_input(toolchain):
    with pytest.raises(InputError, match=r"conda-forge has no Python 3\.12"):
        toolchain("3.12", "2.27")


def test_the_compiler_is_no_newer_than_the_bases_own(toolchain):
    locked = toolchain("3.11", "2.35", compiler=None)
    assert {package.version for package in locked.compiler if package.name in ("gcc", "gxx")} == {"11.4"}
    assert [package.name for package in locked.python.interpreter] == ["python"]


def test_a_mirror_without_the_compiler_leaves_it_to_apt_and_says_so(site, toolchain):
    assert toolchain("3.11", "2.36", compiler=None).compiler == ()
    assert "takes gcc from apt" in site.told.warnings[0]


def test_a_channel_that_cannot_be_read_is_the_hosts_fault(site, toolchain):
    site.write("conda/linux-64/repodata.json", "not an index")
    with pytest.raises(HostError, match=r"cannot read conda-forge at .*: \w"):
        toolchain("3.11", "2.35")


def test_a_solver_that_dies_is_quoted(site, toolchain, monkeypatch):
    broken = site.write("broken/rattler.py", "raise SystemExit('out of memory')")
    monkeypatch.setenv("PYTHONPATH", str(broken.parent))
    with pytest.raises(HostError, match=r"cannot read conda-forge at .*: out of memory"):
        toolchain("3.11", "2.35")
