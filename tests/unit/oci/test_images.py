import gzip
import json
import sys
from functools import partial
from types import SimpleNamespace

import pytest

from envbuild import EnvbuildError, InputError
from envbuild.oci.artifacts import attach, attachments_of
from envbuild.oci.assembled import AssembledImage
from envbuild.oci.config import Description
from envbuild.oci.file_system import fingerprints
from envbuild.oci.layout import write_layout
from envbuild.oci.manifest import OCI_INDEX, Manifest, digest_of
from envbuild.oci.remote import RemoteImage
from tests.unit.memory_registry import memory_repository, put_image

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd


@pytest.fixture
def repository():
    return memory_repository()


def through_a_layout(image, folder):
    """Write the image to a folder, and read it back as the specification says."""
    write_layout(image.contents(folder.parent), folder)

    def path_of(digest):
        return folder / "blobs" / digest.replace(":", "/")

    (entry,) = json.loads((folder / "index.json").read_text())["manifests"]
    manifest = Manifest(path_of(entry["digest"]).read_bytes(), entry["mediaType"])
    description = Description(path_of(manifest.config.digest).read_bytes(), tuple(manifest.layers))
    layers = [
        SimpleNamespace(
            digest=blob.digest, diff_id=diff_id, size=blob.size, open=partial(path_of(blob.digest).open, "rb")
        )
        for blob, diff_id in zip(description.blobs, description.diff_ids, strict=True)
    ]
    return AssembledImage(description, layers)


@pytest.fixture(params=["registry", "folder"])
def image_with(request, repository, tmp_path):
    """Makes an image in each home that needs no engine."""

    def image_with(*layers, **options):
        image = put_image(repository, "1", *layers, **options)
        return image if request.param == "registry" else through_a_layout(image, tmp_path / "layout")

    return image_with


@pytest.mark.parametrize("compress", [gzip.compress, zstd.compress, bytes])
def test_a_file_is_read_from_the_highest_layer_that_has_it(image_with, compress):
    image = image_with({"opt/a": b"old"}, {"./opt/a": b"new"}, {"opt/b": b""}, compress=compress)
    assert image.read_file("/opt/a") == b"new"


def test_a_layout_has_no_zstd_which_an_older_apptainer_cannot_read(repository, tmp_path):
    image = put_image(repository, "1", {"opt/a": b"1"}, compress=zstd.compress)
    write_layout(image.contents(tmp_path), tmp_path / "layout")
    blobs = [path.read_bytes() for path in (tmp_path / "layout/blobs/sha256").iterdir()]
    assert len(blobs) == 3 and not [blob for blob in blobs if b"zstd" in blob or blob.startswith(b"\x28\xb5")]


@pytest.mark.parametrize("whiteout", ["opt/x/.wh.a", "opt/.wh.x", "opt/x/.wh..wh..opq"])
def test_a_file_that_a_higher_layer_deletes_is_gone(image_with, whiteout, tmp_path):
    image = image_with({"opt/x/a": b"1", "opt/b": b"2"}, {whiteout: b""})
    assert image.read_file("/opt/x/a") is None
    assert list(fingerprints(image.contents(tmp_path).layers, "/opt")) == ["/opt/b"]


def test_fingerprints_differ_by_content_and_by_a_links_target(image_with, tmp_path):
    image = image_with({"opt/a": b"1", "opt/same": b"1", "opt/b": b"2", "opt/c": "a", "opt/d": "b", "usr/e": b""})
    found = fingerprints(image.contents(tmp_path).layers, "/opt")
    assert (len(found), len(set(found.values()))) == (5, 4)


def test_a_layer_knows_its_digest_diff_id_and_size(image_with, tmp_path):
    (layer,) = image_with({"a": b"1"}).contents(tmp_path).layers
    with layer.open() as stream:
        stored = stream.read()
    assert (layer.digest, layer.diff_id, layer.size) == (
        digest_of(stored),
        digest_of(gzip.decompress(stored)),
        len(stored),
    )


def test_labels_are_read(image_with):
    assert image_with(labels={"a": "b"}).labels == {"a": "b"}


def test_each_blob_of_a_layout_is_named_by_its_digest(repository, tmp_path):
    write_layout(put_image(repository, "1", {"a": b"1"}).contents(tmp_path), tmp_path / "layout")
    blobs = list((tmp_path / "layout/blobs/sha256").iterdir())
    assert len(blobs) == 3
    assert [f"sha256:{path.name}" for path in blobs] == [digest_of(path.read_bytes()) for path in blobs]


def test_a_layer_that_arrives_damaged_is_not_copied(repository, tmp_path):
    image = put_image(repository, "1", {"a": b"1"})
    repository.connection.blobs[image.manifest.layers[0].digest] = b"rot"
    with pytest.raises(EnvbuildError, match="damaged"):
        write_layout(image.contents(tmp_path), tmp_path / "layout")


def index_of(image, architecture):
    entry = {**image.manifest.descriptor.as_json(), "platform": {"os": "linux", "architecture": architecture}}
    return RemoteImage(image.repository, Manifest.of(OCI_INDEX, manifests=[entry]))


def test_an_index_stands_for_its_amd64_image(repository):
    image = put_image(repository, "1")
    assert image.ids < index_of(image, "amd64").ids


def test_an_index_for_other_platforms_only_is_refused(repository):
    with pytest.raises(InputError, match="no linux/amd64"):
        _ = index_of(put_image(repository, "1"), "s390x").labels


def test_attachments_are_found_by_their_kind(repository):
    image = put_image(repository, "1")
    attach(image, "text/a", {"one": b"1"})
    attach(image, "text/b", {"two": b"2"})
    assert attachments_of(image, "text/a") == [{"one": b"1"}]


def test_an_attachment_that_the_index_lost_in_a_race_is_still_found(repository):
    image = put_image(repository, "1")
    attach(image, "text/a", {"one": b"1"})
    del repository.connection.tags[image.id.replace(":", "-")]
    assert attachments_of(image, "text/a") == [{"one": b"1"}]
