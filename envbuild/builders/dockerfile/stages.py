"""From a recipe to an image in the engine, building only the stages that are not there yet."""

import re
from collections import deque
from dataclasses import dataclass, field

from envbuild.builders.dockerfile.apt import AptMirror
from envbuild.builders.dockerfile.backend import Backend, BuildRequest, StepFailed
from envbuild.builders.dockerfile.buildkit import BuildKit, buildx_command
from envbuild.builders.dockerfile.classic import Classic
from envbuild.builders.dockerfile.context import BuildContext
from envbuild.builders.dockerfile.failures import explain_failure
from envbuild.builders.dockerfile.rendering import Rendering, make_context
from envbuild.common.errors import HostError
from envbuild.engine.client import Engine
from envbuild.engine.errors import FREE_ENGINE_SPACE, engine_errors
from envbuild.engine.images import STAGE_PREFIX, EngineImage, find_image
from envbuild.recipe.model import Recipe, Stage
from envbuild.sources.base import Bases
from envbuild.sources.fetch import fetch, fetching
from envbuild.sources.indexes import Sources
from envbuild.store.downloads import require_space
from envbuild.store.workspace import exclusive, scratch_folder

_DESCRIPTIONS = {
    Stage.FOUNDATION: "the base",
    Stage.DEVEL: "the devel base",
    Stage.STACK: "the stack (Python and torch)",
    Stage.IMAGE: "the image",
}
# The engine holds the wheels as a context, and then their contents, which are about twice as large.
_ENGINE_BYTES_PER_WHEEL_BYTE = 3
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
_LOG_LINES_KEPT = 200


@dataclass(frozen=True)
class BuildOptions:
    """`builder` is auto, buildkit or classic. `network` is that of the build's steps."""

    builder: str = "auto"
    network: str = ""
    compression: str = "gzip"
    apt_mirror: AptMirror = field(default_factory=AptMirror)
    offline: bool = False


def stage_tag(recipe: Recipe, stage: Stage) -> str:
    return tag_for_hash(stage, recipe.hash(stage))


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


class DockerfileBuilder:
    def __init__(self, engine: Engine, sources: Sources, bases: Bases, options: BuildOptions) -> None:
        self.engine = engine
        self.sources = sources
        self.bases = bases
        self.options = options
        self.store = sources.store
        self.progress = sources.progress
        self.backend = choose_backend(engine, options.builder)

    def existing(self, recipe: Recipe, stage: Stage) -> EngineImage | None:
        return find_image(self.engine, stage_tag(recipe, stage))

    def build(self, recipe: Recipe, stage: Stage) -> EngineImage:
        """The stage as an image, built if the engine lacks it."""
        if image := self.existing(recipe, stage):
            self.progress.step(f"{_DESCRIPTIONS[stage]} is up to date")
            return image
        if self.options.apt_mirror.login and not self.backend.has_secrets:
            message = "the apt mirror has a login, which only BuildKit can keep out of the image"
            raise HostError(message, "install `docker buildx`")
        context = make_context(recipe, Rendering(stage, self.backend.macros, prebuilt=self._prebuilt(recipe)))
        self._require_space(context)
        # The stack is an image of its own, so that later builds need not even send its 3 GB of wheels.
        if stage is Stage.IMAGE and not self.existing(recipe, Stage.STACK):
            with fetching(context.packages, self.sources, offline=self.options.offline):
                self._build_once(recipe, Stage.FOUNDATION)
            self._build_once(recipe, Stage.STACK)
        self._build_once(recipe, stage)
        return self._built(stage_tag(recipe, stage))

    def build_from_scratch(self, recipe: Recipe, tag: str) -> EngineImage:
        """Build the whole image under this tag, with no layer and no stage of an earlier build."""
        self._run(recipe, Stage.IMAGE, tag, prebuilt={}, no_cache=True)
        return self._built(tag)

    def _build_once(self, recipe: Recipe, stage: Stage) -> None:
        """Build the stage, unless another process has done so by the time that it is our turn."""
        with exclusive(self.store.cache_dir, recipe.hash(stage), self.progress):
            if not self.existing(recipe, stage):
                self._run(recipe, stage, stage_tag(recipe, stage), self._prebuilt(recipe), no_cache=False)

    def _built(self, tag: str) -> EngineImage:
        image = find_image(self.engine, tag)
        if image is None:
            raise HostError(f"the build ended, but the engine has no {tag}", "run `envbuild doctor`")
        return image

    def _prebuilt(self, recipe: Recipe) -> dict[Stage, str]:
        stages = [Stage.FOUNDATION, Stage.STACK]
        if recipe.devel:
            stages.append(Stage.DEVEL)
        return {stage: stage_tag(recipe, stage) for stage in stages if self.existing(recipe, stage)}

    def _pull_bases(self, recipe: Recipe, stage: Stage, prebuilt: dict[Stage, str]) -> dict[Stage, str]:
        """Get the bases that this build starts from into the engine. Return their names."""
        needed = {}
        if stage is not Stage.DEVEL and Stage.FOUNDATION not in prebuilt and Stage.STACK not in prebuilt:
            needed[Stage.FOUNDATION] = recipe.foundation.base
        if stage in (Stage.DEVEL, Stage.IMAGE) and recipe.devel and Stage.DEVEL not in prebuilt:
            needed[Stage.DEVEL] = recipe.devel.base
        return {user: self.bases.ensure(base, offline=self.options.offline) for user, base in needed.items()}

    def _run(self, recipe: Recipe, stage: Stage, tag: str, prebuilt: dict[Stage, str], *, no_cache: bool) -> None:
        mirror = self.options.apt_mirror
        bases = self._pull_bases(recipe, stage, prebuilt)
        context = make_context(recipe, Rendering(stage, self.backend.macros, bases, prebuilt, mirror.public_url))
        fetch(context.packages, self.sources, offline=self.options.offline)
        self.progress.step(f"building {_DESCRIPTIONS[stage]}")
        if mirror.arguments:
            self.progress.warn("the token in `apt_mirror` stays in the image's history; give it as a login instead")
        with scratch_folder(self.store.cache_dir) as folder:
            context.write(folder, self.store)
            request = BuildRequest(
                context=folder,
                tag=tag,
                platform=recipe.platform,
                network="none" if self.options.offline else self.options.network,
                compression=self.options.compression,
                arguments=mirror.arguments,
                secrets=mirror.write_secrets(folder.parent),
                no_cache=no_cache,
            )
            self._follow(request)

    def _follow(self, request: BuildRequest) -> None:
        log: deque[str] = deque(maxlen=_LOG_LINES_KEPT)
        try:
            for coloured in self.backend.build(self.engine, request, self.progress):
                if line := _COLOURS.sub("", coloured).rstrip():
                    log.append(line)
                    self.progress.detail(line)
        except StepFailed:
            with engine_errors():
                self.engine.api.ping()  # an engine that is shutting down looks like a failed step
            raise explain_failure(list(log)) from None

    def _require_space(self, context: BuildContext) -> None:
        packages = context.packages
        to_download = sum(package.size for package in packages if not self.store.path(package.sha256).exists())
        self.store.require_space(to_download)
        root = self.engine.data_root
        if root is None:
            return
        needed = _ENGINE_BYTES_PER_WHEEL_BYTE * sum(package.size for package in packages)
        if root.stat().st_dev == self.store.cache_dir.stat().st_dev:
            needed += to_download
        require_space(root, needed, "the build", FREE_ENGINE_SPACE)
