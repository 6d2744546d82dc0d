"""Where the files of a `copy` entry go. The assembler follows these rules to make a layer, and so does this script.

A Dockerfile runs it where COPY would reset the owners and modes of folders, or replace links to folders. Its arguments
are the source, the destination, and a file's own name. It runs on the image's Python.
"""

from __future__ import annotations

import os
import posixpath
import shutil
import sys
from abc import ABC, abstractmethod
from typing import Callable, Generic, Iterable, Iterator, TypeVar

File = TypeVar("File")

MOST_LINKS = 40  # as in Linux


class CopyRefused(Exception):
    """Its arguments are the cause and the fix."""


def resolve(path: str, target_of: Callable[[str], str | None]) -> str:
    """The path with no link in it. `target_of` reads a link, and gives None for anything else."""
    real, waiting, followed = "/", path.split("/"), 0
    while waiting:
        step = posixpath.normpath(posixpath.join(real, waiting.pop(0)))
        target = target_of(step)
        if target is None:
            real = step
            continue
        followed += 1
        if followed > MOST_LINKS:
            raise CopyRefused(f"in the image, {path} is a loop of links", "choose another destination for `copy`")
        waiting = target.split("/") + waiting
        if target.startswith("/"):
            real = "/"
    return real


class Copier(ABC, Generic[File]):
    """The rules. A subclass says what an image holds, and takes what is put there. Its paths lead through no link."""

    @abstractmethod
    def target_of(self, path: str) -> str | None:
        """A link's target, or None for anything else."""

    @abstractmethod
    def is_folder(self, path: str) -> bool: ...

    @abstractmethod
    def is_file(self, path: str) -> bool: ...

    @abstractmethod
    def use_folder(self, path: str) -> None:
        """Make the folder, as root's. One that is there keeps its owner and its mode."""

    @abstractmethod
    def put(self, path: str, file: File) -> None:
        """Put a file or a link there, in place of any other."""

    def __init__(self) -> None:
        self._used = {"/"}

    def copy_file(self, file: File, destination: str, name: str = "") -> None:
        """With a name, this is as Docker's COPY: a link is followed, and the file goes into a folder that is there."""
        if name:
            destination = resolve(destination, self.target_of)
            if destination == "/" or self.is_folder(destination):
                destination = posixpath.join(destination, name)
        folder, name = posixpath.split(destination)
        path = posixpath.join(self._enter(folder), name)
        if self.is_folder(path):
            message = f"`copy` would put a file in place of the folder {path}"
            raise CopyRefused(message, "rename the file, or choose another destination")
        self.put(path, file)

    def copy_folder(self, content: Iterable[tuple[str, File | None]], destination: str) -> None:
        """`content` has the paths below a folder, each with its file, or with None for a folder."""
        self._enter(destination)
        for name, file in content:
            if file is None:
                self._enter(f"{destination}/{name}")
            else:
                self.copy_file(file, f"{destination}/{name}")

    def _enter(self, path: str) -> str:
        """Use the folder and those above it. Return its path with no link in it."""
        folder = resolve(path, self.target_of)
        if folder not in self._used:
            self._enter(posixpath.dirname(folder))
            if self.is_file(folder):
                message = f"`copy` would put a folder in place of the file {folder}"
                raise CopyRefused(message, "choose another destination")
            self.use_folder(folder)
            self._used.add(folder)
        return folder


class OnDisk(Copier[str]):
    def target_of(self, path: str) -> str | None:
        return os.readlink(path) if os.path.islink(path) else None

    def is_folder(self, path: str) -> bool:
        return os.path.isdir(path) and not os.path.islink(path)

    def is_file(self, path: str) -> bool:
        return os.path.exists(path) and not os.path.isdir(path)

    def use_folder(self, path: str) -> None:
        if not os.path.isdir(path):
            os.mkdir(path)
            give_to_root(path)
            os.chmod(path, 0o755)

    def put(self, path: str, file: str) -> None:
        if os.path.lexists(path):
            os.unlink(path)
        shutil.copy(file, path, follow_symlinks=False)
        give_to_root(path)

    def content_of(self, folder: str, prefix: str = "") -> Iterator[tuple[str, str | None]]:
        for name in sorted(os.listdir(folder)):
            path = os.path.join(folder, name)
            if self.is_folder(path):
                yield prefix + name, None
                yield from self.content_of(path, f"{prefix}{name}/")
            else:
                yield prefix + name, path


def give_to_root(path: str) -> None:
    """In a folder with the setgid bit, it would get that folder's group."""
    os.chown(path, os.getuid(), os.getgid(), follow_symlinks=False)


def merge(source: str, destination: str, name: str = "") -> None:
    disk = OnDisk()
    try:
        if os.path.isdir(source):
            disk.copy_folder(disk.content_of(source), destination)
        else:
            disk.copy_file(source, destination, name)
    except CopyRefused as refusal:
        sys.exit(refusal.args[0])


if __name__ == "__main__":
    merge(*sys.argv[1:])
