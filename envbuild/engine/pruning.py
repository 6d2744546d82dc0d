"""Removes the stages that no named image uses."""

from contextlib import suppress

import docker.errors

from envbuild.engine.client import Engine, engine_errors


def prune_images(engine: Engine) -> int:
    """Remove the hash-tagged images that no named image is, or is built on. Return how many."""
    with engine_errors():
        images = [engine.api.inspect_image(found["Id"]) for found in engine.api.images() if found.get("RepoTags")]
        internal = [
            i for i in images if i["RepoTags"] and all(tag.startswith("localhost/envbuild/") for tag in i["RepoTags"])
        ]
        used = [image["RootFS"]["Layers"] for image in images if image not in internal]
        removed = 0
        for image in sorted(internal, key=lambda image: -len(image["RootFS"]["Layers"])):
            layers = image["RootFS"]["Layers"]
            if not any(other[: len(layers)] == layers for other in used):
                with suppress(docker.errors.APIError):  # a container still uses it
                    for tag in image["RepoTags"]:
                        engine.api.remove_image(tag)
                    removed += 1
    return removed
