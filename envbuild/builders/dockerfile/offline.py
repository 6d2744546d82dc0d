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


def offline_problems(recipe: Recipe, profile: Profile) -> list[str]:
    """What needs a network even with a bundle, each with its place in the profile."""
    problems = []
    if profile.apt:
        problems.append(f"{profile.place('apt')}: `apt` downloads {', '.join(profile.apt)}")
    for run in recipe.scripts:
        if _DOWNLOADS.search(run.script):
            problems.append(f"{profile.place('run')}: `run` downloads: {run.script[:80]}")
    if recipe.build_apt_packages and not profile.base:  # a custom base may well have a compiler already
        problems.append(
            "a package is compiled from source, with a compiler from apt; `compiler: true` puts one in the bundle"
        )
    return problems
