"""From a recipe to an image in the engine.

The assembler makes the layers, and Docker is given those that it lacks. The Dockerfile starts from them, and does the
rest: `apt`, builds from source, `run`, and the image's configuration.
"""

from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path

from envbuild.building.activation import activation_for
from envbuild.building.assembly.assembler import Assembler, Layers
from envbuild.building.assembly.below import starts_from_nvidia
from envbuild.building.assembly.built_wheels import step_for_wheels
from envbuild.building.assembly.copies import Tree
from envbuild.building.dockerfile.engine_tree import tree_in_engine
from envbuild.building.dockerfile.rendering import Rendering
from envbuild.building.dockerfile.secrets import require_secrets
from envbuild.building.dockerfile.stages import Stages, stage_tag
from envbuild.common.archives import unpack
from envbuild.engine.containers import container
from envbuild.engine.errors import FREE_ENGINE_SPACE
from envbuild.engine.images import EngineImage, remove_tag, stage_images
from envbuild.engine.loading import load_on, load_with_known_config
from envbuild.recipe.model import Stage
from envbuild.recipe.steps import InstallConda
from envbuild.store.downloads import require_space
from envbuild.store.workspace import scratch_folder

# The engine holds the layers as an archive, and then their contents, which are about twice as large as the wheels.
_ENGINE_BYTES_PER_WHEEL_BYTE = 3
_SECONDS_BETWEEN_LOOKS = 0.5


def context_layers(assembler: Assembler, below: Tree) -> Layers:
    """The layers that the whole Dockerfile adds. `below` is what the base or the parent holds."""
    recipe = assembler.recipe
    layers = assembler.layers([*recipe.stack, *recipe.packages])
    return layers | assembler.links(layers.values(), below.reset_by(layers.values()))


class DockerfileBuilder:
    def __init__(self, stages: Stages, assembler: Assembler) -> None:
        self.stages = stages
        self.assembler = assembler
        self.recipe = assembler.recipe
        self.engine = stages.engine
        self.progress = stages.progress
        self.macros = stages.backend.macros

    def build(self) -> EngineImage:
        recipe, stages = self.recipe, self.stages
        recipe.require_few_layers()
        require_secrets(recipe, stages.backend)
        self._require_space()
        assembly = self._start_assembly()
        stack = stages.once(recipe, Stage.STACK, lambda tag: self._make_stack(assembly, tag))
        layers = assembly.result()
        if self.engine.is_podman:  # it takes no archive that lacks a layer, so the Dockerfile adds them
            return stages.once(recipe, Stage.IMAGE, lambda tag: self._finish_in_podman(layers, tag))
        system = stack
        if recipe.apt_packages:
            system = stages.built(recipe, Stage.SYSTEM, {Stage.STACK: stage_tag(recipe, Stage.STACK)})
        return stages.once(recipe, Stage.IMAGE, lambda tag: self._finish_in_docker(system, layers, tag))

    def build_from_scratch(self, tag: str) -> EngineImage:
        """Build the whole Dockerfile under this tag, with no stage and no cache of an earlier build."""
        require_secrets(self.recipe, self.stages.backend)
        below = self._tree_of_the_base()
        layers = context_layers(self.assembler, below)
        self.stages.run(self.recipe, self._last_rendering({}, below), tag, layers, no_cache=True)
        return self.stages.image(tag)

    def _last_rendering(self, prebuilt: dict[Stage, str], below: Tree, *, has_files: bool = False) -> Rendering:
        return Rendering(
            Stage.IMAGE,
            self.macros,
            prebuilt=prebuilt,
            has_files=has_files,
            compiles_bytecode=bool(self.assembler.lacks_bytecode),
            activation=activation_for(self.assembler),
            below=below,
        )

    def _tree_of_the_base(self) -> Tree:
        """NVIDIA's base need not be read: the folders that packages use are root's there too."""
        if starts_from_nvidia(self.recipe):
            return Tree()
        return self._tree_of(self.stages.built(self.recipe, Stage.FOUNDATION))

    def _tree_of(self, image: EngineImage) -> Tree:
        return tree_in_engine(image, self.assembler.store.records, self.progress)

    def _start_assembly(self) -> Future[Layers]:
        """Assemble the layers in another thread, so that the engine can work meanwhile."""
        steps = [*self.recipe.stack, *self.recipe.packages]
        pool = ThreadPoolExecutor(1)
        assembly = pool.submit(self.assembler.layers, steps, lowest_first=not self.engine.is_podman)
        pool.shutdown(wait=False)  # after an error in this thread, the end of the assembler's block stops it
        return assembly

    def _make_stack(self, assembly: Future[Layers], tag: str) -> None:
        foundation = self.stages.built(self.recipe, Stage.FOUNDATION)
        if not self.recipe.stack:
            foundation.add_tag(tag)
        elif self.engine.is_podman:
            prebuilt = {Stage.FOUNDATION: stage_tag(self.recipe, Stage.FOUNDATION)}
            rendering = Rendering(Stage.STACK, self.macros, prebuilt=prebuilt)
            self.stages.run(self.recipe, rendering, tag, self._stack_of(assembly))
        else:
            self.progress.step("loading the stack (Python and torch)")
            self._load_stack(foundation, assembly, tag)

    def _stack_of(self, assembly: Future[Layers]) -> Layers:
        return {step.name: assembly.result()[step.name] for step in self.recipe.stack}

    def _load_stack(self, foundation: EngineImage, assembly: Future[Layers], tag: str) -> None:
        """The engine unpacks on one core, and takes longer than the assembly. So it gets each layer when that is ready.

        Each load needs a tag. After a failure those stay, and the next build goes on from them.
        """
        store, part_prefix = self.assembler.store, f"{tag}-part"
        loaded = 0
        while wait([assembly], _SECONDS_BETWEEN_LOOKS).not_done:
            ready = self.assembler.finished(self.recipe.stack)
            if len(ready) > loaded:
                loaded = len(ready)
                load_on(foundation, ready, f"{part_prefix}{loaded}", store, self.progress)
        load_on(foundation, self._stack_of(assembly), tag, store, self.progress)
        for image in stage_images(self.engine):
            for name in image.tags:
                if name.startswith(part_prefix):
                    remove_tag(self.engine, name)

    def _prebuilt(self, *stages: Stage) -> dict[Stage, str]:
        """The tags of those of these stages that are there."""
        return {stage: stage_tag(self.recipe, stage) for stage in stages if self.stages.existing(self.recipe, stage)}

    def _finish_in_podman(self, layers: Layers, tag: str) -> None:
        below = self._tree_of_the_base()
        added = {step.name: layers[step.name] for step in self.recipe.packages}
        added |= self.assembler.links(layers.values(), below.reset_by(layers.values()))
        self.stages.run(self.recipe, self._last_rendering(self._prebuilt(Stage.STACK, Stage.DEVEL), below), tag, added)

    def _finish_in_docker(self, system: EngineImage, layers: Layers, tag: str) -> None:
        recipe, assembler = self.recipe, self.assembler
        top = {step.name: layers[step.name] for step in recipe.packages} | self._built_from_source()
        tree = self._tree_of_the_base()
        restored = tree.reset_by((layers | top).values())
        top |= assembler.links(layers.values(), restored)
        if recipe.copies:
            tree = self._tree_of(system)
            tree.folders |= restored
            tree.add(top.values())
        has_files = not recipe.scripts
        if has_files:
            top |= assembler.copies(tree) | assembler.own_files(tree)
        packages = stage_tag(recipe, Stage.PACKAGES)
        load_on(system, top, packages, assembler.store, self.progress)
        rendering = self._last_rendering({Stage.PACKAGES: packages}, tree, has_files=has_files)
        if self.engine.uses_containerd_store:
            self.stages.run(recipe, rendering, tag)
        else:
            self.stages.run(recipe, rendering, packages + "-built")
            load_with_known_config(self.stages.image(packages + "-built"), tag, self.progress)

    def _built_from_source(self) -> Layers:
        """Have the engine build the wheels, and assemble them like any other."""
        if not self.recipe.builds:
            return {}
        prebuilt = self._prebuilt(Stage.STACK, Stage.DEVEL)
        if self.recipe.apt_packages:
            prebuilt |= self._prebuilt(Stage.SYSTEM)
        image = self.stages.built(self.recipe, Stage.WHEELS, prebuilt, activation_for(self.assembler))
        with scratch_folder(self.assembler.store.cache_dir) as scratch:
            with container(self.engine, image.id, ["true"], {"network_mode": "none"}) as created:
                created.save("/built", scratch / "built.tar")
            folder = unpack(scratch / "built.tar", scratch / "built", "the built wheels")
            return self.assembler.layers([step_for_wheels(folder, self.recipe, self.stages.store)])

    def _require_space(self) -> None:
        recipe, store = self.recipe, self.stages.store
        steps = [*recipe.packages] if self.stages.existing(recipe, Stage.STACK) else [*recipe.stack, *recipe.packages]
        files = [file for step in steps for file in (step.packages if isinstance(step, InstallConda) else step.wheels)]
        to_download = sum(file.size for file in files if not store.path(file.sha256).exists())
        root: Path | None = self.engine.data_root
        if root is None:
            return
        needed = _ENGINE_BYTES_PER_WHEEL_BYTE * sum(file.size for file in files)
        if root.stat().st_dev == store.cache_dir.stat().st_dev:
            needed += 2 * to_download  # as files, and as layers
        require_space(root, needed, "the build", FREE_ENGINE_SPACE)
