"""Bundles: one tar file from which a profile builds with no network.

bundle.json      the manifest
project/         the profile, its lock, and the local files that it names, at their relative places
files/SHA256     every locked file
images/STAGE     `docker save` of the base with the compiler, and of the devel base if there is one
"""

import io
import os
import re
import shutil
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from envbuild import documents
from envbuild.assembly import OFFLINE_REMEDY, Assembler, offline_problems
from envbuild.engine.client import Engine, connect, engine_errors
from envbuild.errors import EnvbuildError, InputError
from envbuild.fetch import fetch
from envbuild.files import replacing, sha256_of, shown
from envbuild.profile.family import load_one
from envbuild.profile.model import Profile
from envbuild.profile.writer import dump_profile
from envbuild.progress import Progress
from envbuild.render.entries import Local, LocalProject
from envbuild.render.recipe import Recipe
from envbuild.rendering import locked_recipe
from envbuild.settings import Settings
from envbuild.store import require_space
from envbuild.urls import is_url
from envbuild.workspace import scratch_folder

_FIX = "copy it again, or export it again"


@dataclass(frozen=True)
class BundledImage:
    tag: str
    sha256: str


@dataclass(frozen=True)
class BundleManifest:
    profile: str
    images: dict[str, BundledImage]
    format: int = field(default=1)


def is_bundle(path: str) -> bool:
    return path.lower().endswith((".tar", ".bundle"))


def _local_paths(recipe: Recipe) -> list[Path]:
    profile, paths = recipe.plan.profile, []
    for entry in recipe.context("image", {}, {}, buildkit=True).entries.values():
        if isinstance(entry, Local):
            paths.append(entry.path)
        elif isinstance(entry, LocalProject):
            paths += [entry.folder, *entry.files]
    named = [*(r.location for r in (*profile.packages, *profile.extensions)), *profile.find_links]
    return list(dict.fromkeys([*paths, *(Path(place) for place in named if place and not is_url(place))]))


def export_bundle(profile: Profile, output: Path, settings: Settings, progress: Progress) -> None:
    recipe, engine = locked_recipe(profile, settings, progress), connect(settings)
    if problems := offline_problems(recipe):
        raise InputError("this could not be built offline:\n  " + "\n  ".join(problems), OFFLINE_REMEDY)
    assembler, lock = Assembler(recipe, engine, progress), recipe.lock
    stages = {stage: assembler.assemble(stage) for stage in ["foundation", *(["devel"] if lock.devel_base else [])]}
    fetch(lock.files, assembler.sources)
    sizes = {package.sha256: package.size for package in lock.files}
    output.parent.mkdir(parents=True, exist_ok=True)
    require_space(
        output.parent, sum(sizes.values()) + sum(i.size for i in stages.values()), "the bundle", "write it elsewhere"
    )
    local = _local_paths(recipe)
    named = {*profile.checks, *(source for source, _ in profile.copy)} | {p for p in local if p.parent not in local}
    root = Path(os.path.commonpath([profile.folder, *(path.parent for path in local)]))
    inside = f"project/{profile.path.relative_to(root).as_posix()}"
    progress.step(f"writing {shown(output)}")
    with scratch_folder(settings.cache_dir) as folder, replacing(output) as scratch, tarfile.open(scratch, "w") as tar:
        images = {stage: _save(engine, recipe.stage_tag(stage), folder / stage) for stage in stages}
        _add_text(tar, "bundle.json", documents.dump(BundleManifest(inside, images)))
        _add_text(tar, inside, dump_profile(profile))
        _add_text(tar, f"project/{profile.lock_path.relative_to(root).as_posix()}", documents.dump(lock))
        for path in local:
            tar.add(
                path.resolve() if path in named else path,
                f"project/{path.relative_to(root).as_posix()}",
                recursive=False,
            )
        for sha256 in sizes:
            tar.add(assembler.sources.store.path(sha256), f"files/{sha256}")
        for stage in stages:
            tar.add(folder / stage, f"images/{stage}")


def _add_text(tar: tarfile.TarFile, name: str, text: str) -> None:
    entry = tarfile.TarInfo(name)
    entry.size = len(text.encode())
    tar.addfile(entry, io.BytesIO(text.encode()))


def _save(engine: Engine, tag: str, path: Path) -> BundledImage:
    engine.save(tag, path)
    return BundledImage(tag, sha256_of(path))


@contextmanager
def opened_bundle(path: Path, settings: Settings, progress: Progress) -> Iterator[Profile]:
    """Fill the store and the engine from the bundle, and yield its profile."""
    engine = connect(settings)
    progress.step(f"reading {shown(path)}")
    with scratch_folder(settings.cache_dir) as folder:
        try:
            with tarfile.open(path) as tar:
                manifest = documents.load(BundleManifest, _member(tar, "bundle.json").read(), shown(path), _FIX)
                require_space(folder, path.stat().st_size, "the bundle", "free some, or set ENVBUILD_CACHE_DIR")
                for member in tar:
                    _unpack(tar, member, folder, settings.cache_dir / "files")
            profile = load_one(_inside(folder, manifest.profile))
            recipe = locked_recipe(profile, settings, progress)
            for stage, image in manifest.images.items():
                _load(engine, _inside(folder, f"images/{stage}"), image)
                engine.tag(image.tag, recipe.stage_tag(stage))  # another release of envbuild may hash it otherwise
        except (tarfile.TarError, KeyError, EOFError, FileNotFoundError, ValueError) as error:
            raise InputError(f"{shown(path)} is not a whole bundle ({error})", _FIX) from error
        yield profile


def _member(tar: tarfile.TarFile, name: str | tarfile.TarInfo) -> IO[bytes]:
    stream = tar.extractfile(name)
    if stream is None:
        raise ValueError(f"{name} is not a file")
    return stream


def _inside(folder: Path, name: str) -> Path:
    if not (folder / name).resolve().is_relative_to(folder.resolve()):
        raise ValueError(f"{name} points outside it")
    return folder / name


def _unpack(tar: tarfile.TarFile, member: tarfile.TarInfo, folder: Path, store: Path) -> None:
    target = _inside(folder, member.name)
    target.parent.mkdir(parents=True, exist_ok=True)
    if member.isdir():
        target.mkdir(exist_ok=True)
    elif member.issym():
        target.symlink_to(member.linkname)
    else:
        with target.open("wb") as stream:
            shutil.copyfileobj(_member(tar, member), stream, 1 << 20)
        target.chmod(0o755 if member.mode & 0o100 else 0o644)
        if re.fullmatch(r"files/\w+", member.name):
            if sha256_of(target) != target.name:
                raise ValueError(f"{member.name} is damaged")
            store.mkdir(exist_ok=True)
            target.replace(store / target.name)


def _load(engine: Engine, path: Path, image: BundledImage) -> None:
    if sha256_of(path) != image.sha256:
        raise ValueError(f"the image {path.name} is damaged")
    with engine_errors(), path.open("rb") as stream:
        for event in engine.api.load_image(stream):
            if "error" in event:
                raise EnvbuildError(
                    f"the engine cannot load the bundle's base: {event['error']}", "run `envbuild doctor`"
                )
