"""Turns the steps of a recipe into layers. Each is kept in the store, so no wheel is processed twice."""

import os
import posixpath
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import IO

from envbuild.building.assembly.bytecode import Bytecode, host_python, lacks_bytecode
from envbuild.building.assembly.conda import write_conda
from envbuild.building.assembly.copies import Files, Folder, Tree, write_files
from envbuild.building.assembly.kept_python import kept_python
from envbuild.building.assembly.links import library_links, write_links
from envbuild.building.assembly.wheels import write_wheel
from envbuild.common.background import RankedQueue
from envbuild.common.errors import EnvbuildError
from envbuild.common.files import human_count, human_size
from envbuild.common.urls import is_url
from envbuild.lock.model import Package, SourceKind
from envbuild.oci.layer_store import LayerStore, StoredLayer
from envbuild.oci.layer_writer import LayerWriter, Written, join_layers
from envbuild.recipe.model import Recipe, hash_of
from envbuild.recipe.steps import AddFiles, CopyFiles, InstallBuilt, InstallConda, InstallPackages, LinkLibraries, Step
from envbuild.sources.fetch import fetch, fetch_each
from envbuild.sources.indexes import Sources
from envbuild.store.workspace import scratch_folder, tool_cache_for

# Layers by their names, from the bottom up.
Layers = dict[str, StoredLayer]

_MOST_THREADS = 32  # each takes a few MB of memory
_CONDA_EFFORT = 8  # for each byte, against a wheel: only a wheel's files need not be compressed again


@dataclass(frozen=True)
class _Job:
    """One blob to write, from these files in the store."""

    key: str
    packages: Sequence[Package]
    write: Callable[[LayerWriter], None]

    @property
    def is_private(self) -> bool:
        return any(map(_is_private, self.packages))


def _is_private(package: Package) -> bool:
    """Whether it comes from the user's own files or repositories, or was built here, and is no one else's to read."""
    is_beside_the_profile = package.source == SourceKind.FIND_LINKS and not is_url(package.location)
    is_local = is_beside_the_profile or package.location.startswith("file:")
    return is_local or package.source in (SourceKind.PATH, SourceKind.GIT)


def _effort(job: _Job) -> int:
    """A number by which jobs can be compared. Parallel work ends soonest if the longest start first."""
    wheels = [package.size for package in job.packages if package.filename.endswith(".whl")]
    return sum(wheels) if wheels else _CONDA_EFFORT * sum(package.size for package in job.packages)


def _key_of(parts: Sequence[_Job]) -> str:
    """The key of the layer that these parts make together."""
    return parts[0].key if len(parts) == 1 else hash_of(tuple(job.key for job in parts))


def layers_made_for(recipe: Recipe, store: LayerStore) -> dict[str, dict[str, str]]:
    """The `diff_id` of each layer that was last stacked for the recipe, and the `folder` that holds all its files."""
    return store.records.read(_made_key(recipe)) or {}


def _made_key(recipe: Recipe) -> str:
    return f"layers of {recipe.input_hash}"


def _folder_of(files: Files) -> str:
    """A layer also restates the folders above its files, and those do not count."""
    parents = {posixpath.dirname(path) for path in files}
    return posixpath.commonpath([path for path in files if path not in parents] or ["/"])


class Assembler:
    """Use it in a `with` block, for as long as its layers are read. `on_layer` hears of each when it is ready."""

    def __init__(
        self,
        recipe: Recipe,
        sources: Sources,
        store: LayerStore,
        *,
        offline: bool = False,
        on_layer: Callable[[StoredLayer], None] = lambda layer: None,
    ) -> None:
        self.recipe = recipe
        self.sources = sources
        self.store = store
        self.offline = offline
        self.on_layer = on_layer
        self.lacks_bytecode = lacks_bytecode(recipe, store.cache_dir)
        self.host_python = host_python(recipe)
        self._is_stopped = False
        self._unpacking = threading.Lock()
        self._python: Path | None = None

    def __enter__(self) -> "Assembler":
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        self._cleanup = ExitStack()
        self._scratch = self._cleanup.enter_context(scratch_folder(self.store.cache_dir))
        self._tool_cache = self._cleanup.enter_context(tool_cache_for("", self.store.cache_dir, "python"))
        compilers = self._cleanup.enter_context(ThreadPoolExecutor(cores))
        self._writers = self._cleanup.enter_context(ThreadPoolExecutor(min(cores, _MOST_THREADS)))
        self._finishers = self._cleanup.enter_context(ThreadPoolExecutor(min(cores, _MOST_THREADS)))
        python = None if self.lacks_bytecode else self._host_python
        self._bytecode = Bytecode(self.recipe.python.version, python, compilers, self._scratch)
        return self

    def __exit__(self, *error: object) -> None:
        self._is_stopped = True
        self._cleanup.close()

    def layers(self, steps: Sequence[InstallPackages], *, lowest_first: bool = False) -> Layers:
        """The layer of each step. Work on a wheel starts as soon as it has arrived.

        `lowest_first` takes a little longer, but lets an engine start on the layers that are `finished`.
        """
        jobs = {step.name: self._jobs_of(step) for step in steps}
        self._run_missing([parts for parts in jobs.values() if not self.store.find(_key_of(parts))], lowest_first)
        return self._announced(dict(zip(jobs, self._writers.map(self._whole, jobs.values()), strict=True)))

    def finished(self, step: InstallPackages) -> StoredLayer | None:
        """The step's layer, if that is ready while `layers` is at work."""
        parts = self._jobs_of(step)
        return self._whole(parts) if self.store.find(_key_of(parts)) else None

    def stack_up(self, steps: Iterable[Step], packages: Layers, below: Tree, base: Tree | None = None) -> Layers:
        """The layer of each of these steps, for an image that holds `below` before them.

        `packages` has the layers of all the recipe's packages. `base` is what the image held before any of those, if
        that is not `below`.
        """
        layers: Layers = {}
        tree = below.copy()
        folders: dict[str, str] = {}
        entries_of = cache(StoredLayer.entries)  # a large image has 100,000, which are needed three times

        def paths_in(some: Iterable[StoredLayer]) -> Iterator[str]:
            return (path for layer in some for path, _ in entries_of(layer))

        for step in steps:
            if isinstance(step, InstallPackages | InstallBuilt):
                layers[step.name] = packages[step.name]
            elif isinstance(step, LinkLibraries):
                restored = (base or below).reset_by(paths_in(packages.values()))
                locked = [packages[one.name] for one in self.recipe.package_steps()]
                layers |= self._links(step.name, locked, restored, partial(paths_in, locked))
                tree.folders |= restored
                tree.add(paths_in(layers.values()))
            elif isinstance(step, CopyFiles):
                files = {path: file for copy in step.entries for path, file in tree.place(copy).items()}
                layers |= self._files_layer(step.name, files)
                folders[step.name] = _folder_of(files)
            elif isinstance(step, AddFiles):
                layers |= self._files_layer(step.name, tree.place_own(step))
            else:
                raise AssertionError(f"only an engine can do {type(step).__name__}")
        made = {name: {"diff_id": layer.diff_id, "folder": folders.get(name, "/")} for name, layer in layers.items()}
        self.store.records.write(_made_key(self.recipe), made)
        return layers

    def other_layer(self, name: str, inputs: object, write: Callable[[LayerWriter], None]) -> Layers:
        """A layer that `write` makes from these inputs alone."""
        return self._announced({name: self._layer(_Job(hash_of((name, inputs)), (), write))})

    def _links(
        self,
        name: str,
        below: Sequence[StoredLayer],
        restored: Mapping[str, Folder],
        paths: Callable[[], Iterable[str]],
    ) -> Layers:
        """The layer of links that these layers of wheels call for. `paths` lists them each time that it is made.

        It lies on top of the packages, so it also gives the `restored` folders back their owners and modes.
        """

        def write(writer: LayerWriter) -> None:
            write_files(restored, writer)
            write_links(library_links(paths(), self.recipe.python.version), writer)

        return self.other_layer(name, (*(layer.digest for layer in below), dict(sorted(restored.items()))), write)

    def _files_layer(self, name: str, files: Files) -> Layers:
        key = hash_of(tuple((path, file.fingerprint) for path, file in sorted(files.items())))
        # A copied secret must not be readable to others who share the store.
        return self._announced({name: self._layer(_Job(key, (), partial(write_files, files)), private=True)})

    def _announced(self, layers: Layers) -> Layers:
        for layer in layers.values():
            self.on_layer(layer)
        return layers

    def _jobs_of(self, step: InstallPackages) -> list[_Job]:
        files, python = self.sources.store, self.recipe.python
        compiler = () if self.lacks_bytecode else (python,)
        # A layer's key names the image's Python, since its twin for this host gives the same bytes.
        runner = (self.host_python,) if compiler else ()
        if isinstance(step, InstallConda):
            compiler = compiler if python in step.all_packages else ()
            write = partial(write_conda, step, files, self._bytecode)
            needed = dict.fromkeys((*step.all_packages, *(runner if compiler else ())))
            return [_Job(hash_of((step, compiler)), tuple(needed), write)]
        return [
            _Job(
                hash_of((wheel, python.version, compiler)),
                (wheel, *runner),
                partial(write_wheel, files.path(wheel.sha256), wheel.filename, python.version, self._bytecode),
            )
            for wheel in step.packages
        ]

    def _run_missing(self, layers: Sequence[Sequence[_Job]], lowest_first: bool) -> None:
        """Make these layers, each from its parts. A part's job runs when its files have been fetched."""
        waiting = {job.key: job for parts in layers for job in parts if not self.store.find(job.key)}
        if not waiting:
            return
        packages = {package.sha256: package for job in waiting.values() for package in job.packages}
        size = sum(package.size for package in packages.values())
        self.sources.store.require_space(size, "the assembly")
        count = len(packages)
        arrived: set[str] = set()
        started: dict[str, Future[StoredLayer]] = {}
        finishing: dict[int, Future[None]] = {}

        def finish(parts: Sequence[_Job]) -> None:
            for job in parts:
                if job.key in started:
                    started[job.key].result()
            self.on_layer(self._whole(parts))

        jobs = waiting.values() if lowest_first else sorted(waiting.values(), key=_effort, reverse=True)
        ranks = {job.key: rank for rank, job in enumerate(jobs)}
        queue = RankedQueue[StoredLayer](self._writers)
        order = [package for job in jobs for package in job.packages]
        order.sort(key=lambda package: package != self.host_python)  # every wheel waits for it, for its bytecode
        for package in fetch_each(order, self.sources, offline=self.offline):
            self._require_running()
            if not arrived:
                self.sources.progress.step(f"assembling layers from {human_count(count, 'file')}, {human_size(size)}")
            arrived.add(package.sha256)
            for job in [job for job in waiting.values() if all(needed.sha256 in arrived for needed in job.packages)]:
                started[job.key] = queue.submit(ranks[job.key], partial(self._layer, waiting.pop(job.key)))
            for number, parts in enumerate(layers):
                if number not in finishing and not any(job.key in waiting for job in parts):
                    finishing[number] = self._finishers.submit(finish, parts)
        for future in finishing.values():
            future.result()

    def _whole(self, parts: Sequence[_Job]) -> StoredLayer:
        if len(parts) == 1:
            return self._layer(parts[0])
        private = any(job.is_private for job in parts)
        return self.store.layer(_key_of(parts), partial(self._join, parts), private=private)

    def _layer(self, job: _Job, *, private: bool = False) -> StoredLayer:
        def write(stream: IO[bytes]) -> Written:
            self._require_running()
            fetch(job.packages, self.sources, offline=self.offline)  # for a layer that turns out to be damaged
            writer = LayerWriter(stream, self._require_running)
            job.write(writer)
            return writer.finish()

        return self.store.layer(job.key, write, private=private or job.is_private)

    def _join(self, jobs: Sequence[_Job], blob: IO[bytes]) -> Written:
        parts = [self._layer(job) for job in jobs]
        entries = [part.entries() for part in parts]

        def opened() -> Iterator[IO[bytes]]:
            for part in parts:
                with part.open() as stream:
                    yield stream

        try:
            return join_layers(opened(), entries, blob)
        except ValueError as error:
            raise EnvbuildError(f"two wheels clash: {error}", "leave one of them out") from error

    def _host_python(self) -> Path:
        with self._unpacking:
            if self._python is None:
                self._python = kept_python(self.host_python, self.sources.store, self._tool_cache)
        return self._python

    def _require_running(self) -> None:
        self.sources.progress.check_cancelled()
        if self._is_stopped:
            raise EnvbuildError("the assembly was stopped")
