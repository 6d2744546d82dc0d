"""The files that an image's layers add up to."""

import posixpath
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from envbuild.common.errors import EnvbuildError
from envbuild.common.files import hash_of_stream
from envbuild.oci.image import Layer

# Layers may be compressed with zstd.
if sys.version_info >= (3, 14):
    import tarfile
else:
    from backports.zstd import tarfile

# A layer deletes a lower one's file with an entry of this name, and all of a folder's content with the second.
_WHITEOUT = ".wh."
_OPAQUE = ".wh..wh..opq"


@contextmanager
def _entries_of(layer: Layer) -> Iterator[tarfile.TarFile]:
    try:
        with layer.open() as stream, tarfile.open(fileobj=stream, mode="r|*", bufsize=1 << 20) as archive:
            yield archive
    except tarfile.TarError as error:
        raise EnvbuildError(
            f"the layer {layer.digest} is damaged: {error}", "fetch or build the image again"
        ) from error


def _absolute(name: str) -> str:
    return posixpath.normpath("/" + name.lstrip("/"))


def _deleted_by(path: str) -> str | None:
    """What a whiteout entry deletes. For a folder's content it ends in a slash."""
    folder, name = posixpath.split(path)
    if name == _OPAQUE:
        return folder.rstrip("/") + "/"
    if name.startswith(_WHITEOUT):
        return posixpath.join(folder, name.removeprefix(_WHITEOUT))
    return None


def _is_covered(path: str, deleted: set[str]) -> bool:
    if path in deleted:
        return True
    while path != "/":
        path = posixpath.dirname(path)
        if path in deleted or path.rstrip("/") + "/" in deleted:
            return True
    return False


def read_file(layers: Sequence[Layer], path: str) -> bytes | None:
    """Read layers from the top, until one has the file."""
    for layer in reversed(layers):
        deleted = set()
        with _entries_of(layer) as archive:
            for entry in archive:
                name = _absolute(entry.name)
                if name == path:
                    content = archive.extractfile(entry) if entry.isfile() else None
                    return content.read() if content else None
                if target := _deleted_by(name):
                    deleted.add(target)
        if _is_covered(path, deleted):
            return None
    return None


def fingerprints(layers: Sequence[Layer], folder: str) -> dict[str, str]:
    """Each path below the folder, with a text that stands for its kind, its mode and its content."""
    found: dict[str, str] = {}
    for layer in layers:
        added: dict[str, str] = {}
        deleted = set()
        with _entries_of(layer) as archive:
            for entry in archive:
                name = _absolute(entry.name)
                if target := _deleted_by(name):
                    deleted.add(target)
                elif name.startswith(folder + "/"):
                    is_hard_link = entry.islnk() and _absolute(entry.linkname) in added
                    added[name] = added[_absolute(entry.linkname)] if is_hard_link else _fingerprint(archive, entry)
        if deleted:
            found = {name: value for name, value in found.items() if not _is_covered(name, deleted)}
        found |= added
    return found


def _fingerprint(archive: tarfile.TarFile, entry: tarfile.TarInfo) -> str:
    if entry.issym() or entry.islnk():
        return f"link {entry.linkname}"
    mode = f"{entry.mode & 0o7777:o}"
    content = archive.extractfile(entry) if entry.isfile() else None
    if content is None:
        return f"{entry.type.decode()} {mode}"
    return f"file {mode} {hash_of_stream(content)}"
