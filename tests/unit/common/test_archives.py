import io
import os
import tarfile
import zipfile

import pytest

from envbuild import InputError
from envbuild.common.archives import checkout_files, pack, unpack


@pytest.fixture(params=["with the data filter", "without it"])
def unpack_with(request, tmp_path, monkeypatch):
    """Unpack an sdist that holds p/setup.py and one more member, which has these attributes."""
    if request.param == "without it":
        monkeypatch.delattr(tarfile, "data_filter", raising=False)
        monkeypatch.setattr(tarfile.TarFile, "extraction_filter", staticmethod(lambda member, _: member), False)

    def unpack_with(name, **attributes):
        member = tarfile.TarInfo(name)
        for key, value in attributes.items():
            setattr(member, key, value)
        with tarfile.open(tmp_path / "p.tar.gz", "w:gz") as tar:
            tar.addfile(member, io.BytesIO())
            tar.addfile(tarfile.TarInfo("p/setup.py"), io.BytesIO())
        (tmp_path / "out").mkdir()
        return unpack(tmp_path / "p.tar.gz", tmp_path / "out", "p.tar.gz")

    return unpack_with


def test_the_one_top_folder_is_the_root(unpack_with, tmp_path):
    assert unpack_with("p/README") == tmp_path / "out/p"


def test_with_several_top_entries_the_folder_itself_is_the_root(unpack_with, tmp_path):
    assert unpack_with("README") == tmp_path / "out"


@pytest.mark.parametrize("kind", [tarfile.SYMTYPE, tarfile.LNKTYPE])
@pytest.mark.parametrize("target", ["/home/author/data", "../../data"])
def test_a_link_that_points_outside_is_left_out(unpack_with, kind, target):
    assert os.listdir(unpack_with("p/data", type=kind, linkname=target)) == ["setup.py"]


def test_a_fifo_is_left_out(unpack_with):
    assert os.listdir(unpack_with("p/pipe", type=tarfile.FIFOTYPE)) == ["setup.py"]


def test_nothing_is_written_outside_the_folder(unpack_with, tmp_path):
    unpack_with("../stray")
    assert not (tmp_path / "stray").exists()


def test_a_script_stays_executable(unpack_with):
    assert (unpack_with("p/configure", mode=0o4777) / "configure").stat().st_mode & 0o7777 == 0o755


def test_a_file_from_1970_gets_a_time_that_a_wheel_can_hold(unpack_with):
    assert (unpack_with("p/old", mtime=0) / "old").stat().st_mtime > 315_532_800


def test_a_zip_is_unpacked(tmp_path):
    with zipfile.ZipFile(tmp_path / "p.zip", "w") as zipped:
        zipped.writestr("p/setup.py", "pass")
    assert (unpack(tmp_path / "p.zip", tmp_path / "out", "p.zip") / "setup.py").read_text() == "pass"


def test_what_is_no_archive_is_named(write, tmp_path):
    with pytest.raises(InputError, match="tiny-1 is not a tar or zip"):
        unpack(write("page", "<html>"), tmp_path / "out", "tiny-1")


def test_packed_bytes_do_not_depend_on_times_or_the_umask(write, tmp_path):
    source = write("src/a.py", "pass")
    pack(checkout_files(source.parent), tmp_path / "first.tar")
    os.utime(source, (1, 1))
    source.chmod(0o600)
    pack(checkout_files(source.parent), tmp_path / "second.tar")
    assert (tmp_path / "first.tar").read_bytes() == (tmp_path / "second.tar").read_bytes()


def test_a_checkout_is_everything_but_git(write, tmp_path):
    for name in (".git/HEAD", ".env", "build/a"):
        write(f"src/{name}")
    assert list(checkout_files(tmp_path / "src")) == [".env", "build", "build/a"]
