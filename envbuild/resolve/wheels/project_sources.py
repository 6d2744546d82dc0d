"""Where a project's pyproject.toml says that its requirements come from: [tool.uv.sources], and Poetry's `source`."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from envbuild.catalog import TORCH_FAMILY
from envbuild.common.errors import InputError
from envbuild.common.files import absolute, display_path
from envbuild.common.tomltext import Table
from envbuild.common.urls import is_pypi, is_torch_index
from envbuild.common.yamltext import Node
from envbuild.project.choice import ProjectChoice
from envbuild.project.declared import applies
from envbuild.project.pyproject import PYPROJECT, members_of, project_name, read_pyproject, workspace_of
from envbuild.project.requirements.model import Requirement
from envbuild.project.requirements.parsing import parse_location
from envbuild.resolve.wheels.selection import WheelPlatform


@dataclass(frozen=True)
class Redirect:
    """A requirement with the location that the project gives it, or with the one index that it comes from."""

    requirement: Requirement
    index: str = field(default="", repr=False)


def redirects(
    root: Path, platform: WheelPlatform, top: Path | None = None, chosen: ProjectChoice | None = None
) -> dict[str, Redirect]:
    """The sources that the project in `root` names for its dependencies, by their names.

    `top` is the folder of a checkout, above which no workspace is looked for. If the project is the profile's own,
    `chosen` says which of its extras and groups count.
    """
    try:
        found = [*_uv_redirects(root, platform, top, chosen), *_poetry_redirects(root, platform)]
    except (KeyError, ValueError) as error:
        message = f"the sources in {display_path(root / PYPROJECT)} cannot be read ({type(error).__name__}: {error})"
        raise InputError(message, "write them as uv's or Poetry's manual does") from error
    return {redirect.requirement.name: redirect for redirect in found if _is_followed(redirect)}


def _is_followed(redirect: Redirect) -> bool:
    """The profile's keys choose the torch family, nothing else comes from the torch index, and PyPI is the default."""
    if redirect.requirement.name in TORCH_FAMILY:
        return False
    return not redirect.index or not (is_torch_index(redirect.index) or is_pypi(redirect.index))


def _uv_redirects(
    root: Path, platform: WheelPlatform, top: Path | None, chosen: ProjectChoice | None
) -> Iterator[Redirect]:
    """The entries of [tool.uv.sources]. A member of a workspace inherits the sources and the indexes of its root."""
    workspace = workspace_of(root, top)
    folders = [root] if workspace is None or workspace == root else [workspace, root]
    tables = {folder: read_pyproject(folder).table("tool", "uv") for folder in folders}
    indexes = {}
    for folder, uv in tables.items():
        for index in uv.tables("index"):
            if "name" in index:
                indexes[index.text("name")] = _location(index.text("url"), folder)
    for folder, uv in tables.items():
        sources = uv.table("sources")
        for name in sources.values:
            requirement = Requirement(canonicalize_name(name), place=display_path(folder / PYPROJECT))
            listed = [source for source in sources.tables(name) if platform.satisfies(source.text("marker"))]
            if chosen:
                listed = [source for source in listed if applies(source, chosen.extras, chosen.groups)]
            if not listed or requirement.name in TORCH_FAMILY:
                continue
            if "index" in listed[0]:
                yield Redirect(requirement, indexes[listed[0].text("index")])
            elif listed[0].values.get("workspace"):
                yield Redirect(replace(requirement, location=str(_member(requirement, workspace))))
            else:
                yield Redirect(replace(requirement, location=_uv_location(listed[0], folder)))


def _uv_location(source: Table, folder: Path) -> str:
    """A source's `path`, `url` or `git`, as pip would write it."""
    if "path" in source:
        return str(absolute(source.text("path"), folder))
    if "url" not in source and "git" not in source:
        raise ValueError(f"{source.name.lstrip('.')} has no path, url, git or index")
    url = source.text("url") or "git+" + source.text("git").removeprefix("git+")
    if reference := source.text("rev") or source.text("tag") or source.text("branch"):
        url += f"@{reference}"
    if subdirectory := source.text("subdirectory"):
        url += f"#subdirectory={subdirectory}"
    return _location(url, folder)


def _location(text: str, folder: Path) -> str:
    return parse_location(Node(text, folder / PYPROJECT, 0))


def _member(requirement: Requirement, workspace: Path | None) -> Path:
    """The folder of the workspace's member with the requirement's name."""
    members = members_of(workspace) if workspace else []
    for folder in members:
        if project_name(read_pyproject(folder)) == requirement.name:
            return folder
    raise InputError(
        f"{requirement.name} is said to be in the workspace, which has no such member",
        "add its folder to the workspace's `members`",
        requirement.place,
    )


def _applies_to(name: str, constraint: Any, root: Path, platform: WheelPlatform) -> bool:
    """For one of a dependency's several constraints, each of which is for some Pythons or systems."""
    from poetry.core.factory import Factory  # slow to import

    return platform.satisfies(str(Factory.create_dependency(name, constraint, root_dir=root).marker.without_extras()))


def _poetry_redirects(root: Path, platform: WheelPlatform) -> Iterator[Redirect]:
    poetry = read_pyproject(root).table("tool", "poetry")
    indexes = {source.text("name"): source.text("url") for source in poetry.tables("source")}
    groups = [poetry.table("group", name) for name in poetry.table("group").values]
    for group in (*groups, poetry):
        for name, wanted in group.table("dependencies").values.items():
            if isinstance(wanted, list):
                wanted = next((one for one in wanted if _applies_to(name, one, root, platform)), None)
            if isinstance(wanted, dict) and (url := indexes.get(str(wanted.get("source")))):
                requirement = Requirement(canonicalize_name(name), place=display_path(root / PYPROJECT))
                yield Redirect(requirement, _location(url, root))
