"""Writes an image to a folder, as the OCI image layout describes it."""

import json
import shutil
import sys
from pathlib import Path
from typing import IO

from envbuild.common.progress import SILENT
from envbuild.oci.image import Contents, Layer
from envbuild.oci.inflating import GZIP_MAGIC
from envbuild.oci.layer_store import copy_layer
from envbuild.oci.layer_writer import BLOCK_BYTES
from envbuild.oci.manifest import OCI_CONFIG, OCI_MANIFEST, TAR_LAYER, Descriptor, Manifest

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_COMPRESSION_BY_MAGIC = {GZIP_MAGIC: "+gzip", b"\x28\xb5": "+zstd"}


def write_layout(contents: Contents, folder: Path) -> None:
    """Copy an image into a new folder. Layers stay as they are, except that zstd is undone: Apptainer 1.1 lacks it."""
    (folder / "blobs/sha256").mkdir(parents=True)
    layers = [_write_layer(layer, folder).as_json() for layer in contents.layers]
    config = _write_blob(OCI_CONFIG, contents.config, folder)
    manifest = Manifest.of(OCI_MANIFEST, config=config.as_json(), layers=layers)
    index = {"schemaVersion": 2, "manifests": [_write_blob(OCI_MANIFEST, manifest.data, folder).as_json()]}
    (folder / "index.json").write_text(json.dumps(index))
    (folder / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')


def descriptor_of(layer: Layer) -> Descriptor:
    with layer.open() as stream:
        return Descriptor(_media_type_of(stream), layer.digest, layer.size)


def _media_type_of(layer: IO[bytes]) -> str:
    return TAR_LAYER + _COMPRESSION_BY_MAGIC.get(layer.read(2), "")


def _blob_path(folder: Path, digest: str) -> Path:
    return folder / "blobs/sha256" / digest.removeprefix("sha256:")


def _write_blob(media_type: str, data: bytes, folder: Path) -> Descriptor:
    descriptor = Descriptor.of(media_type, data)
    _blob_path(folder, descriptor.digest).write_bytes(data)
    return descriptor


def _write_layer(layer: Layer, folder: Path) -> Descriptor:
    pending = folder / "pending"
    copy_layer(layer, pending, SILENT)
    with pending.open("rb") as stream:
        media_type = _media_type_of(stream)
    if media_type.endswith("+zstd"):
        plain = _blob_path(folder, layer.diff_id)
        with zstd.open(pending) as source, plain.open("wb") as target:
            shutil.copyfileobj(source, target, BLOCK_BYTES)
        pending.unlink()
        return Descriptor(TAR_LAYER, layer.diff_id, plain.stat().st_size)
    pending.replace(_blob_path(folder, layer.digest))
    return Descriptor(media_type, layer.digest, layer.size)
