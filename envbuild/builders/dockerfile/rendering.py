"""Lays a recipe out as a build context, and has the template print its Dockerfile."""

import posixpath
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache

import jinja2

from envbuild.builders.dockerfile.context import BuildContext, Entry, Folder, Tool
from envbuild.builders.dockerfile.quoting import exec_form, literal_path, quoted
from envbuild.common import layout, limits
from envbuild.common.errors import InputError
from envbuild.common.shipped import load_template
from envbuild.recipe.entries import LocalFolder, Text
from envbuild.recipe.labels import INPUT_HASH
from envbuild.recipe.model import Recipe, Stage
from envbuild.recipe.steps import BuildWheel, Copy, InstallWheels

# Each `copy` entry and each `run` step is a layer, up to this many of each. The rest share one.
_OWN_LAYERS = 20
_OTHER_LAYERS = 13  # the compiler, Python, apt, the loader's cache, those shared ones, and envbuild's own files


@dataclass(frozen=True)
class Rendering:
    """Which Dockerfile to print of a recipe.

    `macros` is a back end's template. `bases` names, for FROM, the base of the foundation and of the devel stage.
    `prebuilt` names the stages that exist as images already.
    """

    stage: Stage
    macros: str
    bases: Mapping[Stage, str] = field(default_factory=dict)
    prebuilt: Mapping[Stage, str] = field(default_factory=dict)
    apt_mirror: str = ""


@dataclass(frozen=True)
class _WheelFolder:
    """Wheels for one layer. The folder is in the context, or, with a `stage`, in that stage of the Dockerfile."""

    folder: str
    stage: str = ""


@dataclass(frozen=True)
class _SourceStage:
    """A stage of the Dockerfile that builds one wheel into /built."""

    name: str
    folder: str
    is_extension: bool
    env: Mapping[str, str]
    command: list[str]


def make_context(recipe: Recipe, rendering: Rendering) -> BuildContext:
    _refuse_too_many_layers(recipe)
    entries: dict[str, Entry] = {"apt-install": recipe.apt.script}
    if rendering.stage in (Stage.STACK, Stage.IMAGE):
        entries |= {f"installer/{name}": script for name, script in recipe.installer.scripts.items()}
        entries |= {f"installer/{tool.name}": Tool(tool) for tool in recipe.installer.tools}
        if Stage.STACK not in rendering.prebuilt:
            entries |= {f"python/{package.filename}": package for package in recipe.interpreter}
            entries |= _wheel_entries("stack", recipe.stack)
    if rendering.stage is Stage.IMAGE:
        entries |= _image_entries(recipe)
    return BuildContext(_dockerfile(recipe, rendering), entries)


def _refuse_too_many_layers(recipe: Recipe) -> None:
    wheels = len(recipe.stack) + len(recipe.essentials) + len(recipe.packages) + len(recipe.builds)
    steps = len(recipe.copies[:_OWN_LAYERS]) + len(recipe.scripts[:_OWN_LAYERS])
    count = wheels + steps + _OTHER_LAYERS
    if count > limits.LAYERS:
        raise InputError(
            f"the image would have {count} layers besides its base's, and the limit is {limits.LAYERS}",
            "each package that is built from source is a layer: build wheels of some, and list those under `packages`",
        )


@cache
def _template() -> jinja2.Template:
    return load_template("Dockerfile.j2", {"quoted": quoted, "literal_path": literal_path, "exec_form": exec_form})


def _dockerfile(recipe: Recipe, rendering: Rendering) -> str:
    builds = [_source_stage(build) for build in recipe.builds]
    labels = dict(recipe.config.labels)
    if rendering.stage is Stage.IMAGE:
        labels[INPUT_HASH] = recipe.input_hash
    text = _template().render(
        recipe=recipe,
        target=rendering.stage,
        macros=rendering.macros,
        bases=rendering.bases,
        prebuilt=rendering.prebuilt,
        apt_mirror=rendering.apt_mirror,
        stack=_wheel_folders("stack", recipe.stack),
        essentials=_wheel_folders("essentials", recipe.essentials),
        packages=[*_wheel_folders("packages", recipe.packages), *(_WheelFolder("/built", b.name) for b in builds)],
        builds=builds,
        own_layers=_OWN_LAYERS,
        labels=labels,
    )
    return re.sub(r"\n{3,}", "\n\n", text)


def _wheel_folders(group: str, layers: Sequence[InstallWheels]) -> list[_WheelFolder]:
    return [_WheelFolder(f"{group}/{layer.name}") for layer in layers]


def _wheel_entries(group: str, layers: Sequence[InstallWheels]) -> dict[str, Entry]:
    return {f"{group}/{layer.name}/{wheel.filename}": wheel for layer in layers for wheel in layer.wheels}


def _source_stage(build: BuildWheel) -> _SourceStage:
    command = [f"{layout.ENV_BIN}/python", "-B", "/mnt/installer/install.py", "build", "/mnt/source"]
    if build.is_extension:
        command.append("--extension")
    if build.subdirectory:
        command.append(f"--subdirectory={build.subdirectory}")
    name = build.package.name
    return _SourceStage(f"build-{name}", f"sources/{name}", build.is_extension, build.env, command)


def _image_entries(recipe: Recipe) -> dict[str, Entry]:
    entries = _wheel_entries("essentials", recipe.essentials) | _wheel_entries("packages", recipe.packages)
    entries |= {f"envbuild/{name}": file for name, file in recipe.own_files.items()}
    entries["validate"] = recipe.validator
    for build in recipe.builds:
        folder = _source_stage(build).folder
        entries |= {f"{folder}/{tool.filename}": tool for tool in build.tools}
        entries[f"{folder}/{build.package.filename}"] = build.folder or build.package
    for index, copy in enumerate(recipe.copies):
        entries |= _copy_entries(copy, f"files/{index}" if index < _OWN_LAYERS else f"more-files/{index}")
    if len(recipe.copies) > _OWN_LAYERS:
        entries["more-files/script"] = _copy_script(recipe.copies)
    if len(recipe.scripts) > _OWN_LAYERS:
        lines = [f"/bin/bash -ec {shlex.quote(run.script)}\n" for run in recipe.scripts[_OWN_LAYERS:]]
        entries["more-steps/script"] = Text("".join(lines).encode())
    return entries


def _copy_entries(copy: Copy, place: str) -> dict[str, Entry]:
    if isinstance(copy.source, LocalFolder):
        return {place: Folder(), **{f"{place}/{name}": local for name, local in copy.source.files.items()}}
    return {place: copy.source}


def _copy_script(copies: Sequence[Copy]) -> Text:
    """A script that does what COPY would, for the entries that have no layer of their own."""
    lines = ["umask 022"]
    for index in range(_OWN_LAYERS, len(copies)):
        source, destination = f"/mnt/more-files/{index}", copies[index].destination
        if isinstance(copies[index].source, LocalFolder):
            folder, source = destination, f"{source}/."
        else:
            folder = posixpath.dirname(destination)
        lines.append(f"mkdir -p {shlex.quote(folder)}")
        lines.append(f"cp -RP --remove-destination {source} {shlex.quote(destination)}")
    return Text("".join(line + "\n" for line in lines).encode())
