"""Puts the assembled layers on the base's, and writes the configuration that the Dockerfile would give.

Nothing of the host or of the day goes in, so one lock gives one digest.
"""

import re
from typing import Any

from envbuild.building.activation import activation_for
from envbuild.building.assembly.assembler import Assembler, Layers
from envbuild.building.assembly.below import is_envbuilds, paths_of_copies, starts_from_nvidia, tree_in_registry
from envbuild.building.assembly.copies import Tree
from envbuild.building.direct.source_builds import built_on_the_host
from envbuild.common import layout
from envbuild.common.versions import major_minor
from envbuild.lock.model import Lock
from envbuild.oci.assembled import AssembledImage
from envbuild.oci.layer_writer import LayerWriter
from envbuild.oci.reference import Reference
from envbuild.recipe.labels import INPUT_HASH
from envbuild.recipe.model import Recipe
from envbuild.recipe.steps import ImageConfig, InstallConda, joined_folders

_DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"  # Docker's, for a base that sets none
_APT_SOURCES = "/etc/apt/sources.list.d"
_UBUNTU_TAG = re.compile(r".*-ubuntu(\d\d)\.(\d\d)")


def build_directly(assembler: Assembler, lock: Lock, base: AssembledImage) -> AssembledImage:
    recipe = assembler.recipe
    recipe.require_few_layers()
    wheels = assembler.layers([*recipe.stack, *recipe.packages])
    tree = tree_in_registry(base, recipe, lock, assembler.store.records)
    layers = _foundation(assembler, base, tree) | wheels
    layers |= built_on_the_host(assembler, (*lock.interpreter, *lock.all_conda))
    layers |= assembler.links(wheels.values(), tree.reset_by(layers.values()))
    if any(map(is_envbuilds, paths_of_copies(tree, recipe))):  # only the layers themselves tell where their links lead
        tree.links |= Tree([wheels[step.name] for step in recipe.stack if isinstance(step, InstallConda)]).links
    tree.add(layers.values())
    layers |= assembler.copies(tree) | assembler.own_files(tree)
    description = base.description.with_layers(layers)
    runtime = _runtime(recipe, activation_for(assembler).applied_to(recipe.config), description.runtime)
    return AssembledImage(description.with_runtime(runtime), [*base.layers, *layers.values()])


def _foundation(assembler: Assembler, base: AssembledImage, tree: Tree) -> Layers:
    step, script = assembler.recipe.foundation, assembler.recipe.apt.script
    unwanted = (*_deleted_from(base, assembler.recipe), *_nvidias_apt_sources(assembler, base, tree))
    if step.is_parent and not unwanted:
        return {}
    installer, *deleted = (tree.place_of(path) for path in (layout.APT_INSTALLER, *unwanted))

    def write(writer: LayerWriter) -> None:
        writer.add_bytes(installer, script.content, script.mode)
        for path in deleted:
            writer.add_whiteout(path)

    return assembler.other_layer("foundation", (script, installer, *deleted), write)


def _deleted_from(base: AssembledImage, recipe: Recipe) -> tuple[str, ...]:
    """The base is not read, so only what has the names that NVIDIA gives it can be deleted."""
    step, paths = recipe.foundation, []
    reference = Reference.parse(step.base.name)
    if reference.is_nvidias and (ubuntu := _UBUNTU_TAG.match(reference.tag)) and not step.keeps_nvidia_apt:
        for_system = f"cuda-ubuntu{ubuntu[1]}{ubuntu[2]}-{recipe.platform.nvidias_name}.list"
        paths += [f"{_APT_SOURCES}/{name}" for name in ("cuda.list", "nvidia-ml.list", for_system)]
    cuda = major_minor(_variables(base.description.runtime).get("CUDA_VERSION", ""))
    if step.removes_compat and re.fullmatch(r"\d+\.\d+", cuda):  # /usr/local/cuda is a link to that release's folder
        paths.append(f"/usr/local/cuda-{cuda}/compat")
    return tuple(paths)


def _nvidias_apt_sources(assembler: Assembler, base: AssembledImage, tree: Tree) -> list[str]:
    """Those of a user's own base, which has been read. As in the Dockerfile, their content tells."""
    step, records = assembler.recipe.foundation, assembler.store.records
    if step.is_parent or step.keeps_nvidia_apt or starts_from_nvidia(assembler.recipe):
        return []
    key = f"NVIDIA's apt sources in {base.id}"
    found: list[str] | None = records.read(key)
    if found is None:
        sources = sorted(path for path in tree.files if path.startswith(f"{_APT_SOURCES}/"))
        found = [path for path in sources if b"download.nvidia.c" in (base.read_file(path) or b"")]
        records.write(key, found)
    return found


def _variables(runtime: dict[str, Any]) -> dict[str, str]:
    return {name: value for name, _, value in (entry.partition("=") for entry in runtime.get("Env") or ())}


def _runtime(recipe: Recipe, config: ImageConfig, of_base: dict[str, Any]) -> dict[str, Any]:
    env = _variables(of_base)
    env.setdefault("PATH", _DEFAULT_PATH)
    for name, folder in config.first.items():
        env[name] = joined_folders(folder, env.get(name, ""))
    for name, folder in config.last.items():
        env[name] = joined_folders(env.get(name, ""), folder)
    env |= {**config.env, "NVIDIA_VISIBLE_DEVICES": config.visible_devices}
    kept = ("Volumes", "WorkingDir", "StopSignal", "Healthcheck", "Shell")
    ports = {**(of_base.get("ExposedPorts") or {}), **{port: {} for port in config.ports}}
    own = {"ExposedPorts": ports, "WorkingDir": config.workdir, "Entrypoint": list(config.entrypoint)}
    return {
        **{name: of_base[name] for name in kept if of_base.get(name)},
        **{name: value for name, value in own.items() if value},
        "User": config.user or "root",
        "Env": [f"{name}={value}" for name, value in env.items()],
        "Labels": {**(of_base.get("Labels") or {}), **config.labels, INPUT_HASH: recipe.input_hash},
        "Cmd": list(config.command),
    }
