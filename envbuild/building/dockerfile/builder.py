"""From a recipe to an image in the engine.

The Dockerfile is built stage by stage. Two stages hold nothing but layers that the assembler can make: the stack and
the packages. The engine is given those layers, which is faster than ADD, and the Dockerfile goes on from their images.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from envbuild.building.activation import activation_for
from envbuild.building.assembly.assembler import Assembler, Layers
from envbuild.building.assembly.below import starts_from_nvidia
from envbuild.building.assembly.copies import Tree
from envbuild.building.compiled_wheels import CompiledWheels
from envbuild.building.dockerfile.backend import require_secrets
from envbuild.building.dockerfile.engine_tree import tree_in_engine
from envbuild.building.dockerfile.stages import Stages, stage_tag
from envbuild.building.from_source import keep_wheel, keep_wheels, step_for_built
from envbuild.common.archives import unpack
from envbuild.common.background import in_background
from envbuild.engine.containers import container
from envbuild.engine.errors import FREE_ENGINE_SPACE
from envbuild.engine.images import EngineImage
from envbuild.engine.loading import load_as_they_come, load_on, load_with_config
from envbuild.lock.model import Package
from envbuild.oci.layer_store import StoredLayer
from envbuild.recipe.model import Stage
from envbuild.recipe.steps import BuildWheel, InstallPackages, LinkLibraries
from envbuild.store.downloads import require_space
from envbuild.store.workspace import scratch_folder

# The engine holds the layers as an archive, and then their contents, which are about twice as large as the wheels.
_ENGINE_BYTES_PER_WHEEL_BYTE = 3
_SECONDS_BETWEEN_LOOKS = 0.1


def context_layers(assembler: Assembler, base: Tree) -> Layers:
    """The layers that the whole Dockerfile adds, on a base or a parent that holds this."""
    recipe = assembler.recipe
    steps = [step for step in recipe.steps if isinstance(step, InstallPackages | LinkLibraries)]
    return assembler.stack_up(steps, assembler.layers(recipe.package_steps()), base)


class DockerfileBuilder:
    """`while_unpacking` is called with the foundation when only the engine has work left on the stack."""

    def __init__(
        self,
        stages: Stages,
        assembler: Assembler,
        wheels: CompiledWheels,
        while_unpacking: Callable[[EngineImage], None],
    ) -> None:
        self.while_unpacking = while_unpacking
        self.stages = stages
        self.wheels = wheels
        self.assembler = assembler
        self.recipe = assembler.recipe
        self.engine = stages.engine
        self.progress = stages.progress

    def build(self) -> EngineImage:
        recipe, stages = self.recipe, self.stages
        recipe.require_few_layers()
        if recipe.secrets:  # otherwise the backend, which may not be known yet, is not waited for
            require_secrets(recipe, stages.backend)
        self._require_space()
        packages, top = self._load_the_stack(), Stage.STACK
        if recipe.stages[Stage.SYSTEM]:
            stages.built(recipe, Stage.SYSTEM, activation_for(self.assembler))
            top = Stage.SYSTEM
        return stages.once(recipe, Stage.IMAGE, lambda tag: self._make_image(stage_tag(recipe, top), packages, tag))

    def extensions(self) -> list[Package]:
        """The extensions' wheels, in the store. They are compiled one by one, so each has all of the memory."""
        return [self.wheels.or_compiled(build, self._compile) for build in self.recipe.extensions]

    def build_from_scratch(self, tag: str) -> EngineImage:
        """Build the whole Dockerfile under this tag, with no stage and no cache of an earlier build."""
        require_secrets(self.recipe, self.stages.backend)
        layers = context_layers(self.assembler, self._tree_of_the_base())
        dockerfile = self.stages.dockerfile(self.recipe, activation_for(self.assembler))
        self.stages.run(dockerfile, Stage.IMAGE, tag, layers, from_scratch=True)
        return self.stages.image(tag)

    def _load_the_stack(self) -> Layers:
        """Give the engine the stack, if it lacks that. Return the layers of all the locked packages."""
        assembly = self._start_assembly()
        self.stages.once(self.recipe, Stage.STACK, lambda tag: self._make_stack(assembly, tag))
        return assembly.result()

    def _start_assembly(self) -> Future[Layers]:
        """Assemble the layers in another thread, so that the engine can work meanwhile."""
        steps = self.recipe.package_steps()
        # After an error in this thread, the end of the assembler's block stops it.
        return in_background(partial(self.assembler.layers, steps, lowest_first=not self.engine.is_podman))

    def _make_stack(self, assembly: Future[Layers], tag: str) -> None:
        """Docker takes longer to unpack than the assembly takes. So it gets each layer when that is ready."""
        foundation = self.stages.built(self.recipe, Stage.FOUNDATION)
        steps = self.recipe.package_steps(Stage.STACK)
        if not steps:
            foundation.add_tag(tag)
            return
        self.progress.step("loading the stack (Python and torch)")
        layers = self._when_ready(steps, assembly)
        if self.engine.is_podman:
            self.stages.add_layers(self.recipe, stage_tag(self.recipe, Stage.FOUNDATION), dict(layers), tag)
        else:
            meanwhile = partial(self.while_unpacking, foundation)
            load_as_they_come(foundation, layers, tag, self.assembler.store, self.progress, meanwhile)

    def _when_ready(
        self, steps: Sequence[InstallPackages], assembly: Future[Layers]
    ) -> Iterator[tuple[str, StoredLayer]]:
        for step in steps:
            while (layer := self.assembler.finished(step)) is None:
                if wait([assembly], _SECONDS_BETWEEN_LOOKS).done:
                    layer = assembly.result()[step.name]
                    break
            yield step.name, layer

    def _make_image(self, system: str, packages: Layers, tag: str) -> None:
        """`system` is the tag of the stage below the packages."""
        recipe, stages = self.recipe, self.stages
        packages = packages | self._built_from_source()
        base = self._tree_of_the_base()
        below = self._tree_of(stages.image(system)) if recipe.copies else base
        layers = self.assembler.stack_up(recipe.stages[Stage.PACKAGES], packages, below, base)
        loaded = stage_tag(recipe, Stage.PACKAGES)
        self._load(system, layers, loaded)
        dockerfile = stages.dockerfile(recipe, activation_for(self.assembler))
        if self.engine.is_podman or self.engine.uses_containerd_store:
            stages.run(dockerfile, Stage.IMAGE, tag)
            return
        stages.run(dockerfile, Stage.IMAGE, f"{loaded}-built")
        config = dockerfile.config.on_top_of(stages.image(loaded).config)
        load_with_config(stages.image(f"{loaded}-built"), config, tag, self.progress)

    def _load(self, parent: str, layers: Layers, tag: str) -> None:
        if self.engine.is_podman:
            self.stages.add_layers(self.recipe, parent, layers, tag)
        else:
            load_on(self.stages.image(parent), layers, tag, self.assembler.store, self.progress)

    def _built_from_source(self) -> Layers:
        """Have the engine build the wheels, and assemble them like any other."""
        if not self.recipe.builds:
            return {}
        wheels = []
        if self.recipe.plain_builds:
            with self._built_in(self.stages.built(self.recipe, Stage.WHEELS, activation_for(self.assembler))) as folder:
                wheels = keep_wheels(folder, self.recipe.plain_builds, self.stages.store)
        return self.assembler.layers([step_for_built([*wheels, *self.extensions()])])

    def _compile(self, build: BuildWheel, inputs: str) -> Package:
        if not self.stages.existing(self.recipe, Stage.STACK):
            self._load_the_stack()
        dockerfile = self.stages.dockerfile(self.recipe, activation_for(self.assembler))
        with self._built_in(self.stages.compiled(dockerfile, build, inputs)) as folder:
            return keep_wheel(folder, build, self.stages.store)

    @contextmanager
    def _built_in(self, image: EngineImage) -> Iterator[Path]:
        """A copy of the image's /built."""
        with scratch_folder(self.assembler.store.cache_dir) as scratch:
            with container(self.engine, image.id, ["true"], {"network_mode": "none"}) as created:
                created.save("/built", scratch / "built.tar")
            yield unpack(scratch / "built.tar", scratch / "built", "the built wheels")

    def _tree_of_the_base(self) -> Tree:
        """NVIDIA's base need not be read: the folders that packages use are root's there too."""
        if starts_from_nvidia(self.recipe):
            return Tree()
        return self._tree_of(self.stages.built(self.recipe, Stage.FOUNDATION))

    def _tree_of(self, image: EngineImage) -> Tree:
        return tree_in_engine(image, self.assembler.store.records, self.progress)

    def _require_space(self) -> None:
        recipe, store = self.recipe, self.stages.store
        has_stack = self.stages.existing(recipe, Stage.STACK)
        steps = recipe.package_steps(Stage.PACKAGES) if has_stack else recipe.package_steps()
        files = [file for step in steps for file in step.packages]
        to_download = sum(file.size for file in files if not store.path(file.sha256).exists())
        root: Path | None = self.engine.data_root
        if root is None:
            return
        needed = _ENGINE_BYTES_PER_WHEEL_BYTE * sum(file.size for file in files)
        if root.stat().st_dev == store.cache_dir.stat().st_dev:
            needed += 2 * to_download  # as files, and as layers
        require_space(root, needed, "the build", FREE_ENGINE_SPACE)
