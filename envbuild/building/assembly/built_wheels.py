"""The wheels that were built from source, as a step for the assembler."""

from dataclasses import replace
from pathlib import Path

from envbuild.lock.model import SourceKind
from envbuild.recipe.model import Recipe
from envbuild.recipe.steps import InstallWheels
from envbuild.store.downloads import Store


def step_for_wheels(folder: Path, recipe: Recipe, store: Store) -> InstallWheels:
    """Put the wheels in the store. The folder has one for each build, below that package's name."""
    wheels = []
    for build in recipe.builds:
        (path,) = (folder / build.package.name).glob("*.whl")
        built = replace(build.package, filename=path.name, size=path.stat().st_size, source=SourceKind.PATH)
        wheels.append(replace(built, sha256=store.add(path)))
    return InstallWheels("built", tuple(wheels))
