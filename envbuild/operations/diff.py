"""`diff`: what changed between two locks or images."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from envbuild.common import layout
from envbuild.common.errors import HostError, InputError
from envbuild.common.files import human_size, read_document
from envbuild.common.progress import Progress
from envbuild.engine.client import connect
from envbuild.engine.containers import read_file
from envbuild.lock.model import Lock, Package, parse_lock
from envbuild.operations.targets import moved_to
from envbuild.profile.family import load_one, looks_like_profile
from envbuild.publish.evidence import INPUTS, PublishedImage
from envbuild.settings import Settings
from envbuild.validation.failures import current_reports
from envbuild.validation.kept import kept_reports
from envbuild.validation.report import Report


@dataclass(frozen=True)
class Change:
    """`kind` is stack, package, interpreter or apt. None means absent."""

    kind: str
    name: str
    before: str | None
    after: str | None


Facts = dict[tuple[str, str], str]
# Known only of images, so compared only when both sides are.
_OF_IMAGES = ("apt", "image size", "size to pull")


def _version(package: Package) -> str:
    return f"{package.version} #{package.commit or package.sha256}"


def lock_facts(lock: Lock, reports: list[Report] | None = None) -> Facts:
    seen = reports[-1].facts if reports else {}
    stack = {
        "torch": lock.torch,
        "CUDA": lock.cuda,
        "cuDNN": lock.cudnn or str(seen.get("cudnn", "unknown")),
        "architectures": " ".join(seen.get("architectures") or lock.architectures) or "unknown",
        "Python": lock.python,
        "base": f"{lock.base.name} #{lock.base.digest[7:]}",
        "size of the files": human_size(sum(package.size for package in (*lock.interpreter, *lock.packages))),
    }
    return {
        **{("stack", name): value for name, value in stack.items()},
        **{("package", package.name): _version(package) for package in lock.packages},
        **{("interpreter", package.name): _version(package) for package in lock.interpreter},
        **{("apt", name): version for name, version in seen.get("apt", {}).items()},
    }


def facts_of(target: str, settings: Settings, progress: Progress) -> Facts:
    """Of a lock file, a profile's lock, a local image or a published one."""
    if looks_like_profile(target) or target.endswith((".lock", ".json")) or Path(target).is_file():
        path = load_one(target).lock_path if looks_like_profile(target) else Path(target)
        return lock_facts(parse_lock(read_document(path), str(path)))
    with suppress(HostError):
        engine = connect(settings)
        image = engine.image(target)
        is_current = image and not moved_to(target, image, settings, progress)
        if image and is_current and (text := read_file(engine, image.id, f"{layout.HOME}/lock.json")):
            facts = lock_facts(parse_lock(text, target), current_reports(kept_reports(image.id, settings.cache_dir)))
            return facts | {("stack", "image size"): human_size(image.size)}
    published = PublishedImage.find(target, settings)
    for files in published.attachments(INPUTS):
        facts = lock_facts(parse_lock(files["lock.json"], target), published.reports())
        return facts | {("stack", "size to pull"): human_size(published.size)}
    raise InputError(f"{target} has no lock attached", "compare images that envbuild built")


def compare(before: Facts, after: Facts) -> list[Change]:
    one_sided = {word for word in _OF_IMAGES for side in (before, after) if not any(word in key for key in side)}
    changes = []
    for key in {**before, **after}:
        old, new = before.get(key), after.get(key)
        if old != new and not one_sided.intersection(key):
            plain = [value.partition(" #")[0] if value else None for value in (old, new)]
            if plain[0] == plain[1]:  # the same version, but another file
                plain = [
                    f"{value.partition(' #')[0]} ({value.partition(' #')[2][:10]})" for value in (old, new) if value
                ]
            changes.append(Change(*key, *plain))
    kinds = ["stack", "package", "interpreter", "apt"]
    return sorted(changes, key=lambda change: (kinds.index(change.kind), change.kind != "stack" and change.name))
