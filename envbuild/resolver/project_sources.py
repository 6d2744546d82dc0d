"""Where a project's pyproject.toml says that its requirements come from: [tool.uv.sources], and Poetry's `source`."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from envbuild.catalog import TORCH_FAMILY
from envbuild.common.errors import InputError
from envbuild.common.files import absolute, display_path, read_text
from envbuild.common.urls import is_pypi, is_torch_index
from envbuild.common.yamltext import Node
from envbuild.profile.model import Requirement
from envbuild.profile.requirements import parse_location
from envbuild.resolver.selection import WheelPlatform

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

Table = dict[str, Any]


@dataclass(frozen=True)
class Redirect:
    """A requirement with the location that the project gives it, or with the one index that it comes from."""

    requirement: Requirement
    index: str = field(default="", repr=False)


def read_pyproject(folder: Path, place: str = "") -> Table:
    """The folder's pyproject.toml, which is empty if there is none."""
    path = folder / "pyproject.toml"
    if not path.is_file():
        return {}
    try:
        return dict(tomllib.loads(read_text(path, place)))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{display_path(path)} is not valid: {error}", "repair it", place) from error


def redirects(root: Path, platform: WheelPlatform, top: Path | None = None) -> dict[str, Redirect]:
    """The sources that the project in `root` names for its dependencies, by their names.

    `top` is the folder of a checkout, above which no workspace is looked for.
    """
    try:
        found = [*_uv_redirects(root, platform, top), *_poetry_redirects(root)]
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        message = (
            f"the sources in {display_path(root / 'pyproject.toml')} cannot be read ({type(error).__name__}: {error})"
        )
        raise InputError(message, "write them as uv's or Poetry's manual does") from error
    return {redirect.requirement.name: redirect for redirect in found if _is_followed(redirect)}


def _is_followed(redirect: Redirect) -> bool:
    """The profile's keys choose the torch family, nothing else comes from the torch index, and PyPI is the default."""
    if redirect.requirement.name in TORCH_FAMILY:
        return False
    return not redirect.index or not (is_torch_index(redirect.index) or is_pypi(redirect.index))


def _uv_table(folder: Path) -> Table:
    return dict(read_pyproject(folder).get("tool", {}).get("uv", {}))


def _uv_redirects(root: Path, platform: WheelPlatform, top: Path | None) -> Iterator[Redirect]:
    """The entries of [tool.uv.sources]. A member of a workspace inherits the sources and the indexes of its root."""
    workspace = _workspace_of(root, top)
    folders = [root] if workspace is None or workspace == root else [workspace, root]
    indexes = {}
    for folder in folders:
        for index in _uv_table(folder).get("index", ()):
            if "name" in index:
                indexes[index["name"]] = _location(index["url"], folder)
    for folder in folders:
        for name, choices in _uv_table(folder).get("sources", {}).items():
            requirement = Requirement(canonicalize_name(name), place=display_path(folder / "pyproject.toml"))
            listed = choices if isinstance(choices, list) else [choices]
            source = next((source for source in listed if platform.satisfies(source.get("marker", ""))), None)
            if source is None or requirement.name in TORCH_FAMILY:
                continue
            if "index" in source:
                yield Redirect(requirement, indexes[source["index"]])
            elif source.get("workspace"):
                yield Redirect(replace(requirement, location=str(_member(requirement, workspace))))
            else:
                yield Redirect(replace(requirement, location=_uv_location(source, folder)))


def _uv_location(source: Table, folder: Path) -> str:
    """A source's `path`, `url` or `git`, as pip would write it."""
    if "path" in source:
        return str(absolute(source["path"], folder))
    url = source.get("url") or "git+" + source["git"].removeprefix("git+")
    if reference := source.get("rev") or source.get("tag") or source.get("branch"):
        url += f"@{reference}"
    if subdirectory := source.get("subdirectory"):
        url += f"#subdirectory={subdirectory}"
    return _location(url, folder)


def _location(text: str, folder: Path) -> str:
    return parse_location(Node(text, folder / "pyproject.toml", 0))


def _workspace_of(root: Path, top: Path | None) -> Path | None:
    """The root of the uv workspace that the project belongs to, if any."""
    for folder in (root, *root.parents):
        if top and not folder.is_relative_to(top):
            break
        if "workspace" in _uv_table(folder) and (folder == root or root in _members(folder)):
            return folder
    return None


def _members(workspace: Path) -> list[Path]:
    table = _uv_table(workspace)["workspace"]

    def matching(key: str) -> set[Path]:
        patterns = [pattern for pattern in table.get(key, ()) if pattern.strip("./")]
        return {absolute(path) for pattern in patterns for path in workspace.glob(pattern)}

    return [workspace, *sorted(matching("members") - matching("exclude"))]


def _member(requirement: Requirement, workspace: Path | None) -> Path:
    """The folder of the workspace's member with the requirement's name."""
    members = _members(workspace) if workspace else []
    for folder in members:
        if canonicalize_name(read_pyproject(folder).get("project", {}).get("name", "")) == requirement.name:
            return folder
    raise InputError(
        f"{requirement.name} is said to be in the workspace, which has no such member",
        "add its folder to the workspace's `members`",
        requirement.place,
    )


def _poetry_redirects(root: Path) -> Iterator[Redirect]:
    poetry = read_pyproject(root).get("tool", {}).get("poetry", {})
    indexes = {source["name"]: source.get("url") for source in poetry.get("source", ())}
    for name, wanted in poetry.get("dependencies", {}).items():
        if isinstance(wanted, dict) and (url := indexes.get(wanted.get("source"))):
            yield Redirect(
                Requirement(canonicalize_name(name), place=display_path(root / "pyproject.toml")), _location(url, root)
            )
