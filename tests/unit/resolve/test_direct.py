"""Files and folders that a profile names, and the hashes that it states."""

import hashlib

import pytest

from envbuild.common.errors import InputError
from envbuild.common.files import sha256_of
from tests.rig import packages
from tests.unit.store.server import running_server

ZEROS = "0" * 64
BACKEND = """
import pathlib
def prepare_metadata_for_build_wheel(folder, config_settings=None):
    info = pathlib.Path(folder, "lib.dist-info")
    info.mkdir()
    (info / "METADATA").write_text("Name: Lib\\nVersion: 3.0\\n")
    return info.name
"""


@pytest.fixture
def archive(site):
    packages.sdist(site.root, site.project("source", "thing"), "thing")
    return site.root / "thing-1.0.tar.gz"


@pytest.mark.parametrize("algorithm", ["sha256", "sha512"])
def test_an_archive_with_the_stated_hash_locks(site, archive, algorithm):
    digest = hashlib.new(algorithm, archive.read_bytes()).hexdigest()
    assert "thing" in site.locked(f"packages: ['./{archive.name} --hash={algorithm}:{digest}']\n")


@pytest.mark.parametrize(
    "text",
    [
        f"packages: ['./thing-1.0.tar.gz --hash=sha256:{ZEROS}']",
        f"packages: ['./thing-1.0.tar.gz --hash=sha512:{ZEROS * 2}']",
        f"extensions: ['./thing-1.0.tar.gz --hash=sha256:{ZEROS}']",
        f"packages: ['ninja --hash=sha256:{ZEROS}']",
        f"constraints: ['numpy --hash=sha256:{ZEROS}']",
        f"packages: [./source]\nbuild_packages: ['ninja --hash=sha256:{ZEROS}']",
    ],
    ids=["archive", "sha512", "extension", "index", "constraint", "tool"],
)
def test_every_kind_of_file_is_held_to_its_hash(site, archive, text):
    with pytest.raises(InputError, match="matches none of its --hash options"):
        site.lock(text + "\n")


def test_a_folder_has_no_hash_to_check(site):
    site.project("lib", "lib")
    with pytest.raises(InputError, match="no hash to check"):
        site.lock(f"packages: ['./lib --hash=sha256:{ZEROS}']\n")


def test_the_file_whose_hash_is_stated_wins_over_a_better_fit(site):
    pure = site.public.add("both")
    site.public.add("both", tag="cp311-cp311-manylinux_2_17_x86_64")
    lock = site.lock(f"packages: ['both --hash=sha256:{sha256_of(pure)}']\n")
    assert pure.name in [wheel.filename for wheel in lock.wheels]


def test_a_urls_hash_may_be_in_capitals(site, archive, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with running_server() as server:
        url = server.answer(f"/{archive.name}", archive.read_bytes())
        locked = site.locked(f"packages: ['{url}#sha256={sha256_of(archive).upper()}']\n")
    assert locked["thing"] == ("1.0", "url")


def test_requires_python_is_respected(site):
    site.project("lib", "lib", more='requires-python = ">=3.12"\n')
    with pytest.raises(InputError, match=r"lib needs Python >=3\.12"):
        site.lock("packages: [./lib]\n")


def test_a_requires_python_that_cannot_be_read_is_ignored(site):
    site.project("lib", "lib", more='requires-python = "three"\n')
    assert "lib" in site.locked("packages: [./lib]\n")


def test_an_extra_of_a_local_project_brings_its_dependencies(site):
    site.project("lib", "lib", more='[project.optional-dependencies]\nfast = ["ninja"]\nslow = ["absent"]\n')
    assert "ninja" in site.locked("packages: ['./lib[fast]']\n")


def test_a_dynamic_version_comes_from_the_build_backend(site):
    site.write("lib/backend.py", BACKEND)
    site.write("lib/pyproject.toml", '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n')
    assert site.locked("packages: [./lib]\n")["lib"] == ("3.0", "path")


def test_a_folder_that_holds_another_package_is_refused(site):
    site.project("lib", "lib")
    with pytest.raises(InputError, match=r"\./lib holds lib, not other"):
        site.lock("packages: ['other @ ./lib']\n")


def test_one_package_cannot_come_from_two_places(site):
    site.project("one", "lib")
    site.project("two", "lib")
    with pytest.raises(InputError, match="lib comes from two places"):
        site.lock("packages: [./one, ./two]\n")


def test_a_wheel_for_another_python_is_refused(site):
    wheel = packages.wheel(site.root, "old", "1.0", tag="cp37-cp37m-linux_x86_64")
    with pytest.raises(InputError, match=r"not a wheel for Python 3\.11"):
        site.lock(f"packages: [./{wheel.name}]\n")


def test_an_extension_needs_a_source_release(site):
    site.public.add("kernels")
    with pytest.raises(InputError, match="no index has a source release of kernels"):
        site.lock("extensions: [kernels]\n")


def test_a_repository_stays_at_its_locked_commit(site):
    repository = site.project("repo", "lib")
    first = packages.commit_all(repository)
    text = f"packages: ['git+{repository.as_uri()}']\n"
    previous = site.lock(text)
    site.write("repo/new.py")
    packages.commit_all(repository)
    assert site.lock(text, previous).builds[0].package.commit == first
