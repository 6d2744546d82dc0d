import errno
import os
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest

from envbuild import EnvbuildError, HostError, Settings
from envbuild.common.files import replacing, sha256_of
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
            download=lambda wanted=sha256: Store(cache, Http(Settings().network), SILENT).download(url, wanted),
            process=lambda: subprocess.Popen([sys.executable, "-c", DOWNLOAD, cache, url, sha256]),
        )


def test_a_download_that_is_cut_off_resumes(rig):
    rig.server.faults["big.whl"] = ["cut", "cut"]
    rig.download()
    assert [bool(wanted) for _, _, wanted in rig.server.requests] == [False, True, True]
    assert rig.stored.read_bytes() == rig.file.read_bytes()


def test_429_and_503_are_retried_but_not_for_ever(rig):
    rig.server.faults["big.whl"] = [429, 503]
    rig.download()
    rig.stored.unlink()
    rig.server.faults["big.whl"] = [503] * 50
    with pytest.raises(HostError, match="503"):
        rig.download()


def test_a_wrong_hash_is_refused_and_not_kept(rig):
    rig.server.faults["big.whl"] = ["corrupt"]
    with pytest.raises(EnvbuildError, match="not kept"):
        rig.download()
    assert not [*(rig.cache / "files").iterdir(), *(rig.cache / "partial").iterdir()]


def test_a_damaged_file_is_fetched_again(rig):
    rig.download()
    rig.stored.write_bytes(b"x" * 4_000_000)
    rig.download()
    assert rig.stored.read_bytes() == rig.file.read_bytes()


def test_a_file_without_a_published_hash_is_downloaded_again_only_if_it_changes(rig):
    first = rig.download("")
    assert rig.download("") == first and len(rig.server.downloads()) == 1
    rig.file.write_bytes(b"new")
    assert rig.download("") == sha256_of(rig.file)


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
    assert rig.server.requests[-1][2] and rig.stored.read_bytes() == rig.file.read_bytes()


def test_a_failed_write_keeps_the_old_file(tmp_path):
    (tmp_path / "p.lock").write_text("old")
    with pytest.raises(OSError, match="full"), replacing(tmp_path / "p.lock") as scratch:
        scratch.write_text("half")
        raise OSError(errno.ENOSPC, "full")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("p.lock", "old")]


def test_prune_goes_by_last_use_and_keeps_reports(rig, laptop):
    rig.download()
    (rig.cache / "reports").mkdir()
    (rig.cache / "reports/kept.json").write_text("{}")
    assert "freed 0 B" in laptop("cache", "prune", "--cache-dir", rig.cache).out
    os.utime(rig.stored, (0, time.time() - 40 * 86400))
    assert "freed 4 MB" in laptop("cache", "prune", "--cache-dir", rig.cache).out
    assert (rig.cache / "reports/kept.json").exists()
