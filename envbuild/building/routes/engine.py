"""The route through a container engine, which builds the Dockerfile and keeps the image."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from envbuild.building.assembly.assembler import Assembler
from envbuild.building.dockerfile.apt import AptMirror
from envbuild.building.dockerfile.builder import DockerfileBuilder
from envbuild.building.dockerfile.stages import BuildOptions, Stages, stage_tag, tag_for_hash, working_tag
from envbuild.building.routes.direct import upload_assembled
from envbuild.building.routes.engine_blobs import as_assembled, blobs_for_a_push
from envbuild.building.routes.protocol import OnLayer, Order, Resources, compiled_wheels
from envbuild.common.errors import EnvbuildError, HostError, InputError
from envbuild.common.platform import Platform, platform_named
from envbuild.common.progress import SILENT
from envbuild.engine import transfers
from envbuild.engine.emulation import require_runnable
from envbuild.engine.images import EngineImage, find_image, remove_tag
from envbuild.oci import file_system
from envbuild.oci.connection import RateLimited, Stalled
from envbuild.oci.image import Image
from envbuild.oci.layer_store import LayerStore
from envbuild.oci.reference import Reference
from envbuild.oci.uploads import Uploads
from envbuild.recipe.labels import Identity
from envbuild.recipe.locked import LockedProfile
from envbuild.recipe.model import Stage
from envbuild.recipe.needs import OFFLINE_REMEDY, offline_problems
from envbuild.resolve.freshness import require_current_projects
from envbuild.store.net import certificates
from envbuild.store.workspace import scratch_folder
from envbuild.validation.container import validate_image
from envbuild.validation.options import ProbeOptions
from envbuild.validation.report import Report

# Some engines list digests under these names too, though no registry has them.
_LOCAL_REPOSITORIES = ("localhost/", "envbuild/")


@dataclass(frozen=True)
class InEngine:
    """An image in the engine. `own_names` are those that its profile gives it."""

    resources: Resources
    image: EngineImage
    name: str
    own_names: tuple[str, ...] = ()

    @property
    def lasting_name(self) -> str:
        return tag_for_hash(Stage.IMAGE, Identity.of(self.image.labels).input_hash)

    @property
    def size(self) -> int:
        return self.image.size

    @property
    def diff_ids(self) -> Sequence[str]:
        return self.image.layers

    @property
    def host(self) -> str:
        return " ".join(str(self.image.engine.info.get(key)) for key in ("Name", "ServerVersion", "KernelVersion"))

    def called(self, name: str) -> "InEngine":
        return replace(self, name=name)

    def probe(self, options: ProbeOptions) -> Report:
        return validate_image(self.image, self.name, options, self.resources.progress)

    def give_names(self, names: Sequence[str]) -> None:
        for name in (*self.own_names, *names):
            self.image.add_tag(name)

    def is_built_here(self) -> bool:
        now = find_image(self.image.engine, self.image.id)
        if now is None:
            raise HostError(f"{self.name} was removed from the engine before it was pushed", "build it again")
        return self.lasting_name in now.tags

    def upload(self, reference: Reference, uploads: Uploads) -> str:
        """Docker's own store would compress every layer again. The containerd store has our blobs, Podman its own."""
        engine, progress = self.image.engine, self.resources.progress
        self.image.add_tag(str(reference))

        def is_published(digest: str) -> bool:
            return uploads.has_sent(digest) or self.resources.repository(reference).has_blob(digest)

        if outside := as_assembled(self.resources, self.image, is_published):
            digest = upload_assembled(self.resources, outside, reference, uploads)
            with suppress(EnvbuildError):  # no layer is transferred: the engine only learns where the image is
                transfers.pull(engine, reference.at(digest), platform_named(self.image.architecture), SILENT)
            return digest
        uploads.wait()
        try:
            return transfers.push(engine, reference, progress)
        except (Stalled, RateLimited):
            raise
        except HostError as error:  # a second attempt gets a fresh token, and keeps the layers that arrived
            progress.warn(f"{error.message}; trying again")
            return transfers.push(engine, reference, progress)

    def note_push(self, destination: Reference) -> None:
        """The engine remembers that by itself."""

    def places(self) -> tuple[str, ...]:
        if not Identity.of(self.image.labels).is_envbuilds:
            return ()
        digests = self.image.digests
        return tuple(name for name in digests if not name.removeprefix("docker.io/").startswith(_LOCAL_REPOSITORIES))

    def read_file(self, path: str) -> bytes | None:
        """The engine needs a container for that. But our own files are in the top layer, which the store may have."""
        store = self.resources.layers
        top = store.find_by_content(self.image.layers[-1]) if self.image.layers else None
        content = file_system.read_file([top], path) if top and store.is_intact(top.digest) else None
        return self.image.read_file(path) if content is None else content

    def to_read(self) -> Image:
        return as_assembled(self.resources, self.image) or self.image


class EngineRoute:
    has_one_digest = False

    def __init__(self, resources: Resources) -> None:
        self.resources = resources

    def require_host(self, platform: Platform) -> None:
        require_runnable(self.resources.engine, platform)

    def accept(self, order: Order) -> None:
        """An engine can fill any order."""

    @contextmanager
    def find(self, locked: LockedProfile, *, before_edits: bool = False) -> Iterator[InEngine | None]:
        yield self._find(locked, before_edits)

    def _find(self, locked: LockedProfile, before_edits: bool) -> InEngine | None:
        engine = self.resources.engine
        if image := find_image(engine, stage_tag(locked.recipe, Stage.IMAGE)):
            found, named = InEngine(self.resources, image, locked.local_name), find_image(engine, locked.local_name)
            return found if named and named.id == image.id else found.called(found.lasting_name)
        if before_edits and locked.checkouts and (image := find_image(engine, working_tag(locked.recipe))):
            return InEngine(self.resources, image, locked.local_name)
        return None

    @contextmanager
    def build(
        self, locked: LockedProfile, *, offline: bool = False, on_layer: OnLayer | None = None
    ) -> Iterator[InEngine]:
        stages = self.stages(locked, offline=offline)
        if image := stages.existing(locked.recipe, Stage.IMAGE):
            self.resources.progress.step("the image is up to date")
            compiled_wheels(self.resources, locked.recipe, offline=offline).share_kept()
        else:
            image = self._build(locked, stages, on_layer)
        names = (locked.local_name, working_tag(locked.recipe)) if locked.checkouts else (locked.local_name,)
        yield InEngine(self.resources, image, locked.local_name, names)

    def _build(self, locked: LockedProfile, stages: Stages, on_layer: OnLayer | None) -> EngineImage:
        engine, offline = self.resources.engine, stages.options.offline
        if offline:
            _refuse_what_needs_a_network(stages, locked)
        else:
            require_current_projects(locked.plan, locked.lock, stages.sources)
        compression = self.resources.settings.compression
        pushes_other_blobs = engine.is_podman or (engine.uses_containerd_store and compression != "gzip")
        with self.builder(locked, stages, self.resources.layers, None if pushes_other_blobs else on_layer) as builder:
            image = builder.build()
            builder.wheels.note_origins(image.id, locked.lock)
            return image

    @contextmanager
    def builder(
        self, locked: LockedProfile, stages: Stages, layers: LayerStore, on_layer: OnLayer | None = None
    ) -> Iterator[DockerfileBuilder]:
        """It works on copies of the user's files, which last as long as the block."""
        offline, tell = stages.options.offline, on_layer or (lambda layer: None)

        def tell_of_the_foundation(foundation: EngineImage) -> None:
            if on_layer:
                for layer in blobs_for_a_push(self.resources, foundation, locked.recipe.config.labels):
                    on_layer(layer)

        with scratch_folder(self.resources.cache_dir) as scratch:
            recipe = locked.recipe.snapshot(scratch)
            with Assembler(recipe, stages.sources, layers, offline=offline, on_layer=tell) as assembler:
                wheels = compiled_wheels(self.resources, recipe, offline=offline)
                yield DockerfileBuilder(stages, assembler, wheels, tell_of_the_foundation)

    @contextmanager
    def build_anew(self, locked: LockedProfile, layers: LayerStore) -> Iterator[EngineImage]:
        stages, tag = self.stages(locked), stage_tag(locked.recipe, Stage.IMAGE) + "-again"
        with self.builder(locked, stages, layers) as builder:
            image = builder.build_from_scratch(tag)
        try:
            yield image
        finally:
            remove_tag(self.resources.engine, tag)

    def stages(self, locked: LockedProfile, *, offline: bool = False) -> Stages:
        """What builds the recipe's stages, as the site's settings ask. Bundles carry some of those."""
        resources, settings, lock = self.resources, self.resources.settings, locked.lock
        uses_own_archive = settings.apt_mirror or settings.apt_snapshot or lock.apt_snapshot or lock.apt_upgrade
        options = BuildOptions(
            builder=settings.builder,
            network=settings.build_network,
            compression=settings.compression,
            apt_mirror=AptMirror(settings.apt_mirror, certificates(settings.network) if uses_own_archive else ""),
            apt_snapshot=settings.apt_snapshot,
            offline=offline,
        )
        for stage in Stage:  # so that `cache prune --images` leaves them while this command runs
            resources.store.claims.add(stage_tag(locked.recipe, stage))
        return Stages(resources.engine, resources.sources(locked.profile), resources.bases, options)


def _refuse_what_needs_a_network(stages: Stages, locked: LockedProfile) -> None:
    ready = [stage for stage in Stage if stages.existing(locked.recipe, stage)]
    if problems := offline_problems(locked.recipe, locked.profile, ready=ready):
        raise InputError("this cannot be built offline:\n  " + "\n  ".join(problems), OFFLINE_REMEDY)
