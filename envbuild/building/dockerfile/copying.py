"""How a Dockerfile does the profile's `copy` entries.

COPY resets the folders that it meets below its destination, and replaces links to folders. So a folder that may meet
any is merged by a script. So are the entries that have no layer of their own.
"""

import posixpath
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from envbuild.building.assembly.below import is_envbuilds, is_the_systems, starts_from_nvidia
from envbuild.building.assembly.copies import Tree, refuse_whiteout
from envbuild.building.dockerfile.context import Entry, Folder
from envbuild.common import layout
from envbuild.common.shipped import PAYLOAD
from envbuild.recipe.entries import LocalFolder, Text
from envbuild.recipe.model import OWN_LAYERS, Recipe
from envbuild.recipe.steps import Copy


@dataclass(frozen=True)
class CopyStep:
    """A COPY of `source` to `destination`. With no destination, a RUN of the script in the folder `source`."""

    source: str
    destination: str
    entries: dict[str, Entry]


def copy_steps(recipe: Recipe, below: Tree | None) -> list[CopyStep]:
    """`below` is what the base or the parent holds, if that has been read."""
    for copy in recipe.copies:
        refuse_whiteout(copy.destination)
        for name in copy.source.files if isinstance(copy.source, LocalFolder) else ():
            refuse_whiteout(posixpath.join(copy.destination, name))
    steps = []
    for index, copy in enumerate(recipe.copies[:OWN_LAYERS]):
        has_content = isinstance(copy.source, LocalFolder) and copy.source.files
        if has_content and _may_be_there(copy.destination, recipe, recipe.copies[:index], below):
            steps.append(_merged(f"files-{index}", [copy]))
        else:
            steps.append(_copied(f"files/{index}", copy))
    if rest := recipe.copies[OWN_LAYERS:]:
        steps.append(_merged("more-files", rest))
    return steps


def _may_be_there(destination: str, recipe: Recipe, earlier: Sequence[Copy], below: Tree | None) -> bool:
    if below is None and not starts_from_nvidia(recipe):
        return True
    below = below or Tree()
    path = below.resolve(destination)
    others = [below.resolve(copy.destination) for copy in earlier]
    meets_earlier = any(posixpath.commonpath([path, other]) in (path, other) for other in others)
    return meets_earlier or path in below.folders or is_the_systems(path) or is_envbuilds(path)


def _laid_out(copy: Copy, place: str) -> tuple[str, str, dict[str, Entry]]:
    """The source's path in the context, the destination as COPY takes it, and the files for the context."""
    if isinstance(copy.source, LocalFolder):
        files = {f"{place}/{name}": local for name, local in copy.source.files.items()}
        return place, copy.destination, {place: Folder(), **files}
    # A file goes into a folder under the name that it has in the context.
    name = copy.name or posixpath.basename(copy.destination)
    destination = copy.destination if copy.name else copy.destination.removesuffix(name)
    return f"{place}/{name}", destination, {f"{place}/{name}": copy.source}


def _copied(place: str, copy: Copy) -> CopyStep:
    source, destination, entries = _laid_out(copy, place)
    # COPY reads its source as a pattern. The file is alone in its folder, so ? can stand for any odd character.
    return CopyStep(re.sub(r"[^\w./+-]", "?", source), destination, entries)


def _merged(folder: str, copies: Sequence[Copy]) -> CopyStep:
    entries: dict[str, Entry] = {f"{folder}/merge.py": Text((PAYLOAD / "merge_copy.py").read_bytes())}
    lines = []
    for index, copy in enumerate(copies):
        source, destination, files = _laid_out(copy, f"{folder}/{index}")
        entries |= files
        command = [f"{layout.ENV_BIN}/python", "-IBS", f"/mnt/{folder}/merge.py", f"/mnt/{source}", destination]
        lines.append(shlex.join(command) + "\n")
    entries[f"{folder}/script"] = Text("".join(lines).encode(errors="surrogateescape"))
    return CopyStep(folder, "", entries)
