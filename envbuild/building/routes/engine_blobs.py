"""An engine's image, from the blobs that exist already. So nothing is read back or compressed that need not be."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import IO

from envbuild.building.routes.protocol import Resources
from envbuild.common.errors import EnvbuildError
from envbuild.engine.images import EngineImage, stage_images
from envbuild.engine.loading import rebuilt_config
from envbuild.lock.model import LockedBase
from envbuild.oci.assembled import AssembledImage
from envbuild.oci.config import Description, gzip_blobs
from envbuild.oci.image import Layer
from envbuild.oci.layer_writer import Written, compress_layer
from envbuild.oci.manifest import Descriptor, digest_of
from envbuild.recipe.labels import BASE_DIGEST, BASE_NAME
from envbuild.store.workspace import scratch_folder

# Whether the repository that an image is bound for has the blob of this digest.
IsPublished = Callable[[str], bool]


def as_assembled(
    resources: Resources, image: EngineImage, is_published: IsPublished = lambda digest: False
) -> AssembledImage | None:
    """The very same image, outside the engine. None unless it was loaded with a known configuration.

    A blob that `is_published` already will not be read, so it is not checked.
    """
    if _pushes_by_itself(image):
        return None
    config = rebuilt_config(image)
    if digest_of(config) != image.id:
        return None
    layers, blobs = _of_the_base(resources, image.labels)
    ordered = _all_layers(resources, image, layers, is_published)
    descriptors = [blobs.get(layer.diff_id, own) for layer, own in zip(ordered, gzip_blobs(ordered), strict=True)]
    return AssembledImage(Description(config, tuple(descriptors)), ordered)


def blobs_for_a_push(resources: Resources, stage: EngineImage, labels: Mapping[str, str]) -> list[Layer]:
    """What `as_assembled` will need of this stage, for an image with these labels. An error is left for the push."""
    if _pushes_by_itself(stage):
        return []
    try:
        layers, _ = _of_the_base(resources, labels)
        return _all_layers(resources, stage, layers, lambda digest: False)
    except EnvbuildError:
        return []


def _pushes_by_itself(image: EngineImage) -> bool:
    return image.engine.is_podman or image.engine.uses_containerd_store


def _all_layers(
    resources: Resources, image: EngineImage, of_the_base: dict[str, Layer], is_published: IsPublished
) -> list[Layer]:
    """From the bottom up. Those that are not the base's come from the store, or else from the engine."""
    layers = dict(of_the_base)
    for diff_id in image.layers:
        stored = None if diff_id in layers else resources.layers.find_by_content(diff_id)
        if stored is None:
            continue
        if is_published(stored.digest) or resources.layers.is_intact(stored.digest):
            layers[diff_id] = stored
    layers |= _from_the_engine(resources, image, [diff_id for diff_id in image.layers if diff_id not in layers])
    return [layers[diff_id] for diff_id in image.layers]


def _of_the_base(resources: Resources, labels: Mapping[str, str]) -> tuple[dict[str, Layer], dict[str, Descriptor]]:
    """The base's layers and their blobs, by diff ID. Empty if only the engine has the base, or can reach it."""
    with suppress(EnvbuildError, KeyError):
        base = resources.bases.in_registry(LockedBase(labels[BASE_NAME], labels[BASE_DIGEST], True, ""))
        blobs = dict(zip(base.description.diff_ids, base.description.blobs, strict=True))
        return {layer.diff_id: layer for layer in base.layers}, blobs
    return {}, {}


def _from_the_engine(resources: Resources, image: EngineImage, wanted: list[str]) -> dict[str, Layer]:
    """Read back and keep the layers that the engine made. It saves only whole images, so a small one is best."""
    if not wanted:
        return {}
    holders = [other for other in (image, *stage_images(image.engine)) if set(wanted) <= set(other.layers)]
    resources.progress.step(f"reading {len(wanted)} layers back from the engine")
    found: dict[str, Layer] = {}
    with scratch_folder(resources.cache_dir) as scratch:
        for layer in min(holders, key=lambda holder: holder.size).contents(scratch).layers:
            if layer.diff_id in wanted:
                write = partial(_compress, layer)
                # A `run` step may have put a secret there.
                stored = resources.layers.layer(f"compressed {layer.diff_id}", write, private=True)
                stored.path()  # the saved image is at hand only now, should the blob be damaged
                found[layer.diff_id] = stored
    return found


def _compress(layer: Layer, blob: IO[bytes]) -> Written:
    with layer.open() as tar:
        written = compress_layer(tar, blob)
    if written.diff_id != layer.diff_id:
        raise EnvbuildError(f"the engine saved a damaged layer {layer.diff_id[:19]}", "build the image again")
    return written
