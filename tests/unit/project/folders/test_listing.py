import os

import pytest

from envbuild import InputError, check
from envbuild.project.folders.listing import Purpose, Remark
from tests.unit.project.folders.conftest import files


@pytest.mark.parametrize("name", [".env", "a/.env.prod", ".aws/credentials", "keys/id_ed25519", ".docker/config.json"])
def test_a_well_known_secret_stays_out_and_is_named(write, listing, name):
    write(name)
    assert files(listing()) == []
    assert name.startswith(listing().remarks[Remark.SECRET][0])


@pytest.mark.parametrize("name", [".env.example", "id_rsa.pub", "environment.py", "cert.pem", "data/urls.txt"])
def test_what_only_looks_like_a_secret_goes_in(write, listing, name):
    write(name, "-----BEGIN CERTIFICATE-----\nhttps://images.invalid/1.jpg?key=abcdef\n")
    assert files(listing()) == [name]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("_base.yaml", "indexes: https://me:pw@h/"),
        ("deps/x.txt", "a @ git+https://me:pw@h/a"),
        ("pip.conf", "x=http://u:p@h"),
    ],
)
def test_a_file_with_an_indexs_login_stays_out(write, listing, name, text):
    write(name, text)
    assert listing().remarks == {Remark.LOGIN: [name]}


def test_a_login_that_is_a_variable_goes_in(write, listing):
    write("requirements.txt", "-i https://me:${TOKEN}@h/")
    assert files(listing()) == ["requirements.txt"]


def test_a_folder_of_secrets_that_copy_names_goes_in_and_stays_private(write, listing):
    write(".ssh/id_rsa").chmod(0o600)
    assert listing(".ssh").files["id_rsa"].mode == 0o600


def test_an_exception_under_ignore_brings_one_secret_in(write, listing):
    write("a/.env")
    write("b/.env")
    assert files(listing(text="ignore: ['!a/.env', '!b']")) == ["a/.env"]


def test_a_virtual_environment_is_known_by_its_content(write, listing):
    write("py311/pyvenv.cfg")
    write("mamba/conda-meta/history")
    write("venv/notes.txt")
    assert files(listing()) == ["venv/notes.txt"]


def test_the_dockerignore_above_a_copied_folder_counts(write, listing):
    write(".dockerignore", "src/big\n")
    write("src/big")
    write("src/small")
    assert files(listing("src")) == ["small"]


def test_a_folder_that_copy_names_is_not_left_out_whole(write, listing):
    write(".dockerignore", "data\n**/*.tmp\n")
    write("data/a")
    write("data/b.tmp")
    assert files(listing("data")) == ["a"]


def test_ignore_starts_at_the_folder_or_at_the_profile(write, listing):
    write("src/a")
    write("src/b")
    write("src/c")
    assert files(listing("src", "ignore: [a, src/b]")) == ["c"]


def test_a_package_leaves_out_what_building_it_made(write, listing):
    write("build/lib/a.py")
    write("a.egg-info/PKG-INFO")
    write("a/build/b.py")
    assert files(listing(purpose=Purpose.PACKAGE)) == ["a/build/b.py"]


def test_a_packages_own_files_in_build_and_dist_go_in(write, listing):
    for name in ("build/version.py", "build/temp.linux-x86_64-cpython-310/a.o", "build/cp310/CMakeCache.txt"):
        write(name)
    for name in ("dist/app.js", "dist/a-1-py3-none-any.whl", ".model_cache/vocabulary", ".pytest_cache/x"):
        write(name)
    assert files(listing(purpose=Purpose.PACKAGE)) == [".model_cache/vocabulary", "build/version.py", "dist/app.js"]


def test_building_a_package_does_not_change_its_listing(write, listing, tmp_path):
    write("setup.py")
    before = list(listing(purpose=Purpose.PACKAGE).files)
    write("build/lib/a.py")
    write("build/bdist.linux-x86_64/x")
    (tmp_path / "dist").mkdir()
    assert list(listing(purpose=Purpose.PACKAGE).files) == before


def test_a_login_that_a_packages_wheel_could_quote_is_refused(write, listing):
    write("lib/pyproject.toml", '[project]\ndependencies = ["a @ https://me:hunter2@host/a.whl"]')
    with pytest.raises(InputError, match="netrc") as refusal:
        listing("lib", purpose=Purpose.PACKAGE)
    assert "hunter2" not in str(refusal.value)
    assert files(listing("lib", "ignore: ['!pyproject.toml']", Purpose.PACKAGE)) == ["pyproject.toml"]


def test_the_store_and_the_profile_stay_out(write, listing):
    write("store/files/a")
    assert listing().files == {}


def test_a_fifo_in_a_folder_is_named_and_not_read(listing, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert listing().remarks == {Remark.SPECIAL: ["pipe"]}


def test_a_fifo_that_copy_names_is_an_error(profile_with, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert "FIFO" in check(profile_with("copy: {pipe: /pipe}")).errors[0].message


def test_a_packages_link_to_a_secret_is_not_followed(write, listing, tmp_path):
    write("home/.ssh/config")
    write("lib/setup.py")
    (tmp_path / "lib/config").symlink_to("../home/.ssh/config")
    assert files(listing("lib", purpose=Purpose.PACKAGE)) == ["setup.py"]


def test_a_packages_link_to_a_folder_above_it_is_refused(write, listing, tmp_path):
    write("lib/setup.py")
    (tmp_path / "lib/up").symlink_to("..")
    with pytest.raises(InputError, match="above itself"):
        listing("lib", purpose=Purpose.PACKAGE)


def test_a_loop_of_links_stays_a_link(listing, tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    assert listing(purpose=Purpose.PACKAGE).files["loop"].fingerprint == "link loop"


def test_a_pattern_that_is_not_one_is_named(write, listing):
    write(".dockerignore", "ok\nbroken\\\n")
    with pytest.raises(InputError, match=r"\.dockerignore:2"):
        listing()
