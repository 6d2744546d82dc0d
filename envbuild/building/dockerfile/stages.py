"""Has the engine build one stage of a recipe's Dockerfile."""

import re
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from envbuild.building.build_files import BuildFiles, packages_in, write_build_files
from envbuild.building.dockerfile.apt import AptMirror
from envbuild.building.dockerfile.backend import Backend, BuildCall, StepFailed
from envbuild.building.dockerfile.buildkit import BuildKit, buildx_command
from envbuild.building.dockerfile.classic import Classic
from envbuild.building.dockerfile.rendering import APT_MIRROR, Dockerfile, Rendering, argument_for, context_of
from envbuild.building.dockerfile.sections import section_of
from envbuild.building.failures import explain_compilation, explain_failure
from envbuild.common.background import in_background
from envbuild.common.errors import EnvbuildError, HostError
from envbuild.engine.client import Engine
from envbuild.engine.errors import engine_errors
from envbuild.engine.images import STAGE_PREFIX, EngineImage, find_image
from envbuild.lock.model import LockedBase
from envbuild.oci.layer_store import StoredLayer
from envbuild.recipe.config import Variables
from envbuild.recipe.model import Recipe, Stage
from envbuild.recipe.steps import BuildWheel, InstallApt, StartFrom, UpgradeSystem
from envbuild.sources.base import Bases
from envbuild.sources.fetch import fetch
from envbuild.sources.indexes import Sources
from envbuild.store.workspace import exclusive, scratch_folder

_DESCRIPTIONS = {
    Stage.FOUNDATION: "the base",
    Stage.DEVEL: "the devel base",
    Stage.SYSTEM: "the system packages",
    Stage.WHEELS: "the packages that come as source",
    Stage.IMAGE: "the image",
}
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
_WARNING = re.compile(r"^(?:#\d+ [\d.]+ )?envbuild warns: (.*)")
_NEWS = re.compile(r"^(?:#\d+ [\d.]+ )?envbuild says: (.*)")
_LOG_LINES_KEPT = 200


@dataclass(frozen=True)
class BuildOptions:
    """`builder` is auto, buildkit or classic. `network` is that of the build's steps."""

    builder: str = "auto"
    network: str = ""
    compression: str = "gzip"
    apt_mirror: AptMirror = field(default_factory=AptMirror)
    apt_snapshot: str = ""
    offline: bool = False


def stage_tag(recipe: Recipe, stage: Stage) -> str:
    return tag_for_hash(stage, recipe.hash(stage))


def working_tag(recipe: Recipe) -> str:
    """The tag of the newest good image that differs from the recipe's only in editable code."""
    return f"{STAGE_PREFIX}working:{recipe.working_hash[:24]}"


def tag_for_hash(stage: Stage, stage_hash: str) -> str:
    return f"{STAGE_PREFIX}{stage}:{stage_hash[:24]}"


def choose_backend(engine: Engine, builder: str) -> Backend:
    if builder == "classic":
        return Classic()
    if buildx_command() and not engine.is_podman:
        return BuildKit()
    if builder == "buildkit":
        raise HostError("BuildKit needs Docker and `docker buildx`", "install buildx, or set ENVBUILD_BUILDER=classic")
    return Classic()


class Stages:
    def __init__(self, engine: Engine, sources: Sources, bases: Bases, options: BuildOptions) -> None:
        self.engine = engine
        self.sources = sources
        self.bases = bases
        self.options = options
        self.store = sources.store
        self.progress = sources.progress
        # To ask buildx whether it is there takes a tenth of a second.
        self._backend = in_background(partial(choose_backend, engine, options.builder))

    @property
    def backend(self) -> Backend:
        return self._backend.result()

    def existing(self, recipe: Recipe, stage: Stage) -> EngineImage | None:
        return find_image(self.engine, stage_tag(recipe, stage))

    def once(self, recipe: Recipe, stage: Stage, make: Callable[[str], object]) -> EngineImage:
        """The stage's image. `make` gives the engine its tag, unless another process has done so by our turn."""
        tag = stage_tag(recipe, stage)
        with exclusive(self.store.cache_dir, f"{recipe.hash(stage)}-{stage}", self.progress):
            if not self.existing(recipe, stage):
                make(tag)
        return self.image(tag)

    def built(self, recipe: Recipe, stage: Stage, activation: Variables | None = None) -> EngineImage:
        """The image of a stage that adds no assembled layer. It starts from the stages that the engine has."""
        return self.once(recipe, stage, lambda tag: self.run(self.dockerfile(recipe, activation), stage, tag))

    def compiled(self, dockerfile: Dockerfile, extension: BuildWheel, inputs: str) -> EngineImage:
        """The image that has this extension's wheel. `inputs` is its hash. The engine must have the stack."""
        tag = tag_for_hash(Stage.EXTENSIONS, inputs)
        self.store.claims.add(tag)
        if not find_image(self.engine, tag):
            self.built(dockerfile.recipe, Stage.DEVEL)  # by itself, since apt needs the network
            self.run(dockerfile, Stage.EXTENSIONS, tag, extension=extension)
        return self.image(tag)

    def adopt(self, recipe: Recipe, stage: Stage, name: str) -> None:
        """Take the image of this name as that stage's, from a bundle.

        Another release of envbuild may have built it, with other steps. So those that need no network are done again.
        """

        def do_again(tag: str) -> None:
            start, *rest = recipe.stages[stage]
            assert isinstance(start, StartFrom)
            bundled = LockedBase(name, self.image(name).id, portable=False, glibc=start.base.glibc)
            offline = [step for step in rest if not isinstance(step, InstallApt | UpgradeSystem)]
            stages = {**recipe.stages, stage: (replace(start, base=bundled), *offline)}
            self.run(self.dockerfile(replace(recipe, stages=stages)), stage, tag)

        self.once(recipe, stage, do_again)

    def image(self, tag: str) -> EngineImage:
        image = find_image(self.engine, tag)
        if image is None:
            raise HostError(f"the build ended, but the engine has no {tag}", "run `envbuild doctor`")
        return image

    def dockerfile(self, recipe: Recipe, activation: Variables | None = None) -> Dockerfile:
        """The one that `render` prints at this site."""
        options = self.options
        mirror = AptMirror() if options.offline else options.apt_mirror
        registry_mirror = self.bases.network.registry_mirror
        rendering = Rendering(
            self.backend.has_mounts, self.store.cache_dir, registry_mirror, mirror, options.apt_snapshot
        )
        return Dockerfile(recipe, rendering, activation)

    def run(
        self,
        dockerfile: Dockerfile,
        stage: Stage,
        tag: str,
        layers: Mapping[str, StoredLayer] | None = None,
        *,
        from_scratch: bool = False,
        extension: BuildWheel | None = None,
    ) -> None:
        """Build the Dockerfile as far as this stage, or this `extension` of it. `layers` are those that it adds.

        With `from_scratch`, no stage and no cache of an earlier build is used.
        """
        recipe, options = dockerfile.recipe, self.options
        mirror = dockerfile.rendering.apt_mirror if recipe.uses_apt else AptMirror()
        if mirror.is_secret and not self.backend.has_mounts:
            raise HostError(
                "the apt mirror has a login or a token, which only BuildKit can keep out of the image",
                "build with Docker and `docker buildx`, and without --builder classic; or use a mirror that needs none",
            )
        shared = [] if from_scratch else dockerfile.shared_stages
        ready = [other for other in shared if other is not stage and self.existing(recipe, other)]
        target = section_of(extension) if extension else stage
        needed = dockerfile.needed_for(target, ready)
        arguments = {argument_for(other): stage_tag(recipe, other) for other in ready}
        if mirror.url and self.backend.has_mounts:  # it goes as a secret, since an argument stays in the history
            arguments[APT_MIRROR] = ""
        for section in needed:
            if isinstance(section.start, LockedBase):
                self.bases.ensure(section.start, recipe.platform, offline=options.offline)
        text = dockerfile.text() if self.backend.skips_stages else dockerfile.text(needed)
        files = context_of(text, dockerfile.files(needed), layers or {})
        fetch(packages_in(files), self.sources, offline=options.offline)
        self.progress.step(f"building {extension.package.name if extension else _DESCRIPTIONS[stage]}")
        is_last = stage is Stage.IMAGE
        with self._written(files) as folder:
            call = BuildCall(
                context=folder,
                tag=tag,
                platform=recipe.platform,
                target=target,
                arguments=arguments,
                network="none" if options.offline or extension else options.network,
                # Only the last build compresses anew, so that the stages keep the blobs that were loaded.
                compression=options.compression if is_last else "gzip",
                secrets=mirror.write_secrets(folder.parent),
                secret_variables=recipe.secrets.names if recipe.secrets and is_last else (),
                no_cache=from_scratch,
            )
            self._follow(call, partial(explain_compilation, extension.package.name) if extension else explain_failure)

    def add_layers(self, recipe: Recipe, parent: str, layers: Mapping[str, StoredLayer], tag: str) -> None:
        """What a load does, for Podman: it takes no archive that lacks a layer, so a build adds them."""
        text = "".join([f"FROM {parent}\n", *(f"ADD layers/{name}.tar.gz /\n" for name in layers)])
        with self._written(context_of(text, {}, layers)) as folder:
            self._follow(BuildCall(folder, tag, recipe.platform, network="none"))

    @contextmanager
    def _written(self, files: BuildFiles) -> Iterator[Path]:
        with scratch_folder(self.store.cache_dir) as folder:
            write_build_files(files, folder, self.store)
            yield folder

    def _follow(self, call: BuildCall, explain: Callable[[list[str]], EnvbuildError] = explain_failure) -> None:
        log: deque[str] = deque(maxlen=_LOG_LINES_KEPT)
        told: set[str] = set()
        try:
            for coloured in self.backend.build(self.engine, call, self.progress):
                if line := _COLOURS.sub("", coloured).rstrip():
                    log.append(line)
                    self.progress.detail(line)
                    if warning := _WARNING.search(line):
                        self.progress.warn(warning[1])
                    elif (news := _NEWS.search(line)) and news[1] not in told:  # a failed step's log comes twice
                        told.add(news[1])
                        self.progress.step(news[1])
        except StepFailed:
            with engine_errors():
                self.engine.api.ping()  # an engine that is shutting down looks like a failed step
            raise explain(list(log)) from None
