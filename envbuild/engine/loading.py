"""Puts layers from the store on top of an image in Docker, and sends only what the engine lacks.

Docker's own store looks each layer up by the chain of those below it, and opens its file only on a miss. The containerd
store takes an OCI layout from which the blobs that it has are absent. Podman takes only whole archives.
"""

import json
import re
import tarfile
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from envbuild.common.files import human_size
from envbuild.common.progress import Progress
from envbuild.engine.errors import engine_errors
from envbuild.engine.images import EngineImage, load_archive, stage_images
from envbuild.oci.config import Description, dump_config
from envbuild.oci.inflating import open_gzip
from envbuild.oci.layer_store import LayerStore, StoredLayer
from envbuild.oci.layer_writer import blocks_of
from envbuild.oci.layout import descriptor_of
from envbuild.store.workspace import scratch_folder

# What an image's configuration may say to its containers.
_RUNTIME_FIELDS = (
    *("User", "ExposedPorts", "Env", "Entrypoint", "Cmd", "Volumes", "WorkingDir"),
    *("Labels", "StopSignal", "Healthcheck", "Shell", "OnBuild"),
)
_MAKES_NO_LAYER = re.compile(r"(.*#\(nop\) +)?(ENV|LABEL|ARG|USER|CMD|ENTRYPOINT|EXPOSE|VOLUME|SHELL|STOPSIGNAL) ")


@dataclass(frozen=True)
class _Member:
    name: str
    size: int
    blocks: Iterable[bytes]


def describe(image: EngineImage, store: LayerStore) -> Description:
    """What a load needs to know of an image, to build on it. Docker's own store has no blobs to tell of."""
    if not image.engine.uses_containerd_store:
        return Description(rebuilt_config(image), blobs=())
    if fields := store.records.read(f"engine {image.id}"):
        return Description.from_json(fields)
    with scratch_folder(store.cache_dir) as scratch:
        contents = image.contents(scratch)
        description = Description(contents.config, tuple(map(descriptor_of, contents.layers)))
    store.records.write(f"engine {image.id}", description.as_json())
    return description


def rebuilt_config(image: EngineImage) -> bytes:
    """A configuration that says all that the image's own does. The engine gives that only with every layer.

    An image that was loaded with this configuration gives the very same bytes again.
    """
    with engine_errors():
        found, history = image.engine.api.inspect_image(image.id), image.engine.api.history(image.id)
    runtime = found.get("Config") or {}
    config = {
        "created": found.get("Created") or "1970-01-01T00:00:00Z",
        "architecture": found["Architecture"],
        "os": found["Os"],
        "config": {name: runtime[name] for name in _RUNTIME_FIELDS if runtime.get(name)},
        "rootfs": {"type": "layers", "diff_ids": list(image.layers)},
        "history": _history(history[::-1], len(image.layers)),
    }
    return dump_config(config)


def _history(steps: Sequence[Mapping[str, Any]], layers: int) -> list[dict[str, Any]]:
    """The engine does not say which steps made a layer. Those with a size did, and of the rest, those that can."""
    steps = [*({} for _ in range(layers - len(steps))), *steps]

    def doubt(index: int) -> tuple[bool, bool]:
        return not steps[index].get("Size"), bool(_MAKES_NO_LAYER.match(steps[index].get("CreatedBy") or ""))

    with_layer = set(sorted(range(len(steps)), key=doubt)[:layers])
    return [
        {
            "created": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(max(step.get("Created", 0), 0))),
            "created_by": step.get("CreatedBy") or "",
            "empty_layer": index not in with_layer,
        }
        for index, step in enumerate(steps)
    ]


def load_on(
    parent: EngineImage, layers: Mapping[str, StoredLayer], tag: str, store: LayerStore, progress: Progress
) -> None:
    """Give the engine an image under this tag: the parent, with these layers on top."""
    engine = parent.engine
    description = describe(parent, store).with_layers(layers)
    # On the containerd store, only an image that was loaded here is sure to have the same blobs.
    held = max(_shared(description.diff_ids, other.layers) for other in (parent, *stage_images(engine)))
    lacking = list(layers.values())[held - len(parent.layers) :]
    for layer in lacking:
        layer.path()  # a damaged one is made again now, and not while the engine waits
    if engine.uses_containerd_store:
        members = _layout(description, lacking, tag)
        store.records.write(f"engine {description.manifest.digest}", description.as_json())
    else:
        members = _archive(description, lacking, tag)
    load_archive(engine, _tar(members, progress), tag, progress)


def load_with_config(image: EngineImage, runtime: Mapping[str, Any], tag: str, progress: Progress) -> None:
    """Give Docker's own store an image under this tag: this one's layers and history, with that `config` field.

    Its configuration's bytes are then known. Only with those can it be pushed without the engine, which would
    compress every layer again.
    """
    members = _archive(Description(rebuilt_config(image), ()).with_runtime(runtime), [], tag)
    load_archive(image.engine, _tar(members, progress), tag, progress)


def _shared(one: Sequence[str], other: Sequence[str]) -> int:
    """How many layers two images share, from the bottom."""
    count = 0
    while count < min(len(one), len(other)) and one[count] == other[count]:
        count += 1
    return count


def _small(name: str, content: Any) -> _Member:
    data = content if isinstance(content, bytes) else json.dumps(content).encode()
    return _Member(name, len(data), [data])


def _blob_name(digest: str) -> str:
    return "blobs/" + digest.replace(":", "/")


def _archive(description: Description, lacking: Sequence[StoredLayer], tag: str) -> list[_Member]:
    """What `docker save` would write. The layers go inflated, since ISA-L does that much faster than the engine."""
    manifest = {"Config": "config.json", "RepoTags": [tag], "Layers": list(map(_blob_name, description.diff_ids))}
    layers = {layer.diff_id: _Member(_blob_name(layer.diff_id), layer.tar_size, _inflated(layer)) for layer in lacking}
    return [_small("manifest.json", [manifest]), _small("config.json", description.config), *layers.values()]


def _layout(description: Description, lacking: Sequence[StoredLayer], tag: str) -> list[_Member]:
    manifest = description.manifest
    named = replace(manifest.descriptor, annotations={"io.containerd.image.name": tag})
    layers = {layer.digest: _Member(_blob_name(layer.digest), layer.size, _packed(layer)) for layer in lacking}
    return [
        _small("oci-layout", {"imageLayoutVersion": "1.0.0"}),
        _small("index.json", {"schemaVersion": 2, "manifests": [named.as_json()]}),
        _small(_blob_name(manifest.digest), manifest.data),
        _small(_blob_name(manifest.config.digest), description.config),
        *layers.values(),
    ]


def _packed(layer: StoredLayer) -> Iterator[bytes]:
    with layer.open() as stream:
        yield from blocks_of(stream)


def _inflated(layer: StoredLayer) -> Iterator[bytes]:
    with layer.open() as packed, open_gzip(packed) as stream:
        yield from blocks_of(stream)


def _tar(members: Sequence[_Member], progress: Progress) -> Iterator[bytes]:
    total, sent = sum(member.size for member in members), 0
    for member in members:
        entry = tarfile.TarInfo(member.name)
        entry.size = member.size
        yield entry.tobuf(tarfile.GNU_FORMAT)
        for block in member.blocks:
            progress.check_cancelled()
            sent += len(block)
            progress.detail(f"sent {sent * 100 // total}% of {human_size(total)}, to be unpacked next", transient=True)
            yield block
        if padding := -member.size % tarfile.BLOCKSIZE:
            yield bytes(padding)
    yield bytes(2 * tarfile.BLOCKSIZE)
