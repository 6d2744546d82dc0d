"""Layers of plain files: the profile's `copy` entries, and envbuild's own."""

import os
import posixpath
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from envbuild.common.errors import InputError
from envbuild.common.local_files import Local
from envbuild.oci.file_system import visible_entries
from envbuild.oci.image import Layer
from envbuild.oci.layer_store import StoredLayer
from envbuild.oci.layer_writer import WHITEOUT, LayerWriter, blocks_of
from envbuild.recipe.entries import LocalFolder, Text
from envbuild.recipe.steps import Copy
from envbuild.store.records import Records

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
    """What lies below a new layer. That must restate the folders which it uses, and go round the links."""

    def __init__(self, layers: Sequence[Layer] = ()) -> None:
        self.folders: dict[str, Folder] = {}
        self.links: dict[str, str] = {}
        self.files: set[str] = set()
        for path, entry, _ in visible_entries(layers):
            if entry.isdir():
                self.folders[path] = Folder(entry.mode & 0o7777, (entry.uid, entry.gid))
            elif entry.issym():
                self.links[path] = entry.linkname
            else:
                self.files.add(path)

    def copy(self) -> "Tree":
        other = Tree()
        other.folders, other.links, other.files = dict(self.folders), dict(self.links), set(self.files)
        return other

    def reset_by(self, layers: Iterable[StoredLayer]) -> dict[str, Folder]:
        """The folders that lose their owner or their mode under these layers, whose own are all root's.

        Those layers are the same in every image, so they cannot go round a link.
        """
        if not self.folders and not self.links:
            return {}
        covered = {name.rstrip("/") for layer in layers for name, _ in layer.entries() if name.endswith("/")}
        if links := sorted(covered & self.links.keys()):
            raise InputError(
                f"the image that this one starts from has {links[0]} as a link, where packages need a folder",
                "make it a folder in that image",
            )
        return {path: self.folders[path] for path in covered if self.folders.get(path, Folder()) != Folder()}

    def add(self, layers: Iterable[StoredLayer]) -> None:
        """Take in layers of packages. A folder that is known stays as it is."""
        for name in (name for layer in layers for name, _ in layer.entries()):
            if name.endswith("/"):
                self.folders.setdefault(name.rstrip("/"), Folder())
            elif name not in self.links:
                self.files.add(name)

    def place(self, copy: Copy) -> Files:
        """Where a copy's files go. The tree then holds them too. `payload/merge_copy.py` has the same rules."""
        if not isinstance(copy.source, LocalFolder):
            return self.place_files({self._path_of_file(copy): copy.source})
        files: Files = {}
        self._add_folder(copy.destination, files)
        for name, local in copy.source.files.items():
            path = f"{copy.destination}/{name}"
            if local.path.is_dir() and not local.is_link:
                self._add_folder(path, files)
            else:
                self._add_file(path, local, files)
        return files

    def place_files(self, wanted: Mapping[str, Text | Local]) -> Files:
        files: Files = {}
        for path, file in wanted.items():
            self._add_file(path, file, files)
        return files

    def _path_of_file(self, copy: Copy) -> str:
        """As with Docker's COPY, a link at the destination is followed, and a file goes into a folder that is there."""
        if not copy.name:
            return copy.destination
        real = self.resolve(copy.destination)
        return posixpath.join(real, copy.name) if real == "/" or real in self.folders else real

    def _add_folder(self, path: str, files: Files) -> None:
        """Add the folder and those above it."""
        folder = self.resolve(path)
        refuse_whiteout(folder)
        while folder != "/" and folder not in files:
            if folder in self.files:
                message = f"`copy` would put a folder in place of the file {folder}"
                raise InputError(message, "choose another destination")
            files[folder] = self.folders.setdefault(folder, Folder())
            folder = posixpath.dirname(folder)

    def _add_file(self, path: str, file: Text | Local, files: Files) -> None:
        self._add_folder(posixpath.dirname(path), files)
        real = self.place_of(path)
        if real in self.folders:
            message = f"`copy` would put a file in place of the folder {real}"
            raise InputError(message, "rename the file, or choose another destination")
        refuse_whiteout(real)
        if isinstance(file, Local) and file.is_link:
            self.links[real] = os.readlink(file.path)
            self.files.discard(real)
        else:
            self.links.pop(real, None)
            self.files.add(real)
        files[real] = file

    def place_of(self, path: str) -> str:
        """The path with no link above its last part."""
        folder, name = posixpath.split(path)
        return posixpath.join(self.resolve(folder), name)

    def resolve(self, path: str) -> str:
        """The path with no link in it."""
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


def refuse_whiteout(path: str) -> None:
    if f"/{WHITEOUT}" in path:
        fix = "rename it, or list it under `ignore`"
        raise InputError(f"no image can hold {path}, since a name that starts with {WHITEOUT} deletes a file", fix)


def remembered_tree(key: str, read: Callable[[], Tree], records: Records) -> Tree:
    """To read an image takes a while, so the store keeps the result under this key."""
    tree, known = Tree(), records.read(f"tree of {key}")
    if known is None:
        tree = read()
        folders = {path: [folder.mode, *folder.owner] for path, folder in tree.folders.items()}
        records.write(f"tree of {key}", [folders, tree.links, sorted(tree.files)], private=True)
    else:
        folders, tree.links, files = known
        tree.folders = {path: Folder(mode, (user, group)) for path, (mode, user, group) in folders.items()}
        tree.files = set(files)
    return tree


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
