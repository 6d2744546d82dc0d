import json
import shutil
import sys

import pytest
from uv import find_uv_bin

from tests.rig import packages
from tests.rig.mirrors import serve_mirrors
from tests.rig.registries import certificate
from tests.rig.site import SMALL, SMALL_2


def lock(site, text, *flags, **options):
    site.write("p.yaml", text)
    return site("lock", "p.yaml", *flags, **options)


def test_only_the_torch_family_comes_from_the_torch_index_and_only_its_one_variant(site, mirrors):
    lock(site, SMALL + "packages: [timm, filelock==3.12.4]\n", DOCKER_HOST="unix:///nowhere")
    assert {"torch": "1.11.0+cu115", "torchvision": "0.12.0+cu115", "filelock": "3.12.4"}.items() <= site.pins().items()
    assert {wheel["name"] for wheel in site.lock()["wheels"] if wheel["source"] == "torch"} == {"torch", "torchvision"}
    assert "://" not in (site.folder / "p.lock").read_text()


def test_pypi_serves_its_own_build_and_old_torch_gets_numpy_1(site, mirrors):
    lock(site, "torch: 2.2.2\ncuda: 12.1\npython: 3.11\npackages: [torchvision==0.17.2+cu121]\n")
    assert site.pins()["torch"] == "2.2.2" and site.pins()["numpy"].startswith("1.")
    assert not [path for _, path, _ in mirrors.requests if path.startswith("/whl")]
    assert mirrors.downloads() == []


def test_one_more_package_is_locked_without_the_docker_sdk(site):
    lock(site, SMALL)
    imported = lock(site, SMALL + "packages: [tiny]\n", PYTHONPROFILEIMPORTTIME="1").err
    assert "envbuild.resolve.locker" in imported and "docker.api" not in imported


def test_a_package_that_pins_another_torch_is_named(site):
    message = lock(site, "torch: 2.0.1\ncuda: 11.7\npython: 3.11\npackages: [xformers==0.0.19]\n", status=2).err
    assert "xformers" in message and "torch==2.0.0" in message
    assert not (site.folder / "p.lock").exists()


def test_a_stale_lock_is_named_and_relocking_keeps_the_pins_that_fit(site):
    def release(version):
        packages.wheel(site.folder / "wheels", "moving", version)

    release("1.0")
    lock(site, SMALL + "find_links: wheels\npackages: [moving]\n")
    release("2.0")
    site.write("p.yaml", SMALL + "find_links: wheels\npackages: [moving, tiny]\nenv: {NOT: locked}\n")
    for command in (["lock", "--check"], ["build", "--no-validate"], ["render"]):
        assert "p.lock is stale: packages changed" in site(*command, "p.yaml", status=2).err
    site("lock", "p.yaml")
    assert (site.pins()["moving"], site.pins()["tiny"]) == ("1.0", "1.0")
    assert "1.0  ->  2.0" in site("lock", "--dry-run", "--upgrade", "p.yaml").out
    assert site.pins()["moving"] == "1.0"
    site("lock", "p.yaml", "--upgrade", "moving")
    assert site.pins()["moving"] == "2.0"


def test_a_missing_damaged_or_newer_lock_is_explained(site):
    site.write("p.yaml", SMALL)
    assert "there is no lock" in site("build", "--locked", "--no-validate", "p.yaml", status=2).err
    site.write("p.lock", "<<<<<<< HEAD\n")
    assert "damaged" in site("lock", "p.yaml", status=2).err
    site.write("p.lock", '{"format": 99}')
    assert "newer envbuild" in site("render", "p.yaml", status=2).err


def test_a_torch_newer_than_the_catalog_locks_if_the_index_has_it(site):
    assert "not in the catalog" in lock(site, "torch: 9.9\ncuda: 13.2\npython: 3.11\npackages: torchvision\n").err
    assert (site.pins()["torch"], site.pins()["torchvision"]) == ("9.9.1+cu132", "9.0.0+cu132")
    assert "has no torch==9.8" in lock(site, "torch: 9.8\ncuda: 13.2\npython: 3.11\n", status=2).err


def test_wheels_are_chosen_for_the_images_glibc_not_the_hosts(site):
    for version, level in (("1.0", 17), ("2.0", 28)):
        packages.wheel(site.folder / "wheels", "native", version, tag=f"py3-none-manylinux_2_{level}_x86_64")
    packages.sdist(site.folder / "wheels", packages.project(site.folder / "source", "native", "2.0"), "native", "2.0")
    lock(site, SMALL + "os: ubuntu18.04\nfind_links: wheels\npackages: native\n")
    assert site.pins()["native"] == "1.0"


def test_a_private_index_wins_over_pypi_and_hashes_are_enforced(site, mirrors, mirror_root):
    packages.wheel(mirror_root / "private", "filelock", "1.0")
    lock(site, SMALL + f"indexes: {mirrors.url}/private\npackages: filelock\n")
    assert site.pins()["filelock"] == "1.0"
    assert "--hash" in lock(site, SMALL + f"packages: ['tiny --hash=sha256:{'0' * 64}']\n", status=2).err


def test_a_package_whose_setup_imports_torch_belongs_under_extensions(site, mirror_root):
    source = packages.project(site.folder / "kernels", "kernels", setup_extra="import torch")
    packages.sdist(mirror_root / "simple", source, "kernels")
    for requirement in ("kernels", "./kernels"):
        assert "to `extensions`" in lock(site, SMALL + f"packages: [{requirement}]\n", status=2).err


@pytest.mark.parametrize("variable", ["ENVBUILD_INDEX_URL", "ENVBUILD_TORCH_INDEX_URL", "ENVBUILD_CONDA_URL"])
def test_an_unreachable_source_is_the_hosts_fault(site, variable):
    assert "127.0.0.1:9" in lock(site, SMALL, status=3, **{variable: "http://127.0.0.1:9"}).err


def test_a_companys_ca_and_netrc_serve_every_client(site, mirror_root, tmp_path):
    authority, leaf = certificate(tmp_path / "tls")
    netrc = site.write("netrc", "machine 127.0.0.1 login me password hidden\n")
    with serve_mirrors(mirror_root, "me:hidden", leaf) as private:
        site.env |= private.settings(with_login=False)
        lock(site, SMALL_2, status=3, NETRC=str(netrc))
        lock(site, SMALL_2, "--ca-bundle", authority, status=3)
        lock(site, SMALL_2, "--ca-bundle", authority, NETRC=str(netrc))
    assert site.pins()["torch"] == "2.4.1+cu118"


def test_a_proxy_serves_every_client_and_a_profiles_own_links_have_mirrors(site, mirrors, mirror_root):
    packages.wheel(mirror_root / "links", "from-links", "1.0")
    behind = {name: url.replace(mirrors.url, "http://127.0.0.2:9") for name, url in mirrors.settings().items()}
    site.write("envbuild.yaml", "mirrors: {'http://127.0.0.3:9/pages': 'http://127.0.0.2:9'}\n")
    text = SMALL + "find_links: http://127.0.0.3:9/pages/links/\npackages: from-links\n"
    lock(site, text, **behind, http_proxy=mirrors.url, no_proxy="127.0.0.1")
    assert "from-links" in site.pins() and "127.0.0.2" not in (site.folder / "p.lock").read_text()


def test_exported_requirements_pass_pips_hash_check(site, mirrors):
    lock(site, SMALL + "packages: [torchvision]\n")
    text = site("export", "requirements", "p.yaml").out
    site.write("r.txt", text.replace("https://download.pytorch.org", mirrors.url))
    target = [
        "--python-version=3.7",
        "--only-binary=:all:",
        *(f"--platform={p}_x86_64" for p in ("linux", "manylinux2010")),
    ]
    pip = [
        shutil.which("python", path=site.env["PATH"]),
        "-m",
        "pip",
        "download",
        "--require-hashes",
        "--index-url",
        f"{mirrors.url}/simple",
    ]
    site.shell(*pip, *target, "-r", "r.txt", "-d", "got", PIP_CONFIG_FILE="/dev/null")
    assert {path.name for path in (site.folder / "got").iterdir()} == {
        wheel["filename"] for wheel in site.lock()["wheels"]
    }


def test_outdated_names_what_has_moved_and_writes_nothing(site):
    site.write("p.yaml", SMALL + "packages: [filelock==3.9.0]\n")
    site("lock", "p.yaml")
    site.write("p.yaml", SMALL + "packages: [filelock]\n")
    site("lock", "p.yaml")
    locked = site.lock()
    changes = site("outdated", "p.yaml", "--json", status=1).report["changes"]
    assert [list(change.values()) for change in changes] == [["package", "filelock", "3.9.0", "3.12.4"]]
    assert site.lock() == locked
    site("lock", "p.yaml", "--upgrade")
    assert "has the newest of everything" in site("outdated", "p.yaml").out


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="it installs a lock for Python 3.11 on this Python")
def test_uv_installs_an_exported_pylock(site):
    packages.project(site.folder / "library", "library")
    packages.commit_all(packages.project(site.folder / "repository", "cloned"))
    packages.wheel(site.folder / "wheels", "handed", "1.0")
    entries = [
        "tiny",
        "-e ./library",
        f"git+{(site.folder / 'repository').as_uri()}",
        "./wheels/handed-1.0-py3-none-any.whl",
    ]
    site.write("p.yaml", SMALL_2 + f"packages: {json.dumps(entries)}\n")
    site("lock", "p.yaml")
    assert "pylock.NAME.toml" in site("export", "pylock", "p.yaml", "-o", "lock.toml", status=2).err
    site("export", "pylock", "p.yaml", "-o", "out/pylock.toml")
    uv = [find_uv_bin(), "--no-config", "--no-cache"]
    index = {"UV_DEFAULT_INDEX": site.env["ENVBUILD_INDEX_URL"]}
    site.shell(*uv, "venv", "--python", sys.executable, "../venv")
    site.shell(*uv, "pip", "sync", "--python", "../venv", "out/pylock.toml", **index)
    installed = site.shell(*uv, "pip", "list", "--python", "../venv", "--format=json").json
    lock = site.lock()
    locked = [*lock["wheels"], *(build["package"] for build in lock["builds"])]
    assert {one["name"]: one["version"] for one in installed} == {one["name"]: one["version"] for one in locked}
