"""A requirement comes from the source that its author named, and a lock says when it no longer fits."""

import hashlib
import json
import subprocess

import pytest

from tests.rig import packages
from tests.rig.mirrors import serve_mirrors, socks_proxy
from tests.rig.site import SMALL
from tests.unit.commands.test_lock import lock

ZEROS = "0" * 64


def locked(site, name):
    found = site.lock()
    (package,) = [p for p in (*found["wheels"], *(build["package"] for build in found["builds"])) if p["name"] == name]
    return package["version"], package["source"]


def pyproject(site, folder, name, dependencies=(), more=""):
    site.write(f"{folder}/{name}/__init__.py", "")
    head = f'[project]\nname = "{name}"\nversion = "1.0"\ndependencies = {json.dumps(list(dependencies))}\n'
    site.write(f"{folder}/pyproject.toml", head + more)


@pytest.fixture
def private(mirror_root, mirrors):
    """An index with its own `tiny`, older than the public one."""
    packages.wheel(mirror_root / "own", "tiny", "0.5")
    packages.wheel(mirror_root / "own", "needs-other", "1.0", ["other"])
    return f"{mirrors.url}/own"


def test_pips_extra_index_is_followed_with_its_index(site, mirrors, private):
    del site.env["ENVBUILD_INDEX_URL"]
    site.env = {name: value for name, value in site.env.items() if not name.startswith("PIP_")}
    config = site.write("pip.conf", f"[global]\nindex-url = {mirrors.url}/simple\nextra-index-url = {private}\n")
    lock(site, SMALL + "packages: [tiny]\n", PIP_CONFIG_FILE=str(config))
    assert locked(site, "tiny") == ("0.5", "site") and "://" not in (site.folder / "p.lock").read_text()
    elsewhere = lock(site, SMALL + "packages: [tiny, other]\n", status=3, ENVBUILD_INDEX_URL=f"{mirrors.url}/simple")
    assert "extra-index-url" in elsewhere.err


@pytest.mark.parametrize("options", ["--trusted-host h -i {private}", "--no-index --find-links ./w"])
def test_a_requirements_files_sources_win_over_the_public_name(site, private, options):
    packages.wheel(site.folder / "w", "tiny", "0.5")
    site.write("r.txt", options.format(private=private) + "\ntiny\n")
    lock(site, SMALL + "requirements: r.txt\npackages: [filelock]\n")
    assert site.pins()["tiny"] == "0.5"


@pytest.mark.parametrize("options", ["-i {public} --extra-index-url {private}", "--extra-index-url ${{IDX}}"])
def test_an_extra_indexs_package_with_a_newer_public_namesake_must_be_chosen(site, mirrors, private, options):
    site.write("r.txt", options.format(private=private, public=f"{mirrors.url}/simple") + "\ntiny\n")
    assert "share no file" in lock(site, SMALL + "requirements: r.txt\n", status=2, IDX=private).err
    lock(site, SMALL + f"requirements: r.txt\nindexes: {private}\n", IDX=private)
    assert site.pins()["tiny"] == "0.5"


@pytest.mark.parametrize(("wanted", "missing"), [("other", "other"), ("tiny>=1", "tiny"), ("needs-other", "other")])
def test_a_file_that_replaces_the_index_gets_nothing_from_the_default_one(site, private, wanted, missing):
    site.write("r.txt", f"-i {private}\n{wanted}\n")
    message = lock(site, SMALL + "requirements: r.txt\n", status=2).err
    assert f"r.txt:2: {missing}" in message and "none of the named sources" in message


def test_a_projects_own_sources_are_followed(site, private):
    pyproject(site, "vendor/other", "other")
    pyproject(site, "app/members/filelock", "filelock")
    sources = f"""
        [tool.uv.sources]
        other = {{ path = "../vendor/other" }}
        filelock = {{ workspace = true }}
        tiny = [{{ index = "elsewhere", marker = "sys_platform == 'darwin'" }}, {{ index = "own" }}]
        torch = {{ index = "nowhere" }}
        [tool.uv.workspace]
        members = ["members/*"]
        [[tool.uv.index]]
        name = "own"
        url = "{private}"
    """
    pyproject(site, "app", "app", ["other", "tiny", "filelock", "torch"], sources)
    lock(site, SMALL + "packages: [./app]\n")
    assert [locked(site, name) for name in ("other", "filelock", "tiny")] == [("1.0", "path")] * 2 + [("0.5", "index")]
    site("lock", "--check", "p.yaml")


def test_every_kind_of_file_is_held_to_its_hash(site):
    packages.sdist(site.folder, packages.project(site.folder / "source", "thing"), "thing")
    archive = "./thing-1.0.tar.gz"
    right = hashlib.sha512((site.folder / archive).read_bytes()).hexdigest()
    lock(site, SMALL + f"packages: ['{archive} --hash=sha512:{right}']\n")
    for entry in (
        f"packages: ['{archive} --hash=sha256:{ZEROS}']",
        f"packages: ['{archive} --hash=sha512:{ZEROS * 2}']",
        f"extensions: ['{archive} --hash=sha256:{ZEROS}']",
        f"packages: [tiny]\nconstraints: ['tiny --hash=sha256:{ZEROS}']",
    ):
        assert "--hash" in lock(site, SMALL + entry + "\n", status=2).err
    assert "no hash to check" in lock(site, SMALL + f"packages: ['./source --hash=sha256:{ZEROS}']\n", status=2).err


@pytest.mark.parametrize("dropped", ["other", "tiny"])
def test_a_lock_that_lost_a_package_in_a_merge_is_stale(site, dropped):
    lock(site, SMALL + "packages: ['other[more]']\n")
    merged = site.lock()
    merged["wheels"] = [wheel for wheel in merged["wheels"] if wheel["name"] != dropped]
    site.write("p.lock", json.dumps(merged))
    assert "is stale" in site("lock", "--check", "p.yaml", status=2).err
    site("lock", "p.yaml")
    assert dropped in site.pins()


def test_a_local_packages_version_and_requirements_are_watched_and_its_code_is_not(site):
    site.write("lib/lib/__init__.py", "__version__ = '1.0'\n")
    site.write("lib/requirements.in", "tiny\n")
    dynamic = """
        [project]
        name = "lib"
        dynamic = ["version", "dependencies"]
        [tool.setuptools.dynamic]
        version = {attr = "lib.__version__"}
        dependencies = {file = "requirements.in"}
    """
    site.write("lib/pyproject.toml", dynamic)
    lock(site, SMALL + "packages: [./lib]\n")
    site.write("lib/lib/__init__.py", "__version__ = '1.0'\nedited = True\n")
    site("lock", "--check", "p.yaml")
    site.write("lib/lib/__init__.py", "__version__ = '2.0'\n")
    assert "is now lib 2.0" in site("lock", "--check", "p.yaml", status=2).err
    assert "is now lib 2.0" in site("build", "--no-validate", "p.yaml", status=2).err
    site("lock", "p.yaml")
    site.write("lib/requirements.in", "tiny\nother\n")
    assert "requirements of ./lib changed" in site("lock", "--check", "p.yaml", status=2).err


def test_a_rebuilt_local_wheel_makes_the_lock_stale(site):
    packages.wheel(site.folder / "w", "mine", "1.0")
    lock(site, SMALL + "find_links: w\npackages: mine\n")
    packages.wheel(site.folder / "w", "mine", "1.0", files={"mine.py": "rebuilt = True"})
    assert "mine-1.0-py3-none-any.whl changed" in site("lock", "--check", "p.yaml", status=2).err
    site("lock", "p.yaml")
    site("lock", "--check", "p.yaml")


def test_a_local_projects_python_is_respected(site):
    pyproject(site, "lib", "lib", more='requires-python = ">=3.9"\n')
    assert "lib needs Python >=3.9" in lock(site, SMALL + "packages: [./lib]\n", status=2).err


def test_a_lock_depends_on_neither_todays_catalog_nor_the_order_of_its_keys(site):
    site.write("rows/gpus.csv", "name,capability\nZ900,8.6\n")
    lock(site, SMALL + "targets: {gpus: Z900}\n", "--catalog-dir=rows")
    before = site("render", "p.yaml", "--catalog-dir=rows").out
    deleted = "".join(f"11.5.{patch},ubuntu{year}.04,deleted\n" for patch in (0, 1, 2) for year in (18, 20))
    site.write("later/bases.csv", "cuda,os,status\n" + deleted)
    site.write("later/builds.csv", "torch,variant,torchaudio,cudnn\n1.11.0,cu115,0.11.9,8.9.9\n")
    site.write("p.lock", json.dumps(site.lock(), sort_keys=True))
    assert site("render", "p.yaml", "--catalog-dir=later").out == before
    assert "is up to date" in site("lock", "p.yaml", "--catalog-dir=later").out
    assert "the lock still builds" in site("check", "p.yaml", "--catalog-dir=later").out


def test_a_token_in_a_urls_path_or_an_awkward_password_is_neither_printed_nor_stored(site, mirror_root):
    password, token = "p/ss#w rd-Secret", "tok3n-Secret"
    packages.wheel(mirror_root / token, "internal", "1.0")
    site.env |= {"PASSWORD": password, "TOKEN": token, "ENVBUILD_CACHE_DIR": str(site.folder.parent / "cache")}
    printed = ""
    with serve_mirrors(mirror_root, f"me:{password}") as server:
        for typed in ("${PASSWORD}", password):
            index = server.url.replace("://", f"://me:{typed}@") + "/${TOKEN}"
            printed += lock(site, SMALL + f"indexes: '{index}'\npackages: internal\n", "-v").text
            printed += lock(
                site, SMALL + f"packages: ['{index}/gone.tar.gz?at=${{TOKEN}}']\n", "--debug", status=1
            ).text
    printed += lock(site, SMALL + f"indexes: '{index}'\npackages: absent\n", "--debug", status=3).text
    assert "internal" in site.pins() and "${TOKEN}" in printed
    assert "Secret" not in printed + (site.folder / "p.lock").read_text()
    assert subprocess.run(["grep", "-rl", "Secret", site.env["ENVBUILD_CACHE_DIR"]]).returncode == 1


def test_a_proxy_of_the_torch_index_serves_the_wheels_that_its_pages_link_elsewhere(site, mirrors, monkeypatch):
    page = mirrors.page
    monkeypatch.setattr(mirrors, "page", lambda path: page(path).replace(b'"/whl/', b'"http://127.0.0.1:9/whl/'))
    lock(site, SMALL, "--cache-dir=empty-cache")
    assert any("torch-1.11.0+cu115" in path for path in mirrors.downloads())


def test_doctor_tries_a_wheel_of_the_torch_index_too(site, mirrors, monkeypatch):
    monkeypatch.setattr(mirrors, "page", lambda path: b'<a href="http://127.0.0.1:9/torch-1-py3-none-any.whl">t</a>')
    (found,) = [item for item in site("doctor", "--json", status=3).json if item["name"] == "torch-index"]
    assert found["status"] == "warn" and "127.0.0.1:9" in found["detail"]


def test_a_socks_proxy_serves_every_client(site, mirrors):
    with socks_proxy(mirrors.url) as proxy:
        behind = {name: url.replace(mirrors.url, "http://127.0.0.2:9") for name, url in mirrors.settings().items()}
        lock(site, SMALL, "--cache-dir=.cache", **behind, all_proxy=f"socks5h://{proxy}", no_proxy="127.0.0.1")
    assert site.pins()["torch"] == "1.11.0+cu115"
