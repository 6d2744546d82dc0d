import os
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest

from envbuild import Settings
from envbuild.common.files import sha256_of
from envbuild.common.progress import SILENT
from envbuild.store.downloads import Store
from envbuild.store.net import Http
from scripts.private_engine import wait_until
from tests.rig.mirrors import serve_mirrors

DOWNLOAD = """
import pathlib, sys
from envbuild import Settings
from envbuild.store.net import Http
from envbuild.common.progress import SILENT
from envbuild.store.downloads import Store
Store(pathlib.Path(sys.argv[1]), Http(Settings().network), SILENT).download(*sys.argv[2:])
"""


@pytest.fixture
def rig(tmp_path):
    file = tmp_path / "served/big.whl"
    file.parent.mkdir()
    file.write_bytes(os.urandom(4_000_000))
    with serve_mirrors(file.parent) as server:
        cache, url, sha256 = tmp_path / "cache", f"{server.url}/big.whl", sha256_of(file)
        yield SimpleNamespace(
            server=server,
            file=file,
            cache=cache,
            stored=cache / "files" / sha256,
            download=lambda: Store(cache, Http(Settings().network), SILENT).download(url, sha256),
            process=lambda: subprocess.Popen([sys.executable, "-c", DOWNLOAD, cache, url, sha256]),
        )


def test_eight_processes_download_once(rig):
    assert [process.wait() for process in [rig.process() for _ in range(8)]] == [0] * 8
    assert len(rig.server.downloads()) == 1


def test_a_killed_download_leaves_no_entry_and_the_next_resumes(rig):
    rig.server.faults["big.whl"] = ["stall"]
    process = rig.process()
    wait_until(lambda: (rig.cache / "partial" / rig.stored.name).stat().st_size, "the download to begin")
    process.send_signal(signal.SIGKILL)
    process.wait()
    assert not rig.stored.exists()
    rig.download()
    assert rig.server.requests[-1][2]
    assert rig.stored.read_bytes() == rig.file.read_bytes()


def test_prune_goes_by_last_use_and_keeps_reports(rig, laptop):
    rig.download()
    (rig.cache / "reports").mkdir()
    (rig.cache / "reports/kept.json").write_text("{}")
    assert "freed 0 B" in laptop("cache", "prune", "--cache-dir", rig.cache).out
    os.utime(rig.stored, (0, time.time() - 40 * 86400))
    assert "freed 4 MB" in laptop("cache", "prune", "--cache-dir", rig.cache).out
    assert (rig.cache / "reports/kept.json").exists()
