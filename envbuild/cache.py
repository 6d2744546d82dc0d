"""`cache`: how much the store holds, and letting go of it. Reports are evidence, and are never pruned."""

import shutil
import time
from contextlib import suppress
from pathlib import Path

import docker.errors

from envbuild.engine.client import Engine, engine_errors

_BY_AGE = ("files", "partial", "tools", "hashes")
_REBUILDABLE = ("uv", "conda")


def size_of(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file() and not path.is_symlink())


def prune_files(cache_dir: Path, days: float) -> int:
    """Remove what has not been used for so many days. Return the bytes freed."""
    before, limit = size_of(cache_dir), time.time() - days * 86400
    for path in (path for name in _BY_AGE for path in (cache_dir / name).glob("*")):
        if path.is_file() and path.stat().st_mtime <= limit:
            path.unlink(missing_ok=True)
    for name in _REBUILDABLE if days == 0 else ():
        shutil.rmtree(cache_dir / name, ignore_errors=True)
    return before - size_of(cache_dir)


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
