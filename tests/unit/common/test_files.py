import os
import stat
import threading

import pytest

from envbuild import InputError
from envbuild.common.files import read_document, read_text, write_text


def test_writing_through_a_link_keeps_the_link(write, tmp_path):
    real = write("elsewhere/p.lock", "old")
    (tmp_path / "p.lock").symlink_to(real)
    write_text(tmp_path / "p.lock", "new")
    assert ((tmp_path / "p.lock").is_symlink(), real.read_text()) == (True, "new")


def test_writing_to_a_fifo_keeps_the_fifo(tmp_path):
    fifo, received = tmp_path / "out", []
    os.mkfifo(fifo)
    reader = threading.Thread(target=lambda: received.append(fifo.read_text()), daemon=True)
    reader.start()
    write_text(fifo, "through")
    reader.join(10)
    assert (fifo.is_fifo(), received) == (True, ["through"])


def test_a_file_that_is_replaced_keeps_its_mode(write):
    path = write("job.sh")
    path.chmod(0o750)
    write_text(path, "new")
    assert stat.S_IMODE(path.stat().st_mode) == 0o750


def test_a_loop_of_links_is_named(tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(InputError, match="loop of links"):
        write_text(tmp_path / "loop", "")


def test_a_huge_lock_is_refused_without_being_read(write):
    path = write("p.lock")
    os.truncate(path, 200_000_000_000)  # sparse
    with pytest.raises(InputError, match="over 50 MB"):
        read_document(path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_text_is_read_in_any_unicode_encoding(write, encoding):
    assert read_text(write("a.txt", "café==1\r\n".encode(encoding))) == "café==1\n"


def test_every_line_ending_becomes_a_newline(write):
    assert read_text(write("a.txt", b"a\r\nb\rc\nd\r\re\n")) == "a\nb\nc\nd\n\ne\n"


def test_line_endings_that_were_converted_twice_are_refused(write):
    with pytest.raises(InputError, match=r"a\.txt:2: .*two carriage returns"):
        read_text(write("a.txt", b"a\nb \\\r\r\n--hash=x\r\r\n"))


def test_a_merge_conflict_is_named_with_its_line(write):
    with pytest.raises(InputError, match=r"a\.txt:2: .*merge conflict"):
        read_text(write("a.txt", "a\n<<<<<<< HEAD\n"))
