"""Layers of plain files: the profile's `copy` entries, and envbuild's own."""

import os
import posixpath
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from envbuild.common.errors import InputError
from envbuild.common.local_files import Local
from envbuild.oci.file_system import visible_entries
from envbuild.oci.image import Layer
from envbuild.oci.layer_writer import WHITEOUT, LayerWriter, blocks_of
from envbuild.payload.merge_copy import Copier, CopyRefused, resolve
from envbuild.recipe.entries import LocalFolder, Text
from envbuild.recipe.steps import AddFiles, Copy
from envbuild.store.records import Records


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

    def reset_by(self, paths: Iterable[str]) -> dict[str, Folder]:
        """The folders that lose their owner or their mode under layers with these paths, whose own are all root's.

        Those layers are the same in every image, so they cannot go round a link.
        """
        if not self.folders and not self.links:
            return {}
        covered = {name.rstrip("/") for name in paths if name.endswith("/")}
        if links := sorted(covered & self.links.keys()):
            raise InputError(
                f"the image that this one starts from has {links[0]} as a link, where packages need a folder",
                "make it a folder in that image",
            )
        return {path: self.folders[path] for path in covered if self.folders.get(path, Folder()) != Folder()}

    def add(self, paths: Iterable[str]) -> None:
        """Take in the paths of layers of packages. A folder that is known stays as it is."""
        for name in paths:
            if name.endswith("/"):
                self.folders.setdefault(name.rstrip("/"), Folder())
            elif name not in self.links:
                self.files.add(name)

    def place(self, copy: Copy) -> Files:
        """Where a copy's files go. The tree then holds them too."""
        copier = _IntoLayer(self)
        with _as_input_error():
            if isinstance(copy.source, LocalFolder):
                files = copy.source.files.items()
                content = [(name, None if file.path.is_dir() and not file.is_link else file) for name, file in files]
                copier.copy_folder(content, copy.destination)
            else:
                copier.copy_file(copy.source, copy.destination, copy.name)
        return copier.placed

    def place_own(self, step: AddFiles) -> Files:
        """The same for envbuild's own files."""
        copier = _IntoLayer(self)
        with _as_input_error():
            for folder, files in step.folders.items():
                copier.copy_folder(files.items(), folder)
        return copier.placed

    def place_of(self, path: str) -> str:
        """The path with no link above its last part."""
        folder, name = posixpath.split(path)
        return posixpath.join(self.resolve(folder), name)

    def resolve(self, path: str) -> str:
        """The path with no link in it."""
        with _as_input_error():
            return resolve(path, self.links.get)


class _IntoLayer(Copier[Text | Local]):
    """Copies into a tree, and collects what the layer must hold for that."""

    def __init__(self, tree: Tree) -> None:
        super().__init__()
        self.tree = tree
        self.placed: Files = {}

    def target_of(self, path: str) -> str | None:
        return self.tree.links.get(path)

    def is_folder(self, path: str) -> bool:
        return path in self.tree.folders

    def is_file(self, path: str) -> bool:
        return path in self.tree.files

    def use_folder(self, path: str) -> None:
        refuse_whiteout(path)
        self.placed[path] = self.tree.folders.setdefault(path, Folder())

    def put(self, path: str, file: Text | Local) -> None:
        refuse_whiteout(path)
        if isinstance(file, Local) and file.is_link:
            self.tree.links[path] = os.readlink(file.path)
            self.tree.files.discard(path)
        else:
            self.tree.links.pop(path, None)
            self.tree.files.add(path)
        self.placed[path] = file


@contextmanager
def _as_input_error() -> Iterator[None]:
    try:
        yield
    except CopyRefused as refusal:
        raise InputError(*refusal.args) from None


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
