import errno
import gzip
import hashlib
import os
import time
from types import SimpleNamespace

import pytest

from envbuild.common.errors import EnvbuildError, HostError
from envbuild.common.files import replacing, sha256_of
from envbuild.common.progress import SILENT
from envbuild.settings.parts import Network
from envbuild.store.downloads import Store, require_space
from envbuild.store.net import Http
from tests.rig.mirrors import serve_mirrors


@pytest.fixture
def rig(write, cache, monkeypatch):
    """A server with one file. Each `download` is that of a new process, which remembers nothing."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    file = write("served/big.whl", os.urandom(4_000_000))
    sha256 = sha256_of(file)
    with serve_mirrors(file.parent) as server:

        def download(wanted=sha256):
            return Store(cache, Http(Network()), SILENT).download(f"{server.url}/big.whl", wanted)

        yield SimpleNamespace(server=server, file=file, stored=cache / "files" / sha256, download=download)


def test_a_download_that_is_cut_off_resumes(rig):
    rig.server.faults["big.whl"] = ["cut", "cut"]
    rig.download()
    assert [bool(wanted) for _, _, wanted in rig.server.requests] == [False, True, True]
    assert rig.stored.read_bytes() == rig.file.read_bytes()


def test_a_damaged_partial_file_is_started_again(rig, write):
    write(f"cache/partial/{rig.stored.name}", b"wrong")
    rig.download()
    assert rig.stored.read_bytes() == rig.file.read_bytes()


def test_429_and_503_are_retried(rig):
    rig.server.faults["big.whl"] = [429, 503]
    assert rig.download() == rig.stored.name


def test_503_is_not_retried_for_ever(rig):
    rig.server.faults["big.whl"] = [503] * 50
    with pytest.raises(HostError, match="503"):
        rig.download()


def test_a_wrong_hash_is_refused_and_not_kept(rig, cache):
    rig.server.faults["big.whl"] = ["corrupt"]
    with pytest.raises(EnvbuildError, match="not kept"):
        rig.download()
    assert not [*(cache / "files").iterdir(), *(cache / "partial").iterdir()]


def test_a_damaged_file_is_fetched_again(rig):
    rig.download()
    rig.stored.write_bytes(b"x" * 4_000_000)
    rig.download()
    assert rig.stored.read_bytes() == rig.file.read_bytes()


def test_a_file_without_a_published_hash_is_downloaded_once(rig):
    first = rig.download("")
    assert rig.download("") == first
    assert len(rig.server.downloads()) == 1


def test_a_file_without_a_published_hash_is_downloaded_again_if_it_changes(rig):
    rig.download("")
    rig.file.write_bytes(b"new")
    assert rig.download("") == sha256_of(rig.file)


def test_an_archive_that_is_labelled_with_its_own_compression_keeps_its_bytes(server, store):
    archive = gzip.compress(b"a tar file")
    url = server.answer("/x-1.0.tar.gz", archive, headers={"Content-Encoding": "gzip"})
    assert store.path(store.download(url, hashlib.sha256(archive).hexdigest())).read_bytes() == archive


def test_a_wheel_that_the_server_compressed_is_unpacked(server, store):
    url = server.answer("/x.whl", gzip.compress(b"a wheel"), headers={"Content-Encoding": "gzip"})
    assert store.path(store.download(url)).read_bytes() == b"a wheel"


def test_a_missing_file_is_not_the_hosts_fault(server, store):
    with pytest.raises(EnvbuildError, match="HTTP 404") as raised:
        store.download(f"{server.url}/gone.whl")
    assert raised.value.status == 1


def test_a_local_file_is_held_to_its_hash(store, write):
    with pytest.raises(EnvbuildError, match="has sha256"):
        store.download(write("x.whl", "x").as_uri(), "0" * 64)


def test_a_full_disk_is_the_hosts_fault(tmp_path):
    with pytest.raises(HostError, match="the image needs"):
        require_space(tmp_path, 10**18, "the image", "use another disk")


def test_a_failed_write_keeps_the_old_file(tmp_path):
    (tmp_path / "p.lock").write_text("old")
    with pytest.raises(OSError, match="full"), replacing(tmp_path / "p.lock") as scratch:
        scratch.write_text("half")
        raise OSError(errno.ENOSPC, "full")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("p.lock", "old")]
