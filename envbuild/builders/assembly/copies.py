"""Layers of plain files: the profile's `copy` entries, and envbuild's own."""

import os
import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from envbuild.common.errors import InputError
from envbuild.common.local_files import Local
from envbuild.oci.file_system import visible_entries
from envbuild.oci.image import Layer
from envbuild.oci.layer_writer import WHITEOUT, LayerWriter, blocks_of
from envbuild.recipe.entries import LocalFolder, Text
from envbuild.recipe.steps import Copy

_MOST_LINKS = 40  # as in Linux


@dataclass(frozen=True)
class Folder:
    mode: int = 0o755
    owner: tuple[int, int] = (0, 0)

    @property
    def fingerprint(self) -> str:
        return f"folder {self.mode:o} {self.owner}"


# What one layer holds, by absolute path.
Files = dict[str, Text | Local | Folder]


class Tree:
    """The folders and links that lie below a copy. A layer must restate those folders, and go round those links."""

    def __init__(self, layers: Sequence[Layer] = ()) -> None:
        self.folders: dict[str, Folder] = {}
        self.links: dict[str, str] = {}
        for path, entry, _ in visible_entries(layers):
            if entry.isdir():
                self.folders[path] = Folder(entry.mode, (entry.uid, entry.gid))
            elif entry.issym():
                self.links[path] = entry.linkname

    def place(self, copy: Copy) -> Files:
        """Where a copy's files go, as with Docker's COPY. The tree then holds them too."""
        files: Files = {}
        if not isinstance(copy.source, LocalFolder):
            self._add_file(copy.destination, copy.source, files)
            return files
        self._add_folder(copy.destination, files)
        for name, local in copy.source.files.items():
            path = f"{copy.destination}/{name}"
            if local.path.is_dir() and not local.is_link:
                self._add_folder(path, files)
            else:
                self._add_file(path, local, files)
        return files

    def _add_folder(self, path: str, files: Files) -> str:
        """Add the folder and those above it. Return its path with no link in it."""
        real = self._without_links(path)
        folder = real
        while folder != "/" and folder not in files:
            files[folder] = self.folders.setdefault(folder, Folder())
            folder = posixpath.dirname(folder)
        return real

    def _add_file(self, path: str, local: Local, files: Files) -> None:
        folder, name = posixpath.split(path)
        real = posixpath.join(self._add_folder(folder, files), name)
        if real in self.folders:
            raise InputError(f"`copy` would put a file in place of the folder {real}", "end the destination with /")
        if f"/{WHITEOUT}" in real:
            fix = "rename it, or list it under `ignore`"
            raise InputError(f"no image can hold {real}, since a name that starts with {WHITEOUT} deletes a file", fix)
        self.links.pop(real, None)
        if local.is_link:
            self.links[real] = os.readlink(local.path)
        files[real] = local

    def _without_links(self, path: str) -> str:
        real, waiting, followed = "/", path.split("/"), 0
        while waiting:
            step = posixpath.normpath(posixpath.join(real, waiting.pop(0)))
            if step not in self.links:
                real = step
                continue
            followed += 1
            if followed > _MOST_LINKS:
                raise InputError(f"in the image, {path} is a loop of links", "choose another destination for `copy`")
            waiting = self.links[step].split("/") + waiting
            if self.links[step].startswith("/"):
                real = "/"
        return real


def write_files(files: Mapping[str, Text | Local | Folder], writer: LayerWriter) -> None:
    for path, file in sorted(files.items()):
        if isinstance(file, Folder):
            writer.add_folder(path, file.mode, file.owner)
        elif isinstance(file, Text):
            writer.add_bytes(path, file.content, file.mode)
        elif file.is_link:
            writer.add_link(path, os.readlink(file.path))
        else:
            with file.path.open("rb") as stream:
                writer.add_file(path, blocks_of(stream), file.path.stat().st_size, file.mode)


def first_new_folder(destination: str) -> str:
    """The topmost part of a destination that is not one of the folders which envbuild's own layers restate anyway."""
    parts = posixpath.normpath(destination).split("/")
    return "/".join(parts[:3] if parts[1] == "opt" else parts[:2])
