"""What keeps a recipe from being built with no network."""

import re

from envbuild.profile.model import Profile
from envbuild.recipe.model import Recipe

_DOWNLOADS = re.compile(
    r"\b(curl|wget|git (clone|fetch)|(apt|apt-get|conda|mamba|npm) .*\b(install|update))\b"
    r"|\bpip3? (install|download)\b(?!.*--no-index)"
)
OFFLINE_REMEDY = (
    "put system packages in an image of your own and name it as `base`, and bring files in with `copy`; "
    "or build online, and carry the image (`docker save`, `envbuild export sif`)"
)


def may_have_a_compiler(profile: Profile) -> bool:
    """Whether apt may have no need to fetch one. NVIDIA's devel bases have gcc, and a custom base may well have it."""
    return bool(profile.base) or profile.flavor.endswith("devel")


def offline_problems(recipe: Recipe, profile: Profile, *, has_system: bool = False) -> list[str]:
    """What needs a network even with a bundle, each with its place in the profile.

    With `has_system`, the engine holds the stage in which `apt` has done its work.
    """
    problems = []
    if profile.apt and not has_system:
        problems.append(f"{profile.place('apt')}: `apt` downloads {', '.join(profile.apt)}")
    for run in recipe.scripts:
        if _DOWNLOADS.search(run.script):
            problems.append(f"{profile.place('run')}: `run` downloads: {run.script[:80]}")
    if recipe.build_apt_packages and not may_have_a_compiler(profile):
        problems.append(
            "a package is compiled from source, with a compiler from apt; `compiler: true` puts one in the bundle"
        )
    return problems
