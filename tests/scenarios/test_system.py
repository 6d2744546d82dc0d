"""What an image's system gets besides Python: the RDMA libraries and the distribution's updates."""

import json
import shutil
import subprocess

import pytest

from envbuild.common.files import sha256_of
from tests.rig.nvidia import BASE
from tests.rig.site import SMALL, SMALL_2

SNAPSHOT = "20260101T000000Z"
# With a card in a made-up sysfs, libibverbs looks for its providers by itself, as it does for NCCL.
LIST_CARDS = """
import ctypes, os
os.environ["SYSFS_PATH"] = os.path.abspath("sys")
ctypes.CDLL("libibverbs.so.1").ibv_get_device_list(None)
print("libmlx5" in open("/proc/self/maps").read())
"""


@pytest.mark.parametrize("builder", ["auto", pytest.param("classic", marks=pytest.mark.large)])
def test_the_rdma_libraries_load_and_find_their_providers(site, builder):
    done = site.build(SMALL, f"--builder={builder}")
    assert done.check("rdma").startswith("pass: libibverbs and")
    for name, text in {"abi_version": "6", "uverbs0/abi_version": "1", "uverbs0/ibdev": "mlx5_0"}.items():
        site.write(f"sys/class/infiniband_verbs/{name}", text + "\n")
    site.write("sys/class/infiniband_verbs/uverbs0/dev", "1:3\n")
    site.write("sys/class/infiniband/mlx5_0/node_type", "1: CA\n")
    card = "--device=/dev/null:/dev/infiniband/uverbs0"
    assert site("run", "p.yaml", "--no-gpu", card, "--", "python", "-c", LIST_CARDS).out == "True\n"


@pytest.mark.large
def test_the_rdma_check_can_fail_and_the_libraries_can_be_left_out(site, apptainer):
    broken = site.build(SMALL + "run: ['rm /opt/rdma/lib/libnl-3.so*']\n", status=1)
    assert broken.check("rdma").startswith("fail: libnl-3.so")
    assert site.build(SMALL_2, "--builder=direct", name="direct", **apptainer).check("rdma").startswith("pass")
    site.build(SMALL + "rdma: false\n", name="without")
    assert site.python("without.yaml", "import os; print(os.path.exists('/opt/rdma'))") == "False"


def publish_package(folder, version):
    """A flat apt archive with one package."""
    control = f"Package: standin\nVersion: {version}\nArchitecture: all\nMaintainer: tests\nDescription: for tests\n"
    (folder / "source/DEBIAN").mkdir(parents=True)
    (folder / "source/DEBIAN/control").write_text(control)
    package, index = folder / "standin.deb", folder / "Packages"
    subprocess.run(["dpkg-deb", "--build", folder / "source", package], check=True, capture_output=True)
    index.write_text(f"{control}Filename: standin.deb\nSize: {package.stat().st_size}\nSHA256: {sha256_of(package)}\n")
    listed = f" {sha256_of(index)} {index.stat().st_size} Packages"
    (folder / "Release").write_text(f"Date: Thu, 01 Jan 2026 00:00:00 UTC\nSHA256:\n{listed}\n")


def base_with_a_package(site, mirrors, hub):
    """A base whose only apt source is a flat archive, and which has version 1 of that one's package."""
    publish_package(site.folder / "derived", "1")
    site.write("derived/sources.list", "deb [trusted=yes] http://deb.debian.org/debian ./\n")
    site.write("derived/proxy", f'Acquire::http::Proxy "{mirrors.url}";\n')  # so no request can leave this machine
    steps = ["COPY . /a", "RUN dpkg -i /a/standin.deb && rm -rf /etc/apt/sources.list* && cp /a/sources.list /etc/apt/"]
    base = f"{hub}/team/unpatched:1"
    site.shell("docker", "tag", site.derive(BASE, *steps, "RUN cp /a/proxy /etc/apt/apt.conf.d/zz-proxy"), base)
    site.shell("docker", "push", base)
    return base


@pytest.mark.large
def test_no_token_of_a_mirror_or_a_proxy_stays_in_the_image(site, mirrors, hub, docker):
    base = base_with_a_package(site, mirrors, hub)
    publish_package(mirrors.root / "files/t0ken-of-the-mirror", "2")
    config = shutil.copytree(site.env["DOCKER_CONFIG"], site.folder / "docker", symlinks=True)
    proxy = mirrors.url.replace("://", "://me:t0ken-of-the-proxy@")
    site.write("docker/config.json", json.dumps({"proxies": {"default": {"httpProxy": proxy}}}))
    site.env |= {"DOCKER_CONFIG": str(config), "ENVBUILD_APT_MIRROR": f"{mirrors.url}/files/t0ken-of-the-mirror"}
    text = SMALL + f"base: {base}\napt: [standin=2]\n"
    with_steps = SMALL + f"base: {base}\nrun: ['test -n \"$http_proxy\"']\n"
    for done in (site.build(text, "--no-validate"), site.build(with_steps, "--builder=classic", name="classic")):
        assert b"t0ken-of-the" not in b"".join(docker.get_image(done.report["image"]))
    assert any(path.endswith("t0ken-of-the-mirror/standin.deb") for _, path, _ in mirrors.requests)
    known = {"ENVBUILD_APT_MIRROR": f"{mirrors.url}/t/t0ken-of-the-mirror/apt"}
    assert "only BuildKit" in site.build(text + "env: {A: b}\n", "--builder=classic", status=3, **known).err


@pytest.mark.large
def test_apt_upgrade_applies_the_updates_of_the_locks_date(site, mirrors, hub):
    base = base_with_a_package(site, mirrors, hub)
    publish_package(mirrors.root / "files/apt" / SNAPSHOT, "2")
    publish_package(mirrors.root / "files/apt", "3")
    site.env["ENVBUILD_APT_MIRROR"] = f"{mirrors.url}/files/apt"
    text = SMALL + f"base: {base}\napt_upgrade: true\n"

    def installed():
        return site("run", "p.yaml", "--no-gpu", "--", "dpkg-query", "-Wf", "${Version}", "standin").out

    # `run` finds the image at a site that has no such setting, since the lock alone decides its name.
    site.build(text, ENVBUILD_APT_SNAPSHOT=SNAPSHOT)
    assert (site.lock()["apt_upgrade"], installed()) == (SNAPSHOT, "2")
    assert "needs an engine" in site.build(text, "--builder=direct", status=2).text
    site("lock", "p.yaml", "--upgrade", "apt")
    assert site.lock()["apt_upgrade"] > SNAPSHOT
    assert "the base gets the updates of today" in site.build(text).err
    assert installed() == "3"
