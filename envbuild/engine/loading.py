"""Puts layers from the store on top of an image in Docker, and sends only what the engine lacks.

Docker's own store looks each layer up by the chain of those below it, and opens its file only on a miss. The containerd
store takes an OCI layout from which the blobs that it has are absent. Podman takes only whole archives.
"""

import re
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

from envbuild.common.progress import Progress
from envbuild.engine.archives import as_tar, docker_archive, inflated, oci_layout, packed
from envbuild.engine.client import Engine
from envbuild.engine.errors import engine_errors
from envbuild.engine.images import EngineImage, find_image, load_archive, remove_tag, stage_images, stage_tags
from envbuild.oci.config import Description, dump_config
from envbuild.oci.layer_store import LayerStore, StoredLayer
from envbuild.oci.layout import descriptor_of
from envbuild.oci.manifest import TAR_LAYER, Descriptor
from envbuild.store.workspace import scratch_folder

# What an image's configuration may say to its containers.
_RUNTIME_FIELDS = (
    *("User", "ExposedPorts", "Env", "Entrypoint", "Cmd", "Volumes", "WorkingDir"),
    *("Labels", "StopSignal", "Healthcheck", "Shell", "OnBuild"),
)
_TWIN = "-inflated"
_MAKES_NO_LAYER = re.compile(r"(.*#\(nop\) +)?(ENV|LABEL|ARG|USER|CMD|ENTRYPOINT|EXPOSE|VOLUME|SHELL|STOPSIGNAL) ")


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
    held = _held(description, [parent, *stage_images(engine)])
    lacking = list(layers.values())[held - len(parent.layers) :]
    for layer in lacking:
        layer.path()  # a damaged one is made again now, and not while the engine waits
    if engine.uses_containerd_store:
        members = oci_layout({tag: description}, map(packed, lacking))
        store.records.write(f"engine {description.manifest.digest}", description.as_json())
    else:
        members = docker_archive(description, lacking, tag)
    load_archive(engine, as_tar(members, progress), tag, progress)


def load_as_they_come(
    parent: EngineImage,
    layers: Iterable[tuple[str, StoredLayer]],
    tag: str,
    store: LayerStore,
    progress: Progress,
    meanwhile: Callable[[], None],
) -> None:
    """The same as `load_on`, but each layer is loaded by itself, as soon as it is there.

    The engine receives a whole archive before it unpacks any of it, and does each on one core. So the next layer is
    sent meanwhile. Each load needs a tag. After a failure those stay, and the next build goes on from them.
    `meanwhile` is called when the last layer is there, and the engine is still at work.
    """
    engine, prefix = parent.engine, f"{tag}-part"
    start, known = describe(parent, store), [parent, *stage_images(engine)]
    so_far: dict[str, StoredLayer] = {}
    loads: list[Future[None]] = []
    pool = ThreadPoolExecutor(2)
    try:
        for name, layer in layers:
            so_far[name] = layer
            description = start.with_layers(so_far)
            if _held(description, known) < len(description.diff_ids):
                part = _Part(description, layer, f"{prefix}{len(so_far)}", loads[-1] if loads else None)
                loads.append(pool.submit(_load_part, engine, part, progress))
            for load in filter(Future.done, loads):
                load.result()
        meanwhile()
        for load in loads:
            load.result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    load_on(parent, so_far, tag, store, progress)
    for name in stage_tags(engine):
        if name.startswith(prefix):
            remove_tag(engine, name)


@dataclass(frozen=True)
class _Part:
    """An image of which the engine lacks only the top `layer`, once the load `below` has ended."""

    description: Description
    layer: StoredLayer
    tag: str
    below: Future[None] | None


def _load_part(engine: Engine, part: _Part, progress: Progress) -> None:
    layer, description = part.layer, part.description
    layer.path()
    if engine.uses_containerd_store:
        # This store must have the compressed blob, whose digest is published. It inflates slowly, but not at all if
        # the same layer is unpacked already. So a twin with the inflated layer goes first.
        inflated_blob = Descriptor(TAR_LAYER, layer.diff_id, layer.tar_size)
        twin = replace(description, blobs=(*description.blobs[:-1], inflated_blob))
        members = oci_layout({part.tag + _TWIN: twin, part.tag: description}, [inflated(layer), packed(layer)])
    else:
        members = docker_archive(description, [layer], part.tag)
    before_the_end = part.below.result if part.below else lambda: None
    try:
        load_archive(engine, as_tar(members, progress, before_the_end), part.tag, progress)
    finally:
        if engine.uses_containerd_store and find_image(engine, part.tag + _TWIN):
            remove_tag(engine, part.tag + _TWIN)


def _held(description: Description, images: Sequence[EngineImage]) -> int:
    """How many of its layers the engine has, from the bottom.

    On the containerd store, only an image that was loaded here is sure to have the same blobs, and a twin has not.
    """
    usable = [image for image in images if not any(tag.endswith(_TWIN) for tag in image.tags)]
    return max(_shared(description.diff_ids, image.layers) for image in usable)


def load_with_config(image: EngineImage, runtime: Mapping[str, Any], tag: str, progress: Progress) -> None:
    """Give Docker's own store an image under this tag: this one's layers and history, with that `config` field.

    Its configuration's bytes are then known. Only with those can it be pushed without the engine, which would
    compress every layer again.
    """
    members = docker_archive(Description(rebuilt_config(image), ()).with_runtime(runtime), [], tag)
    load_archive(image.engine, as_tar(members, progress), tag, progress)


def _shared(one: Sequence[str], other: Sequence[str]) -> int:
    """How many layers two images share, from the bottom."""
    count = 0
    while count < min(len(one), len(other)) and one[count] == other[count]:
        count += 1
    return count
