import hashlib
import os
import shutil
import time

import pytest

from envbuild.common.errors import HostError
from envbuild.common.progress import SILENT
from envbuild.settings.parts import Network
from envbuild.store.downloads import Store
from envbuild.store.net import Http
from envbuild.store.pruning import prune_files
from envbuild.store.workspace import scratch_folder, store_folder, tool_cache_for

STORE_NAMES = ["files", "partial", "hashes", "tools", "locks", "scratch", "reports", "uv", "conda"]
USERS_NAMES = ["run-42/epoch9.pt", "notes.txt", "a" * 64, "tmpabcdefgh/held", f"envbuild-{os.getuid()}-0/own"]
WHEEL = hashlib.sha256(b"a wheel").hexdigest()


def age(path, days):
    os.utime(path, (0, time.time() - days * 86400))


@pytest.fixture
def first_release(write):
    """What the first release left in a cache, with no marks."""
    key = "b" * 64
    write(f"cache/locks/{key}.lock")
    write("cache/scratch/tmpabcd1234/held")
    write("cache/scratch/tmpabcd1234/tmpabcd1234/Dockerfile", "FROM x")
    return [
        write(f"cache/files/{WHEEL}", "a wheel"),
        write(f"cache/partial/{key}", "half"),
        write(f"cache/hashes/{key}", WHEEL),
    ]


@pytest.mark.parametrize("folder", STORE_NAMES)
def test_the_users_files_survive_scratch_and_prune(cache, write, folder):
    files = [write(f"cache/{folder}/{name}", "mine") for name in USERS_NAMES]
    with scratch_folder(cache), tool_cache_for("", cache, "uv"), tool_cache_for("", cache, "conda"):
        pass
    prune_files(cache, days=0)
    assert [path.read_text() for path in files] == ["mine"] * len(files)


def test_prune_names_what_it_left(cache, write):
    notes = write("cache/files/notes.txt")
    assert prune_files(cache, days=0).left == (notes,)


def test_a_link_that_is_named_like_a_download_is_left(cache, write):
    link = store_folder(cache, "files") / WHEEL
    link.symlink_to(write("mine.whl", "a wheel"))
    assert prune_files(cache, days=0).left == (link,)


def test_a_users_copy_of_a_scratch_folder_survives(cache):
    with scratch_folder(cache) as folder:
        copy = shutil.copytree(folder.parent, cache / "scratch/saved")
    prune_files(cache, days=0)
    assert copy.exists()


def test_a_scratch_folder_in_use_survives(cache):
    with scratch_folder(cache) as folder:
        prune_files(cache, days=0)
        assert folder.exists()


def test_the_scratch_folder_of_a_killed_process_goes(cache, tmp_path):
    with scratch_folder(cache) as folder:
        shutil.copytree(folder.parent, tmp_path / "saved")
    (tmp_path / "saved").rename(folder.parent)
    with scratch_folder(cache):
        assert not folder.exists()


def test_a_cache_of_the_first_release_is_still_used(first_release, store, server):
    assert store.download(f"{server.url}/x.whl", WHEEL) == WHEEL
    assert server.requests == []


def test_the_downloads_of_the_first_release_are_pruned(first_release, cache):
    prune_files(cache, days=0)
    assert [path for path in first_release if path.exists()] == []


def test_a_scratch_folder_with_no_mark_is_left_alone_and_is_no_obstacle(first_release, cache):
    unmarked = cache / "scratch/tmpabcd1234"
    with scratch_folder(cache) as folder:
        assert list(folder.iterdir()) == []
    prune_files(cache, days=0)
    assert list((cache / "scratch").iterdir()) == [unmarked]
    assert (unmarked / "tmpabcd1234/Dockerfile").read_text() == "FROM x"


@pytest.mark.parametrize(("days_old", "freed"), [(29, 0), (31, len("a wheel"))])
def test_prune_goes_by_age(cache, write, days_old, freed):
    age(write(f"cache/files/{WHEEL}", "a wheel"), days_old)
    assert prune_files(cache, days=30).freed == freed


def test_using_a_file_makes_it_young(cache, store, write):
    age(write(f"cache/files/{WHEEL}", "a wheel"), 31)
    store.has(WHEEL)
    assert prune_files(cache, days=30).freed == 0


def test_a_tool_goes_with_its_checksum(cache, write):
    write(f"cache/tools/{'c' * 64}", "a wheel")
    write(f"cache/tools/{'c' * 64}.sha256", WHEEL)
    prune_files(cache, days=0)
    assert list((cache / "tools").iterdir()) == []


@pytest.mark.parametrize(("days_old", "stays"), [(0, True), (2, False)])
def test_an_unfinished_write_goes_only_after_a_day(cache, write, days_old, stays):
    path = write(f"cache/files/.{WHEEL}.0123abcd.tmp")
    age(path, days_old)
    prune_files(cache, days=0)
    assert path.exists() == stays


@pytest.mark.parametrize(("days", "stays"), [(30, True), (0, False)])
def test_a_tools_cache_goes_only_with_everything(cache, days, stays):
    with tool_cache_for("", cache, "uv") as folder:
        pass
    prune_files(cache, days)
    assert folder.exists() == stays


def test_the_cache_of_a_tool_that_is_running_stays(cache):
    with tool_cache_for("", cache, "uv") as folder:
        assert prune_files(cache, days=0).in_use == (folder,)
        assert folder.exists()


def test_what_a_running_command_uses_stays_until_it_ends(cache, write):
    store = Store(cache, Http(Network()), SILENT)
    used = store.path(store.add(write("used.whl", "used")))
    unused = write(f"cache/files/{WHEEL}", "a wheel")
    assert prune_files(cache, days=0).in_use == (used,)
    assert (used.exists(), unused.exists()) == (True, False)
    del store
    prune_files(cache, days=0)
    assert not used.exists()


def test_the_claims_of_a_killed_command_do_not_count(cache, write):
    claims = write(f"cache/locks/claims-{'0' * 16}.lock", f"{WHEEL}\n")
    write(f"cache/files/{WHEEL}", "a wheel")
    assert prune_files(cache, days=0).freed == len("a wheel")
    assert not claims.exists()


def test_a_tools_cache_that_would_hold_a_secret_is_not_kept(cache):
    with tool_cache_for("https://a.invalid/simple?token=very-secret", cache, "uv") as folder:
        pass
    assert not folder.exists()


def test_a_new_folder_of_a_shared_store_is_shared_too(cache):
    store_folder(cache).chmod(0o775)
    assert store_folder(cache, "files").stat().st_mode & 0o770 == 0o770


def test_a_file_in_the_place_of_a_folder_is_explained(cache, write):
    write("cache/files")
    with pytest.raises(HostError, match="but it is a file"):
        store_folder(cache, "files")
