"""The direct route: the image's layers stay in the store, and no engine is needed."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NoReturn

from envbuild.apptainer.record import Sif, SifRecord
from envbuild.apptainer.runtime import find_runtime
from envbuild.apptainer.writing import write_sif
from envbuild.building.assembly.assembler import Assembler
from envbuild.building.assembly.bytecode import why_not_runnable
from envbuild.building.direct.builder import build_directly
from envbuild.building.routes.protocol import OnLayer, Order, Resources, compiled_wheels
from envbuild.common.emulation import cannot_run, host_emulates
from envbuild.common.errors import HostError, InputError
from envbuild.common.platform import Platform, host_platform
from envbuild.common.progress import SILENT
from envbuild.oci.assembled import AssembledImage, is_in_store
from envbuild.oci.layer_store import LayerStore
from envbuild.oci.reference import Reference
from envbuild.oci.uploads import Uploads
from envbuild.profile.model import Profile
from envbuild.recipe.labels import Identity
from envbuild.recipe.locked import LockedProfile
from envbuild.recipe.needs import OR_AN_ENGINE, EngineNeed, needs, needs_of_keys
from envbuild.recipe.steps import BuildWheel
from envbuild.resolve.freshness import require_current_projects
from envbuild.store.workspace import scratch_folder
from envbuild.validation.options import ProbeOptions
from envbuild.validation.report import Report
from envbuild.validation.sif import validate_sif


@dataclass(frozen=True)
class InStore:
    """An image whose layers are in the store. It has no names on this host: its profile leads to it."""

    resources: Resources
    image: AssembledImage
    name: str
    lasting_name: str

    @property
    def size(self) -> int:
        return sum(layer.size for layer in self.image.layers)

    @property
    def diff_ids(self) -> Sequence[str]:
        return self.image.description.diff_ids

    @property
    def host(self) -> str:
        return f"{find_runtime(self.resources.settings.cluster.runtime)} {os.uname().nodename} {os.uname().release}"

    def called(self, name: str) -> "InStore":
        return replace(self, name=name)

    def probe(self, options: ProbeOptions) -> Report:
        """It runs under Apptainer, as a SIF that is made for this alone."""
        cache_dir, runtime = self.resources.cache_dir, find_runtime(self.resources.settings.cluster.runtime)
        self.resources.progress.step(f"validating {self.name} under {Path(runtime).name}")
        name, platform = Identity.of(self.image.labels).name, f"linux/{self.image.architecture}"
        record = SifRecord(name, sif_sha256="", image_digest=self.image.id, platform=platform)
        with scratch_folder(cache_dir) as scratch:
            write_sif(runtime, self.image.contents(scratch), scratch / "image.sif", scratch, compress=False)
            report = validate_sif(Sif(scratch / "image.sif", record), runtime, options, SILENT)
        return replace(report, image=self.name)

    def give_names(self, names: Sequence[str]) -> None:
        """There is nowhere to keep them. `DirectRoute.accept` lets through only those that a push gives."""

    def is_built_here(self) -> bool:
        return True

    def upload(self, reference: Reference, uploads: Uploads) -> str:
        return upload_assembled(self.resources, self.image, reference, uploads)

    def note_push(self, destination: Reference) -> None:
        self.resources.layers.records.write(self._push_key, sorted({*self._pushed_to(), destination.repository}))

    def places(self) -> tuple[str, ...]:
        # Every host assembles the same digest, so another may have pushed it to the profile's `image`.
        repositories = [Identity.of(self.image.labels).repository, *self._pushed_to()]
        return tuple(f"{repository}@{self.image.id}" for repository in dict.fromkeys(repositories) if repository)

    def read_file(self, path: str) -> bytes | None:
        return self.image.read_file(path)

    def to_read(self) -> AssembledImage:
        return self.image

    @property
    def _push_key(self) -> str:
        return f"pushed {self.image.id}"

    def _pushed_to(self) -> list[str]:
        return self.resources.layers.records.read(self._push_key) or []


def upload_assembled(resources: Resources, image: AssembledImage, reference: Reference, uploads: Uploads) -> str:
    """Send the image's blobs and its manifest. Return the manifest's digest."""
    repository = resources.repository(reference)
    uploads.finish(image.layers)
    repository.put_blob(image.description.config)
    repository.put_manifest(reference.tag, image.description.manifest)
    return image.id


class DirectRoute:
    has_one_digest = True

    def __init__(self, resources: Resources) -> None:
        self.resources = resources

    def require_host(self, platform: Platform, *, has_cross_tools: bool = True) -> None:
        if reason := why_not_runnable(platform, self.resources.cache_dir, has_cross_tools=has_cross_tools):
            message = f"the direct builder runs the image's Python to compile its bytecode, but {reason}"
            raise HostError(
                message, "set ENVBUILD_CACHE_DIR elsewhere if that helps, or build it where there is an engine"
            )

    def accept(self, order: Order) -> None:
        _refuse(needs_of_keys(order.profile), order.profile)
        if order.names:
            raise InputError(
                f"the direct builder has no engine in which to name the image {order.names[0]}",
                "add --push, without --to, to publish it under that name; "
                "or leave --tag out, and name it by its profile",
            )
        if order.will_probe:
            self._require_apptainer(order.platform)

    @contextmanager
    def find(self, locked: LockedProfile, *, before_edits: bool = False) -> Iterator[InStore | None]:
        """The store keeps no image from before an edit."""
        if not self._was_built(locked):
            yield None
            return
        with self._assembled(locked, self.resources.layers) as image:
            yield InStore(self.resources, image, locked.local_name, locked.local_name)

    @contextmanager
    def build(
        self, locked: LockedProfile, *, offline: bool = False, on_layer: OnLayer | None = None
    ) -> Iterator[InStore]:
        if offline and not is_in_store(locked.lock.start.digest, self.resources.layers):
            _refuse(needs(locked), locked.profile)
            fix = "build it once online, with validation; or build from a bundle, with an engine"
            raise HostError(f"the store lacks the base {locked.lock.start.name}", fix)
        with self._assembled(locked, self.resources.layers, offline=offline, on_layer=on_layer) as image:
            yield InStore(self.resources, image, locked.local_name, locked.local_name)

    @contextmanager
    def build_anew(self, locked: LockedProfile, layers: LayerStore) -> Iterator[AssembledImage]:
        with self._assembled(locked, layers) as image:
            yield image

    @contextmanager
    def _assembled(
        self, locked: LockedProfile, layers: LayerStore, *, offline: bool = False, on_layer: OnLayer | None = None
    ) -> Iterator[AssembledImage]:
        """Only the layers that `layers` lacks are made."""
        resources, lock = self.resources, locked.lock
        tell = on_layer or (lambda layer: None)
        _refuse(needs(locked), locked.profile)
        self.require_host(lock.target, has_cross_tools=bool(lock.cross_tools))
        sources = resources.sources(locked.profile)
        if not offline and not self._was_built(locked):
            require_current_projects(locked.plan, lock, sources)
        base = resources.bases.in_registry(lock.start)
        with scratch_folder(resources.cache_dir) as scratch:
            recipe = locked.recipe.snapshot(scratch)
            wheels = compiled_wheels(resources, recipe, offline=offline)
            extensions = [
                wheels.without_compiling(build) or self._refuse_to_compile(build) for build in recipe.extensions
            ]
            for layer in base.layers:
                tell(layer)
            with Assembler(recipe, sources, layers, offline=offline, on_layer=tell) as assembler:
                image = build_directly(assembler, lock, base, extensions)
                wheels.note_origins(image.id, lock)
                resources.layers.records.write(_built_key(locked), image.id)
                yield image

    def _refuse_to_compile(self, build: BuildWheel) -> NoReturn:
        settings = self.resources.settings
        message = f"{build.package.name} has to be compiled, which needs an engine"
        if settings.wheel_repository:
            message += f": {settings.wheel_repository} has no wheel of it from these inputs"
            raise HostError(message, "build this lock once on a host with an engine and this `wheel_repository`")
        fix = f"{OR_AN_ENGINE}. With the setting `wheel_repository` there and here, this host then takes that wheel"
        raise InputError(message, fix) if settings.builder == "direct" else HostError(message, fix)

    def _was_built(self, locked: LockedProfile) -> bool:
        return self.resources.layers.records.read(_built_key(locked)) is not None

    def _require_apptainer(self, platform: Platform) -> None:
        if platform != host_platform() and not host_emulates(platform):
            otherwise = "or pass --no-validate, with --push --candidate to validate it elsewhere"
            raise cannot_run(platform, "validation", "this host", otherwise)
        try:
            find_runtime(self.resources.settings.cluster.runtime)
        except HostError as error:
            message = f"with no container engine, an image is validated under Apptainer, but {error.message}"
            fix = "install and start Docker; or load Apptainer's module; or pass --no-validate, which gives no verdict"
            raise HostError(message, fix) from error


def _built_key(locked: LockedProfile) -> str:
    return f"built directly {locked.recipe.input_hash}"


def _refuse(needs_of_an_engine: Iterable[EngineNeed], profile: Profile) -> None:
    for need in needs_of_an_engine:
        raise InputError(need.message, need.fix, profile.place(need.key))
