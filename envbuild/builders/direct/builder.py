"""Puts the assembled layers on the base's, and writes the configuration that the Dockerfile would give.

Nothing of the host or of the day goes in, so one lock gives one digest.
"""

import re
from typing import Any

from envbuild.builders.assembly.assembler import Assembler, Layers
from envbuild.builders.assembly.copies import Tree, first_new_folder
from envbuild.builders.direct.source_builds import built_on_the_host
from envbuild.common import layout
from envbuild.lock.model import Lock
from envbuild.oci.assembled import AssembledImage
from envbuild.oci.layer_writer import LayerWriter
from envbuild.oci.reference import Reference
from envbuild.recipe.labels import INPUT_HASH
from envbuild.recipe.model import Recipe

_DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"  # Docker's, for a base that sets none
# The folders that an nvidia/cuda image may have, but for /opt, which is empty there.
_SYSTEM_FOLDERS = re.compile(
    r"/(s?bin|boot|dev|etc|home|lib\w*|media|mnt|proc|root|run|srv|sys|tmp|usr|var|opt(/nvidia)?)?"
)
_UBUNTU_TAG = re.compile(r".*-ubuntu(\d\d)\.(\d\d)")


def build_directly(assembler: Assembler, lock: Lock, base: AssembledImage) -> AssembledImage:
    recipe = assembler.recipe
    recipe.require_few_layers()
    wheels = assembler.layers([*recipe.stack, *recipe.packages])
    layers = _foundation(assembler) | wheels | built_on_the_host(assembler, lock.interpreter)
    layers |= assembler.links(wheels.values())
    layers |= assembler.copies(_tree_below(recipe, lock, base)) | assembler.own_files()
    description = base.description.with_layers(layers)
    return AssembledImage(
        description.with_runtime(_runtime(recipe, description.runtime)), [*base.layers, *layers.values()]
    )


def _foundation(assembler: Assembler) -> Layers:
    step, script = assembler.recipe.foundation, assembler.recipe.apt.script
    if step.is_parent:
        return {}
    # The base is not read, so only the names that NVIDIA gives its apt sources can be deleted.
    sources: tuple[str, ...] = ()
    base = Reference.parse(step.base.name)
    if base.is_nvidias and (ubuntu := _UBUNTU_TAG.match(base.tag)) and not step.keeps_nvidia_apt:
        processor = assembler.recipe.platform.nvidias_name
        sources = ("cuda.list", "nvidia-ml.list", f"cuda-ubuntu{ubuntu[1]}{ubuntu[2]}-{processor}.list")

    def write(writer: LayerWriter) -> None:
        writer.add_bytes(layout.APT_INSTALLER, script.content, script.mode)
        for name in sources:
            writer.add_whiteout(f"/etc/apt/sources.list.d/{name}")

    return assembler.other_layer("foundation", (script, sources), write)


def _tree_below(recipe: Recipe, lock: Lock, base: AssembledImage) -> Tree:
    """The base's layers are downloaded and read only if a copy may go into one of its folders."""
    folders = [first_new_folder(copy.destination) for copy in recipe.copies]
    may_exist = not Reference.parse(lock.base.name).is_nvidias or any(map(_SYSTEM_FOLDERS.fullmatch, folders))
    return Tree(base.layers if folders and may_exist else ())


def _runtime(recipe: Recipe, of_base: dict[str, Any]) -> dict[str, Any]:
    config = recipe.config
    env = {name: value for name, _, value in (entry.partition("=") for entry in of_base.get("Env") or ())}
    env.setdefault("PATH", _DEFAULT_PATH)
    for name, folder in config.first.items():
        env[name] = f"{folder}:{env[name]}" if env.get(name) else folder
    for name, folder in config.last.items():
        env[name] += f":{folder}"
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
