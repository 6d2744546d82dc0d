"""Bundles: one tar file from which a profile builds with no network.

bundle.json      the manifest, with a checksum of each file of the project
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
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO

from envbuild.builders.dockerfile.stages import OFFLINE_REMEDY, Assembler, offline_problems
from envbuild.common import documents, limits
from envbuild.common.archives import add_to_tar, checkout_files
from envbuild.common.errors import EnvbuildError, InputError
from envbuild.common.files import display_path, real_path, replacing, sha256_of
from envbuild.common.local_files import Local
from envbuild.common.progress import SILENT, Progress
from envbuild.common.urls import is_url
from envbuild.engine.client import Engine, connect, engine_errors
from envbuild.lock.inputs import lock_inputs
from envbuild.operations.render import locked_recipe, tell_about_folders
from envbuild.profile.family import load_one
from envbuild.profile.folders.listing import named_file
from envbuild.profile.model import Profile
from envbuild.profile.writer import dump_profile
from envbuild.recipe.model import Recipe
from envbuild.resolver.local_projects import require_current_projects
from envbuild.settings import Settings
from envbuild.sources.fetch import fetch
from envbuild.store.downloads import require_space
from envbuild.store.workspace import scratch_folder, store_folder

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
    project: dict[str, str] = field(default_factory=dict, metadata=documents.OPTIONAL)


def is_bundle(path: str) -> bool:
    return path.lower().endswith((".tar", ".bundle"))


def _local_files(recipe: Recipe) -> dict[Path, Local]:
    """All of the user's that a build reads, by where it is."""
    profile = recipe.plan.profile
    files: dict[Path, Local] = {}
    named = [*(source for source, _ in profile.copy), *profile.checks]
    locations = [r.location for r in (*profile.packages, *profile.extensions)]
    named += [Path(place) for place in (*locations, *profile.find_links) if place and not is_url(place)]
    for listing in recipe.listings():
        named += [listing.folder, *listing.ignore_files]
        for name, local in listing.files.items():
            if not local.is_link or listing.folder / name not in files:  # its target wins, if that is needed too
                files[listing.folder / name] = local
    return files | {path: named_file(path) for path in named}


def _stage_project(recipe: Recipe, folder: Path) -> str:
    """Copy the profile, its lock and its files into the folder. Return the profile's path below it."""
    profile, files = recipe.plan.profile, _local_files(recipe)
    root = Path(os.path.commonpath([profile.folder, *(path.parent for path in files)]))
    staged = folder / profile.path.relative_to(root)
    staged.parent.mkdir(parents=True, exist_ok=True)
    # Links come last, so that nothing is written through one.
    for path, local in sorted(files.items(), key=lambda item: item[1].is_link):
        target = folder / path.relative_to(root)
        target.parent.mkdir(parents=True, exist_ok=True)
        if not os.path.lexists(target):
            local.copy_to(target)
    _write_staged(staged, dump_profile(profile))
    lock = recipe.lock
    if "local files" in lock.inputs:  # they may cover a requirements file that stays out
        inputs = lock.inputs | {"local files": lock_inputs(load_one(staged))["local files"]}
        lock = replace(lock, inputs=inputs)
    _write_staged(staged.with_name(profile.lock_path.name), documents.dump(lock))
    return staged.relative_to(folder).as_posix()


def _write_staged(path: Path, text: str) -> None:
    path.unlink(missing_ok=True)  # it may be a link of the user's
    path.write_bytes(text.encode())
    path.chmod(0o644)


def _project_files(folder: Path) -> dict[str, Local]:
    # Each keeps its mode: a secret that `copy` names is private, and all else was made readable when it was staged.
    return {name: replace(local, is_secret=True) for name, local in checkout_files(folder).items()}


def _checksums(folder: Path) -> dict[str, str]:
    return {name: local.fingerprint for name, local in _project_files(folder).items()}


def export_bundle(profile: Profile, output: Path, settings: Settings, progress: Progress) -> None:
    recipe, engine = locked_recipe(profile, settings, progress), connect(settings)
    if problems := offline_problems(recipe):
        raise InputError("this could not be built offline:\n  " + "\n  ".join(problems), OFFLINE_REMEDY)
    assembler, lock = Assembler(recipe, engine, progress), recipe.lock
    require_current_projects(recipe.plan, lock, assembler.sources)
    tell_about_folders(recipe, progress)
    stages = {stage: assembler.assemble(stage) for stage in ["foundation", *(["devel"] if lock.devel_base else [])]}
    fetch(lock.files, assembler.sources)
    sizes = {package.sha256: package.size for package in lock.files}
    output.parent.mkdir(parents=True, exist_ok=True)
    require_space(
        output.parent, sum(sizes.values()) + sum(i.size for i in stages.values()), "the bundle", "write it elsewhere"
    )
    progress.step(f"writing {display_path(output)}")
    with scratch_folder(settings.cache_dir) as folder:
        project = folder / "project"
        inside = f"project/{_stage_project(recipe, project)}"
        images = {stage: _save(engine, recipe.stage_tag(stage), folder / stage) for stage in stages}
        with replacing(output) as scratch, tarfile.open(scratch, "w") as tar:
            _add_text(tar, "bundle.json", documents.dump(BundleManifest(inside, images, project=_checksums(project))))
            for name, local in _project_files(project).items():
                add_to_tar(tar, f"project/{name}", local)
            for sha256 in sizes:
                add_to_tar(tar, f"files/{sha256}", Local(assembler.sources.store.path(sha256), follow=True))
            for stage in stages:
                add_to_tar(tar, f"images/{stage}", Local(folder / stage))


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
    progress.step(f"reading {display_path(path)}")
    with scratch_folder(settings.cache_dir) as folder:
        try:
            with tarfile.open(path) as tar:
                manifest = documents.load(
                    BundleManifest, _member(tar, "bundle.json").read(limits.DOCUMENT_BYTES), display_path(path), _FIX
                )
                require_space(folder, path.stat().st_size, "the bundle", "free some, or set ENVBUILD_CACHE_DIR")
                for member in tar:
                    _unpack(tar, member, folder, store_folder(settings.cache_dir, "files"))
            _require_whole_project(manifest, folder / "project")
            profile = load_one(_inside(folder, manifest.profile))
            recipe = locked_recipe(profile, settings, progress)
            for stage, image in manifest.images.items():
                _load(engine, _inside(folder, f"images/{stage}"), image)
                engine.tag(image.tag, recipe.stage_tag(stage))  # another release of envbuild may hash it otherwise
        except (tarfile.TarError, KeyError, EOFError, FileNotFoundError, ValueError) as error:
            raise InputError(f"{display_path(path)} is not a whole bundle ({error})", _FIX) from error
        yield profile


def _require_whole_project(manifest: BundleManifest, folder: Path) -> None:
    if not manifest.project:  # the first release wrote no checksums
        return
    found = _checksums(folder)
    for name in sorted({*found, *manifest.project}):
        if found.get(name) != manifest.project.get(name):
            raise ValueError(f"project/{name} is damaged")


def _member(tar: tarfile.TarFile, name: str | tarfile.TarInfo) -> IO[bytes]:
    stream = tar.extractfile(name)
    if stream is None:
        raise ValueError(f"{name} is not a file")
    return stream


def _inside(folder: Path, name: str) -> Path:
    if not real_path(folder / name).is_relative_to(real_path(folder)):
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
        usual = 0o755 if member.mode & 0o100 else 0o644
        is_private = member.name.startswith("project/") and not member.mode & 0o044
        target.chmod(usual & 0o700 if is_private else usual)
        if re.fullmatch(r"files/\w+", member.name):
            if sha256_of(target) != target.name:
                raise ValueError(f"{member.name} is damaged")
            target.replace(store / target.name)


def _load(engine: Engine, path: Path, image: BundledImage) -> None:
    if sha256_of(path) != image.sha256:
        raise ValueError(f"the image {path.name} is damaged")
    with engine_errors(), path.open("rb") as stream:
        for event in engine.watched(engine.api.load_image(stream), SILENT):
            if event and "error" in event:
                raise EnvbuildError(
                    f"the engine cannot load the bundle's base: {event['error']}", "run `envbuild doctor`"
                )
