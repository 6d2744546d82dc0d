import io
import tarfile
from types import SimpleNamespace

from envbuild.oci.file_system import write_flattened
from tests.unit.memory_registry import layer_with


def flattened(*tars):
    output = io.BytesIO()
    write_flattened([SimpleNamespace(digest="", open=lambda tar=tar: io.BytesIO(tar)) for tar in tars], output)
    with tarfile.open(fileobj=io.BytesIO(output.getvalue())) as archive:
        assert len(archive.getnames()) == len(set(archive.getnames()))
        return {e.name: e.linkname if e.issym() else archive.extractfile(e).read() for e in archive.getmembers()}


def test_the_top_layer_wins_and_whiteouts_delete():
    lower = layer_with({"kept": b"1", "changed": b"old", "gone/file": b"", "emptied/old": b"", "was-a-folder/x": b""})
    upper = {
        "changed": b"new",
        ".wh.gone": b"",
        "emptied/.wh..wh..opq": b"",
        "emptied/new": b"",
        "was-a-folder": "kept",
    }
    expected = {"kept": b"1", "changed": b"new", "emptied/new": b"", "was-a-folder": "kept"}
    assert flattened(lower, layer_with(upper)) == expected


def test_hard_links_keep_their_content_when_their_target_is_replaced():
    lower = io.BytesIO(layer_with({"perl": b"old"}))
    with tarfile.open(fileobj=lower, mode="a") as tar:
        for name in ("perl5", "perl5.36"):
            link = tarfile.TarInfo(name)
            link.type, link.linkname = tarfile.LNKTYPE, "perl"
            tar.addfile(link)
    assert flattened(lower.getvalue()) == {"perl": b"old", "perl5": b"old", "perl5.36": b"old"}
    assert flattened(lower.getvalue(), layer_with({"perl": b"new"})) == {
        "perl": b"new",
        "perl5": b"old",
        "perl5.36": b"old",
    }
