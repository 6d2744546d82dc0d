"""Has the engine build one stage of a recipe's Dockerfile."""

import re
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from envbuild.building.activation import Activation
from envbuild.building.dockerfile.apt import AptMirror
from envbuild.building.dockerfile.backend import Backend, BuildRequest, StepFailed
from envbuild.building.dockerfile.buildkit import BuildKit, buildx_command
from envbuild.building.dockerfile.classic import Classic
from envbuild.building.dockerfile.failures import explain_failure
from envbuild.building.dockerfile.rendering import Rendering, make_context
from envbuild.common.errors import HostError
from envbuild.engine.client import Engine
from envbuild.engine.errors import engine_errors
from envbuild.engine.images import STAGE_PREFIX, EngineImage, find_image
from envbuild.lock.model import LockedBase
from envbuild.oci.layer_store import StoredLayer
from envbuild.recipe.model import Recipe, Stage
from envbuild.recipe.steps import Foundation
from envbuild.sources.base import Bases
from envbuild.sources.fetch import fetch
from envbuild.sources.indexes import Sources
from envbuild.store.workspace import exclusive, scratch_folder

_DESCRIPTIONS = {
    Stage.FOUNDATION: "the base",
    Stage.DEVEL: "the devel base",
    Stage.STACK: "the stack (Python and torch)",
    Stage.SYSTEM: "the system packages",
    Stage.WHEELS: "the packages that come as source",
    Stage.IMAGE: "the image",
}
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
_WARNING = re.compile(r"^(?:#\d+ [\d.]+ )?envbuild warns: (.*)")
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
        self.backend = choose_backend(engine, options.builder)

    def existing(self, recipe: Recipe, stage: Stage) -> EngineImage | None:
        return find_image(self.engine, stage_tag(recipe, stage))

    def once(self, recipe: Recipe, stage: Stage, make: Callable[[str], object]) -> EngineImage:
        """The stage's image. `make` gives the engine its tag, unless another process has done so by our turn."""
        tag = stage_tag(recipe, stage)
        with exclusive(self.store.cache_dir, f"{recipe.hash(stage)}-{stage}", self.progress):
            if not self.existing(recipe, stage):
                make(tag)
        return self.image(tag)

    def built(
        self,
        recipe: Recipe,
        stage: Stage,
        prebuilt: Mapping[Stage, str] | None = None,
        activation: Activation | None = None,
    ) -> EngineImage:
        """The image of a stage that adds no assembled layer."""
        rendering = Rendering(stage, self.backend.macros, prebuilt=prebuilt or {}, activation=activation)
        return self.once(recipe, stage, lambda tag: self.run(recipe, rendering, tag))

    def adopt(self, recipe: Recipe, stage: Stage, name: str) -> None:
        """Take the image of this name as that stage. Another release of envbuild may have built it."""
        if self.existing(recipe, stage):
            return
        image = self.image(name)
        if stage is not Stage.FOUNDATION or not recipe.foundation.removes_compat:
            image.add_tag(stage_tag(recipe, stage))
            return
        # That release may have kept the compatibility libraries. The rest of a foundation is there.
        base = LockedBase(name, image.id, portable=False, glibc=recipe.foundation.base.glibc)
        last_step = Foundation(base, apt_packages=(), keeps_nvidia_apt=True, is_parent=True, removes_compat=True)
        rendering = Rendering(stage, self.backend.macros)
        self.once(recipe, stage, lambda tag: self.run(replace(recipe, foundation=last_step), rendering, tag))

    def image(self, tag: str) -> EngineImage:
        image = find_image(self.engine, tag)
        if image is None:
            raise HostError(f"the build ended, but the engine has no {tag}", "run `envbuild doctor`")
        return image

    def _pull_bases(self, recipe: Recipe, rendering: Rendering) -> dict[Stage, str]:
        """Get the bases that this build starts from into the engine. Return their names."""
        stage, prebuilt = rendering.stage, rendering.prebuilt
        needed = {}
        if stage is not Stage.DEVEL and not set(prebuilt) - {Stage.DEVEL}:
            needed[Stage.FOUNDATION] = recipe.foundation.base
        compiles = stage in (Stage.DEVEL, Stage.WHEELS, Stage.IMAGE) and Stage.PACKAGES not in prebuilt
        if compiles and recipe.devel and Stage.DEVEL not in prebuilt:
            needed[Stage.DEVEL] = recipe.devel.base
        offline = self.options.offline
        return {user: self.bases.ensure(base, recipe.platform, offline=offline) for user, base in needed.items()}

    def run(
        self,
        recipe: Recipe,
        rendering: Rendering,
        tag: str,
        layers: Mapping[str, StoredLayer] | None = None,
        *,
        no_cache: bool = False,
    ) -> None:
        mirror = self.options.apt_mirror if recipe.uses_apt and not self.options.offline else AptMirror()
        # Without a builder's secrets, the Dockerfile holds the address, and so does the image's history.
        in_dockerfile = "" if self.backend.has_secrets else mirror.public_url
        if mirror.is_secret and not self.backend.has_secrets:
            raise HostError(
                "the apt mirror has a login or a token, which only BuildKit can keep out of the image",
                "build with Docker and `docker buildx`, and without --builder classic; or use a mirror that needs none",
            )
        bases = self._pull_bases(recipe, rendering)
        rendering = replace(rendering, bases=bases, apt_mirror=in_dockerfile, apt_snapshot=self.options.apt_snapshot)
        context = make_context(recipe, rendering, layers)
        fetch(context.packages, self.sources, offline=self.options.offline)
        self.progress.step(f"building {_DESCRIPTIONS[rendering.stage]}")
        with scratch_folder(self.store.cache_dir) as folder:
            context.write(folder, self.store)
            request = BuildRequest(
                context=folder,
                tag=tag,
                platform=recipe.platform,
                network="none" if self.options.offline else self.options.network,
                # Only the last build compresses anew, so that the stages keep the blobs that were loaded.
                compression=self.options.compression if rendering.stage is Stage.IMAGE else "gzip",
                secrets=mirror.write_secrets(folder.parent),
                secret_variables=recipe.secrets.names if recipe.secrets and rendering.stage is Stage.IMAGE else (),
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
                    if warning := _WARNING.search(line):
                        self.progress.warn(warning[1])
        except StepFailed:
            with engine_errors():
                self.engine.api.ping()  # an engine that is shutting down looks like a failed step
            raise explain_failure(list(log)) from None
