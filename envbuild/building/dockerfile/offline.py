"""What keeps a recipe from being built with no network."""

import re
from collections.abc import Collection, Iterator

from envbuild.profile.model import Profile
from envbuild.recipe.model import Recipe, Stage
from envbuild.recipe.steps import InstallApt, Run, Step, UpgradeSystem

_DOWNLOADS = re.compile(
    r"\b(curl|wget|git (clone|fetch)|(apt|apt-get|conda|mamba|npm) .*\b(install|update))\b"
    r"|\bpip3? (install|download)\b(?!.*--no-index)"
)
_NO_COMPILER = {
    Stage.FOUNDATION: "the compiler comes from apt; `envbuild export bundle` carries a base that has it",
    Stage.WHEELS: (
        "a package is compiled from source, with a compiler from apt; `compiler: true` puts one in the bundle"
    ),
}
OFFLINE_REMEDY = (
    "put system packages in an image of your own and name it as `base`, and bring files in with `copy`; "
    "or build online, and carry the image (`docker save`, `envbuild export sif`)"
)


def may_have_a_compiler(profile: Profile) -> bool:
    """Whether apt may have no need to fetch one. NVIDIA's devel bases have gcc, and a custom base may well have it."""
    return bool(profile.base) or profile.flavor.endswith("devel")


def offline_problems(
    recipe: Recipe, profile: Profile, *, ready: Collection[Stage] = (Stage.FOUNDATION,), has_system: bool = False
) -> list[str]:
    """The steps that need a network, each with its place in the profile.

    `ready` has the stages that need not be built. A bundle carries the foundation.
    """
    done = {*ready, Stage.DEVEL}  # a devel base has the compiler that its steps ask for
    if Stage.STACK in done:
        done.add(Stage.FOUNDATION)
    if has_system:
        done.add(Stage.SYSTEM)
    steps = [(stage, step) for stage, steps in recipe.stages.items() if stage not in done for step in steps]
    return [problem for stage, step in steps for problem in _problems_of(step, stage, profile)]


def _problems_of(step: Step, stage: Stage, profile: Profile) -> Iterator[str]:
    if isinstance(step, UpgradeSystem):
        yield "`apt_upgrade` downloads updates; `envbuild export bundle` carries a base that has them"
    elif isinstance(step, InstallApt) and stage is Stage.SYSTEM:
        yield f"{profile.place('apt')}: `apt` downloads {', '.join(profile.apt)}"
    elif isinstance(step, InstallApt) and not may_have_a_compiler(profile):
        yield _NO_COMPILER[stage]
    elif isinstance(step, Run):
        for script in filter(_DOWNLOADS.search, step.scripts):
            yield f"{profile.place('run')}: `run` downloads: {script[:80]}"
