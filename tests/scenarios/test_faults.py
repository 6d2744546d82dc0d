"""Signals, a full disk and a dying engine. The store's own faults are in test_store.py."""

import os
import signal
import subprocess
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from scripts.private_engine import client, private_engine, wait_until
from tests.rig.mirrors import serving
from tests.rig.site import SMALL


def running(command):
    return subprocess.run(["pgrep", "-fx", command], capture_output=True).returncode == 0


def wait_for_line(process, words):
    assert any(words in line for line in process.stderr), f"it ended before {words!r}"


@contextmanager
def small_disk(folder, size):
    folder.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", folder], check=True)
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


@pytest.mark.parametrize(
    ("stage", "number"),
    [
        ("buildkit", signal.SIGINT),
        ("buildkit", signal.SIGHUP),
        ("classic", signal.SIGINT),
        ("validation", signal.SIGINT),
    ],
)
def test_a_signal_stops_the_work_and_leaves_no_container(site, docker, stage, number):
    site.write("slow.py", "import os; os.execlp('sleep', 'sleep', '601')")
    site.write("p.yaml", SMALL + ("checks: slow.py\n" if stage == "validation" else "run: exec sleep 601\n"))
    process = site.start("build", "p.yaml", "--no-gpu", "--builder", "classic" if stage == "classic" else "buildkit")
    wait_until(lambda: running("sleep 601"), "the slow step", 300)
    process.send_signal(number)
    assert process.wait(30) == 130 and process.stderr.read().endswith("interrupted\n")
    wait_until(lambda: not running("sleep 601") and not docker.containers(all=True), "the step to stop", 20)


@pytest.mark.large
def test_sigkill_at_each_stage_leaves_nothing_half_written(site, docker):
    site.write("p.yaml", SMALL + f"run: echo {os.urandom(4).hex()}\n")
    cache = site.folder / "empty-cache"
    for stage in ("resolving", "fetching", "building the image", "validating"):
        process = site.start("build", "p.yaml", "--no-gpu", "--cache-dir", cache)
        wait_for_line(process, stage)
        if stage == "validating":
            wait_until(docker.containers, "the probe's container")
        process.kill()
        process.communicate()
        assert (site.folder / "p.lock").exists() == (stage != "resolving")
        assert not list(cache.glob("reports/*/*.json"))
    assert site("build", "p.yaml", "--no-gpu", "--json", "--cache-dir", cache).report["verdict"] == "static-only"


def test_too_little_disk_is_said_before_the_download(site, mirrors):
    site.write("p.yaml", SMALL + "env: {NEVER: built}\n")
    site("lock", "p.yaml")
    mirrors.requests.clear()
    with small_disk(site.folder / "small", "5m") as disk:
        assert "which has 5 MB free" in site("build", "p.yaml", "--cache-dir", disk, status=3).err
    assert mirrors.downloads() == []


def test_a_full_disk_keeps_the_old_lock(site):
    with small_disk(site.folder / "small", "64k") as disk:
        profile = site.write("small/p.yaml", SMALL)
        site("lock", profile)
        before = (disk / "p.lock").read_text()
        site.write("small/p.yaml", SMALL + "packages: tiny\n")
        subprocess.run(["dd", "if=/dev/zero", f"of={disk}/filler"], capture_output=True)
        assert "no space left" in site("lock", profile, status=3).err
        assert (disk / "p.lock").read_text() == before and len(list(disk.iterdir())) == 3
        (disk / "filler").unlink()
        site("lock", profile)


@pytest.mark.large
def test_an_engine_that_dies_is_the_hosts_fault_and_the_next_run_succeeds(site, scratch):
    site.write("p.yaml", SMALL)
    with private_engine(scratch / "dying") as host:
        process = site.start("build", "p.yaml", "--no-gpu", "--verbose", DOCKER_HOST=host)
        wait_for_line(process, "loading the stack")
        os.kill(int((scratch / "dying/pid").read_text()), signal.SIGKILL)
        message = process.communicate(timeout=60)[1]
        assert process.returncode == 3 and "the engine stopped answering" in message
    with private_engine(scratch / "dying") as host:
        assert site("build", "p.yaml", "--no-gpu", "--json", DOCKER_HOST=host).report["verdict"] == "static-only"


@pytest.mark.large
def test_the_engine_gets_python_while_torch_downloads_and_a_later_build_goes_on_from_it(site, scratch, mirrors):
    site.write("p.yaml", SMALL)
    site("lock", "p.yaml")
    (torch,) = [wheel["filename"] for wheel in site.lock()["wheels"] if wheel["name"] == "torch"]
    mirrors.faults[torch] = ["stall"] * 4
    command = ("build", "p.yaml", "--no-gpu", "--json", "--cache-dir", site.folder / "empty-cache")
    with private_engine(scratch / "early") as host:

        def stack_tags():
            return [tag for image in client(host).images("localhost/envbuild/stack") for tag in image["RepoTags"]]

        process = site.start(*command, DOCKER_HOST=host)
        wait_until(stack_tags, "the first layers", 70)
        process.kill()
        process.communicate()
        assert all("-part" in tag for tag in stack_tags())

        mirrors.faults.clear()
        assert site(*command, DOCKER_HOST=host).report["verdict"] == "static-only"
        (whole,) = stack_tags()
        assert "-part" not in whole


class _Hangs(BaseHTTPRequestHandler):
    """An engine that says its version, and then nothing."""

    def log_message(self, *arguments):
        pass

    def do_GET(self):
        if self.path != "/version":
            self.rfile.read(1)  # until the client gives up
            return
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b'{"ApiVersion": "1.41"}')


def test_an_engine_that_hangs_is_named(laptop):
    with serving(ThreadingHTTPServer(("127.0.0.1", 0), _Hangs)) as address:
        done = laptop("doctor", "--offline", status=3, DOCKER_HOST=f"tcp://{address}", ENVBUILD_NETWORK_TIMEOUT="30")
    assert "stopped answering: it was silent for 10 s" in done.out


@pytest.mark.large
def test_an_engine_that_freezes_during_a_build_is_named(site, scratch):
    site.write("p.yaml", SMALL + "run: exec sleep 602\n")
    process = site.start("build", "p.yaml", "--no-gpu", ENVBUILD_NETWORK_TIMEOUT="30")
    wait_until(lambda: running("sleep 602"), "the slow step", 300)
    engine = int((scratch / "engine/pid").read_text())
    os.kill(engine, signal.SIGSTOP)
    try:
        message = process.communicate(timeout=120)[1]
    finally:
        os.kill(engine, signal.SIGCONT)
    assert process.returncode == 3 and "stopped answering" in message
