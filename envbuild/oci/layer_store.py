"""Layers in the store. `layers/` holds each blob under its hash, and records say which input gave which blob.

A blob is checked before it is first read. One that is damaged or gone is made again.
"""

import hashlib
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import IO

from envbuild.common.errors import EnvbuildError
from envbuild.common.files import sha256_of, sha256_of_text
from envbuild.common.progress import Progress
from envbuild.oci.image import Layer
from envbuild.oci.layer_writer import Entry, Written, blocks_of
from envbuild.store.claims import Claims, mark_used
from envbuild.store.privacy import PRIVATE, file_mode, narrow
from envbuild.store.records import Records
from envbuild.store.workspace import exclusive, scratch_folder, store_folder

Write = Callable[[IO[bytes]], Written]


@dataclass(frozen=True)
class StoredLayer:
    """`tar_size` is its size uncompressed. `make_again` puts the blob back, where its inputs are at hand."""

    store: "LayerStore" = field(repr=False, compare=False)
    digest: str
    diff_id: str
    size: int
    tar_size: int
    make_again: Callable[[], "StoredLayer"] | None = field(default=None, repr=False, compare=False)

    def path(self) -> Path:
        """Its file, which has been checked."""
        if not self.store.is_intact(self.digest) and (not self.make_again or self.make_again().digest != self.digest):
            raise EnvbuildError(f"the store's layer {self.digest[:19]} is damaged", "run the command again")
        return self.store.path(self.digest)

    def open(self) -> IO[bytes]:
        return self.path().open("rb")

    def entries(self) -> Sequence[Entry]:
        key = f"entries {self.digest}"
        if self.make_again and self.store.records.read(key) is None:
            self.make_again()
        return [(name, length) for name, length in self.store.records.read(key)]


class LayerStore:
    def __init__(self, cache_dir: Path, progress: Progress) -> None:
        self.cache_dir = cache_dir
        self.progress = progress
        self.records = Records(cache_dir)
        self._claims = Claims(cache_dir)
        self._intact: set[str] = set()

    def path(self, digest: str) -> Path:
        """Where the blob is, or will be. From now on, `cache prune` leaves it."""
        return self._claims.entry("layers", digest.removeprefix("sha256:"))

    def is_intact(self, digest: str) -> bool:
        path = self.path(digest)
        if digest not in self._intact and os.access(path, os.R_OK):
            if f"sha256:{sha256_of(path)}" == digest:
                self._intact.add(digest)
            else:
                self.progress.warn(f"{path} was damaged, and is made again")
        return digest in self._intact

    def find(self, key: str, make_again: Callable[[], StoredLayer] | None = None) -> StoredLayer | None:
        """The layer that was kept under this key, if its blob is still there."""
        fields = self.records.read(f"layer {key}")
        if fields is None or not os.access(self.path(fields["digest"]), os.R_OK):
            return None
        mark_used(self.path(fields["digest"]))
        return StoredLayer(self, **fields, make_again=make_again)

    def find_by_content(self, diff_id: str) -> StoredLayer | None:
        """A blob of this very tar archive. If it turns out damaged, it cannot make itself again."""
        return self.find(diff_id)

    def layer(self, key: str, write: Write, *, private: bool = False) -> StoredLayer:
        """The layer of this key, which is written if the store lacks it. Only its owner may read a `private` one."""
        make_again = partial(self._write, key, write, private=private)
        if found := self.find(key, make_again):
            if private:
                narrow(self.path(found.digest), PRIVATE)
            return found
        with exclusive(self.cache_dir, sha256_of_text(key), self.progress):  # another process may be at it
            return self.find(key, make_again) or make_again()

    def _write(self, key: str, write: Write, *, private: bool) -> StoredLayer:
        # In a scratch folder, so that the next run removes what a killed one leaves.
        with scratch_folder(self.cache_dir) as scratch:
            with (scratch / "blob").open("w+b") as stream:
                written = write(stream)
            self._keep(scratch / "blob", written.digest, private=private)
        fields = {name: getattr(written, name) for name in ("digest", "diff_id", "size", "tar_size")}
        self.records.write(f"entries {written.digest}", written.entries, private=private)
        self.records.write(f"layer {written.diff_id}", fields)
        self.records.write(f"layer {key}", fields)
        return StoredLayer(self, **fields, make_again=partial(self._write, key, write, private=private))

    def _keep(self, blob: Path, digest: str, *, private: bool = False) -> None:
        store_folder(self.cache_dir, "layers")
        blob.chmod(file_mode(self.cache_dir, private=private))
        blob.replace(self.path(digest))
        self._intact.add(digest)

    def copy_in(self, layer: Layer) -> Path:
        """The file of a registry's layer, which is downloaded unless the store has it."""
        with exclusive(self.cache_dir, sha256_of_text(layer.digest), self.progress):
            if not self.is_intact(layer.digest):
                with scratch_folder(self.cache_dir) as scratch:
                    copy_layer(layer, scratch / "blob", self.progress)
                    self._keep(scratch / "blob", layer.digest)
        mark_used(self.path(layer.digest))
        return self.path(layer.digest)


def copy_layer(layer: Layer, target: Path, progress: Progress) -> None:
    """Write the layer's bytes to a file, and raise unless they have its digest."""
    found = hashlib.sha256()
    transfer = progress.transfer(f"layer {layer.digest[7:19]}", layer.size)
    with layer.open() as source, target.open("wb") as stream, transfer as advance:
        for block in blocks_of(source):
            progress.check_cancelled()
            found.update(block)
            stream.write(block)
            advance(stream.tell())
    if f"sha256:{found.hexdigest()}" != layer.digest:
        raise EnvbuildError(f"the layer {layer.digest} arrived damaged", "try again, or have its registry checked")
