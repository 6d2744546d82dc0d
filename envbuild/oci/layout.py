"""An image in a folder, as the OCI image layout describes it."""

import hashlib
import json
import shutil
import sys
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from envbuild.common.errors import EnvbuildError
from envbuild.oci import file_system
from envbuild.oci.image import Contents, Layer, diff_ids_in, labels_in
from envbuild.oci.manifest import OCI_CONFIG, OCI_MANIFEST, Descriptor, Manifest

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_LAYER = "application/vnd.oci.image.layer.v1.tar"
_COMPRESSION_BY_MAGIC = {b"\x1f\x8b": "+gzip", b"\x28\xb5": "+zstd"}


def _blob_path(folder: Path, digest: str) -> Path:
    return folder / "blobs/sha256" / digest.removeprefix("sha256:")


@dataclass(frozen=True)
class FileLayer:
    path: Path
    digest: str
    diff_id: str
    size: int

    def open(self) -> AbstractContextManager[IO[bytes]]:
        return self.path.open("rb")


class LayoutImage:
    """The one image of a layout."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        (entry,) = json.loads((folder / "index.json").read_bytes())["manifests"]
        self._manifest = Manifest(_blob_path(folder, entry["digest"]).read_bytes(), entry["mediaType"])
        self._config = _blob_path(folder, self._manifest.config.digest).read_bytes()

    @property
    def id(self) -> str:
        return self._manifest.digest

    @property
    def labels(self) -> dict[str, str]:
        return labels_in(self._config)

    def _layers(self) -> list[FileLayer]:
        pairs = zip(self._manifest.layers, diff_ids_in(self._config), strict=True)
        return [FileLayer(_blob_path(self.folder, blob.digest), blob.digest, diff, blob.size) for blob, diff in pairs]

    def contents(self, scratch: Path) -> Contents:
        return Contents(self._config, self._layers())

    def read_file(self, path: str) -> bytes | None:
        return file_system.read_file(self._layers(), path)


def write_layout(contents: Contents, folder: Path) -> LayoutImage:
    """Copy an image into a new folder. Layers stay as they are, except that zstd is undone: Apptainer 1.1 lacks it."""
    (folder / "blobs/sha256").mkdir(parents=True)
    layers = [_copy_layer(layer, folder).as_json() for layer in contents.layers]
    config = _write_blob(OCI_CONFIG, contents.config, folder)
    manifest = Manifest.of(OCI_MANIFEST, config=config.as_json(), layers=layers)
    index = {"schemaVersion": 2, "manifests": [_write_blob(OCI_MANIFEST, manifest.data, folder).as_json()]}
    (folder / "index.json").write_text(json.dumps(index))
    (folder / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')
    return LayoutImage(folder)


def _write_blob(media_type: str, data: bytes, folder: Path) -> Descriptor:
    descriptor = Descriptor.of(media_type, data)
    _blob_path(folder, descriptor.digest).write_bytes(data)
    return descriptor


def descriptor_of(layer: Layer) -> Descriptor:
    with layer.open() as stream:
        return Descriptor(_LAYER + _COMPRESSION_BY_MAGIC.get(stream.read(2), ""), layer.digest, layer.size)


def _copy_layer(layer: Layer, folder: Path) -> Descriptor:
    pending, found = folder / "pending", hashlib.sha256()
    with layer.open() as source, pending.open("w+b") as target:
        while block := source.read(1 << 20):
            found.update(block)
            target.write(block)
        target.seek(0)
        compression = _COMPRESSION_BY_MAGIC.get(target.read(2), "")
    if f"sha256:{found.hexdigest()}" != layer.digest:
        raise EnvbuildError(f"the layer {layer.digest} arrived damaged", "try again, or have its registry checked")
    if compression == "+zstd":
        plain = _blob_path(folder, layer.diff_id)
        with zstd.open(pending) as source, plain.open("wb") as target:
            shutil.copyfileobj(source, target, 1 << 20)
        pending.unlink()
        return Descriptor(_LAYER, layer.diff_id, plain.stat().st_size)
    pending.replace(_blob_path(folder, layer.digest))
    return Descriptor(_LAYER + compression, layer.digest, layer.size)
