"""Lays a recipe out as a build context, and has the template print its Dockerfile."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

import jinja2

from envbuild.building.activation import Activation
from envbuild.building.assembly.copies import Tree
from envbuild.building.dockerfile.context import BuildContext, Entry, Tool
from envbuild.building.dockerfile.copying import CopyStep, copy_steps
from envbuild.building.dockerfile.quoting import exec_form, literal_path, quoted
from envbuild.common import layout
from envbuild.common.shipped import load_template
from envbuild.oci.layer_store import StoredLayer
from envbuild.recipe.entries import Text
from envbuild.recipe.labels import INPUT_HASH
from envbuild.recipe.model import OWN_LAYERS, Recipe, Stage
from envbuild.recipe.steps import BuildWheel


@dataclass(frozen=True)
class Rendering:
    """Which Dockerfile to print of a recipe.

    `macros` is a back end's template. `bases` names, for FROM, the base of the foundation and of the devel stage.
    `prebuilt` names the stages that exist as images already. With `has_files`, the packages' image also holds the
    copies and envbuild's own files. `compiles_bytecode` is for layers that were assembled without any.
    """

    stage: Stage
    macros: str
    bases: Mapping[Stage, str] = field(default_factory=dict)
    prebuilt: Mapping[Stage, str] = field(default_factory=dict)
    apt_mirror: str = ""
    apt_snapshot: str = ""  # the site's, which counts if the lock has none
    has_files: bool = False
    compiles_bytecode: bool = False
    activation: Activation | None = None  # None if the `conda` packages have not been read
    below: Tree | None = None  # what the base or the parent holds, if that has been read


@dataclass(frozen=True)
class _SourceStage:
    """A stage of the Dockerfile that builds one wheel into /built."""

    name: str
    package: str
    folder: str
    is_extension: bool
    env: Mapping[str, str]
    command: list[str]


def make_context(recipe: Recipe, rendering: Rendering, layers: Mapping[str, StoredLayer] | None = None) -> BuildContext:
    """`layers` are those that the Dockerfile adds, by name. Without them, only its text is of use."""
    recipe.require_few_layers()
    entries: dict[str, Entry] = {"apt-install": recipe.apt.script}
    entries |= {f"layers/{name}.tar.gz": layer for name, layer in (layers or {}).items()}
    is_whole_image = rendering.stage is Stage.IMAGE and Stage.PACKAGES not in rendering.prebuilt
    if rendering.stage is Stage.WHEELS or is_whole_image:
        entries |= source_entries(recipe)
    copies = []
    if rendering.stage is Stage.IMAGE and not rendering.has_files:
        copies = copy_steps(recipe, rendering.below)
        entries |= _file_entries(recipe) | {name: entry for step in copies for name, entry in step.entries.items()}
    return BuildContext(_dockerfile(recipe, rendering, copies), entries)


@cache
def _template() -> jinja2.Template:
    filters = {"quoted": quoted, "word": _word, "literal_path": literal_path, "exec_form": exec_form}
    return load_template("Dockerfile.j2", filters)


def _word(folders: str) -> str:
    """A search path, in quotes if it needs them."""
    return folders if re.fullmatch(r"[\w/:.+-]+", folders) else quoted(folders)


def _dockerfile(recipe: Recipe, rendering: Rendering, copies: Sequence[CopyStep]) -> str:
    activation = rendering.activation or Activation()
    builds = [_source_stage(replace(build, env={**activation.env, **build.env})) for build in recipe.builds]
    labels = dict(recipe.config.labels)
    if rendering.stage is Stage.IMAGE:
        labels[INPUT_HASH] = recipe.input_hash
    text = _template().render(
        recipe=replace(recipe, config=activation.applied_to(recipe.config)),
        lacks_activation=rendering.activation is None,
        target=rendering.stage,
        macros=rendering.macros,
        bases=rendering.bases,
        prebuilt=rendering.prebuilt,
        apt_mirror=rendering.apt_mirror,
        apt_snapshot=recipe.apt.snapshot or rendering.apt_snapshot,
        has_files=rendering.has_files,
        compiles_bytecode=rendering.compiles_bytecode,
        builds=builds,
        copies=copies,
        own_layers=OWN_LAYERS,
        site_packages=layout.site_packages(recipe.python.version),
        labels=labels,
    )
    return re.sub(r"\n{3,}", "\n\n", text)


def _source_stage(build: BuildWheel) -> _SourceStage:
    command = [f"{layout.ENV_BIN}/python", "-B", "/mnt/installer/install.py", "build", "/mnt/source", "/built"]
    if build.is_extension:
        command.append("--extension")
    if build.subdirectory:
        command.append(f"--subdirectory={build.subdirectory}")
    name = build.package.name
    return _SourceStage(f"build-{name}", name, f"sources/{name}", build.is_extension, build.env, command)


def source_entries(recipe: Recipe) -> dict[str, Entry]:
    """What the builds from source read: `installer`, and a folder below `sources` for each package."""
    if recipe.installer is None:
        return {}
    entries: dict[str, Entry] = {f"installer/{name}": script for name, script in recipe.installer.scripts.items()}
    entries["installer/uv"] = Tool(recipe.installer.uv)
    for build in recipe.builds:
        folder = _source_stage(build).folder
        entries |= {f"{folder}/{tool.filename}": tool for tool in build.tools}
        entries[f"{folder}/{build.package.filename}"] = build.folder or build.package
    return entries


def _file_entries(recipe: Recipe) -> dict[str, Entry]:
    entries: dict[str, Entry] = {f"envbuild/{name}": file for name, file in recipe.own_files.items()}
    entries["validate"] = recipe.validator
    entries |= {f"site-packages/{name}": file for name, file in recipe.site_files.items()}
    if recipe.secrets:
        entries["with-secrets"] = recipe.secrets.wrapper
    if len(recipe.scripts) > OWN_LAYERS:
        lines = [f"/bin/bash -ec {shlex.quote(run.script)}\n" for run in recipe.scripts[OWN_LAYERS:]]
        entries["more-steps/script"] = Text("".join(lines).encode())
    return entries
