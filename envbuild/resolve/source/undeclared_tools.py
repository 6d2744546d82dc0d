"""What an old setup.py needs and does not declare. pip once ran it among the user's own packages, which hid that."""

from collections.abc import Collection

from envbuild.project.code.files import CodeFiles
from envbuild.project.code.reach import Surroundings, reach_of
from envbuild.project.code.source_file import Need
from envbuild.project.project import Project
from envbuild.resolve.wheels.uv import tool_for


def undeclared_tools(project: Project, files: Collection[str]) -> list[str]:
    """The requirements. `files` are the project's, by their paths below its folder."""
    if not project.setup_script or not project.build_system.is_setuptools:
        return []
    code = CodeFiles(project.folder)
    reach = reach_of(project.setup_script.path, Surroundings(code, is_well_known=lambda module: False))
    modules = [use.module for use in reach.needed if not use.instead_of]
    # Many import these two only in the command that compiles, so that `egg_info` works without them.
    late = [one.module for one in code.source(project.setup_script.path).imports if one.need is Need.PERHAPS]
    modules += [module for module in late if module.partition(".")[0] in ("numpy", "Cython")]
    if project.setup_script.mentions("Extension") and any(_is_untranslated(name, files) for name in files):
        modules.append("Cython")  # setuptools turns to it by itself, if it is there
    return list(dict.fromkeys(filter(None, map(tool_for, modules))))


def _is_untranslated(name: str, files: Collection[str]) -> bool:
    stem = name.removesuffix(".pyx")
    return stem != name and f"{stem}.c" not in files and f"{stem}.cpp" not in files
