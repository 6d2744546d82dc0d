import gzip
import hashlib
import io
import os
import tarfile
import zlib

import pytest

from envbuild.oci.layer_writer import DamagedStream, Deflated, LayerWriter, join_layers


def raw_deflate(data):
    compressor = zlib.compressobj(wbits=-15)
    return compressor.compress(data) + compressor.flush()


def layer(files):
    blob = io.BytesIO()
    writer = LayerWriter(blob)
    for path, content in files.items():
        writer.add_bytes(path, content)
    return writer.finish(), blob.getvalue()


def contents(written, blob):
    """The blob's entries, as the standard library reads them. Its digests and sizes must be those that were told."""
    tar = gzip.decompress(blob)
    assert (written.digest, written.size) == (f"sha256:{hashlib.sha256(blob).hexdigest()}", len(blob))
    assert (written.diff_id, written.tar_size) == (f"sha256:{hashlib.sha256(tar).hexdigest()}", len(tar))
    with tarfile.open(fileobj=io.BytesIO(tar)) as archive:
        return [(entry.name, archive.extractfile(entry).read() if entry.isfile() else None) for entry in archive]


@pytest.mark.parametrize("size", [1, 511, 512, 5_000_001])
def test_a_deflate_stream_goes_in_unchanged(size):
    data = os.urandom(size // 2).ljust(size, b"a")
    packed, blob = raw_deflate(data), io.BytesIO()
    writer = LayerWriter(blob)
    blocks = [packed[start : start + 100_000] for start in range(0, len(packed), 100_000)]
    assert writer.add_deflated("/a/b", Deflated(blocks, size, zlib.crc32(data)), 0o644) == hashlib.sha256(data).digest()
    writer.add_bytes("/a/é" + "x" * 200, data)
    assert contents(writer.finish(), blob.getvalue()) == [("a", None), ("a/b", data), ("a/é" + "x" * 200, data)]
    assert packed in blob.getvalue()


@pytest.mark.parametrize(
    "file",
    [
        Deflated([raw_deflate(b"text")], 4, 1),
        Deflated([raw_deflate(b"text")], 3, zlib.crc32(b"text")),
        Deflated([raw_deflate(b"text")[:-2]], 4, zlib.crc32(b"text")),
        Deflated([raw_deflate(b"text") + b"x"], 4, zlib.crc32(b"text")),
        Deflated([raw_deflate(b"text") + gzip.compress(b"another entry")], 4, zlib.crc32(b"text")),
        Deflated([raw_deflate(b"text"), b"more"], 4, zlib.crc32(b"text")),
        Deflated([b"\xff" * 20], 4, 0),
    ],
    ids=["crc", "size", "cut", "one more byte", "one more member", "one more block", "no deflate"],
)
def test_a_stream_that_is_not_what_it_says_is_refused(file):
    with pytest.raises(DamagedStream):
        LayerWriter(io.BytesIO()).add_deflated("/a", file, 0o644)


def test_joined_layers_hold_each_path_once_and_the_later_file_wins():
    parts = [layer({"/a/shared": b"first", "/a/one": b"1"}), layer({"/a/shared": b"second", "/a/two": b"2"})]
    blob = io.BytesIO()
    written = join_layers((io.BytesIO(data) for _, data in parts), [part.entries for part, _ in parts], blob)
    expected = [("a", None), ("a/one", b"1"), ("a/shared", b"second"), ("a/two", b"2")]
    assert contents(written, blob.getvalue()) == expected


def test_the_same_entries_give_the_same_bytes_on_every_host():
    """If this fails, the compressor has changed, and with it the digest of every image."""
    written, _ = layer({"/opt/a": b"".join(b"%d," % (number**2) for number in range(300_000))})
    assert written.digest[:23] == "sha256:09f03c2a9f6754fe"
