"""The options of a requirements file that change what pip installs."""

import pytest

from envbuild import InputError, check
from envbuild.common.files import sha256_of
from envbuild.resolve.freshness import faults
from tests.rig import packages


def tiny_with(site, text, previous=None):
    site.write("r.txt", text)
    return next(package for package in site.lock("requirements: r.txt", previous).packages if package.name == "tiny")


@pytest.mark.parametrize(
    ("options", "version"),
    [
        ("", "1.0"),
        ("--pre", "2.0rc1"),
        ("--all-releases Tiny", "2.0rc1"),
        ("--all-releases other", "1.0"),
        ("--pre\n--only-final tiny", "1.0"),
    ],
)
def test_pre_releases(site, options, version):
    site.public.add("tiny", "1.0")
    site.public.add("tiny", "2.0rc1")
    site.public.add("user", requires=["tiny"])
    assert tiny_with(site, f"{options}\nuser\n").version == version


def add_source(site, version):
    folder = site.root / f"source-{version}"
    site.write(folder / "pyproject.toml", f'[project]\nname = "tiny"\nversion = "{version}"\n')
    site.write(folder / "PKG-INFO", f"Metadata-Version: 2.2\nName: tiny\nVersion: {version}\n")
    packages.sdist(site.public.folder / "tiny", folder, "tiny", version)
    site.public.list_files("tiny")


def test_only_binary_takes_an_older_wheel(site):
    site.public.add("tiny", "1.0")
    add_source(site, "2.0")
    assert tiny_with(site, "--only-binary :all:\ntiny\n").filename == "tiny-1.0-py3-none-any.whl"


def test_no_binary_makes_a_lock_with_the_wheel_stale(site):
    site.public.add("tiny", "1.0")
    site.write("r.txt", "tiny\n")
    lock = site.lock("requirements: r.txt")
    site.write("r.txt", "--no-binary :all:\ntiny\n")
    assert [fault.package for fault in faults(lock, site.profile("requirements: r.txt"))] == ["ninja", "tiny"]
    with pytest.raises(InputError, match="no file of the kind"):
        site.lock("requirements: r.txt", lock)


def test_require_hashes_holds_for_dependencies_too(site):
    user, tiny = site.public.add("user", requires=["tiny", "numpy"]), site.public.add("tiny")
    text = f"--require-hashes\nuser==1.0 --hash=sha256:{sha256_of(user)}\n"
    with pytest.raises(InputError, match=r"r\.txt:2: --require-hashes is set, but there is no --hash for tiny"):
        tiny_with(site, text)
    assert tiny_with(site, f"{text}tiny==1.0 --hash=sha256:{sha256_of(tiny)}\n").sha256 == sha256_of(tiny)


def test_an_option_for_setup_py_is_an_error(site):
    site.write("r.txt", "tiny --global-option=--cuda_ext\n")
    (error,) = check(site.profile("requirements: r.txt")).errors
    assert "--config-settings" in error.fix
