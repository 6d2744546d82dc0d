"""The files that an image's layers add up to."""

import io
import posixpath
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from gzip import BadGzipFile
from typing import IO, cast

from envbuild.common.errors import EnvbuildError
from envbuild.common.files import hash_of_stream
from envbuild.oci.image import Layer
from envbuild.oci.inflating import GZIP_MAGIC, InflateError, open_gzip
from envbuild.oci.layer_writer import END_OF_TAR, WHITEOUT, blocks_of, tar_padding

# Layers may be compressed with zstd.
if sys.version_info >= (3, 14):
    import tarfile
else:
    from backports.zstd import tarfile

_OPAQUE = ".wh..wh..opq"  # an entry of this name deletes all that lower layers have in its folder


@contextmanager
def _entries_of(layer: Layer) -> Iterator[tarfile.TarFile]:
    try:
        with ExitStack() as opened:
            stream = io.BufferedReader(cast(io.RawIOBase, opened.enter_context(layer.open())))
            # tarfile's own reader of streams stops after the first gzip member.
            plain = opened.enter_context(open_gzip(stream)) if stream.peek(2)[:2] == GZIP_MAGIC else stream
            yield opened.enter_context(tarfile.open(fileobj=plain, mode="r|*", bufsize=1 << 16))
    except (tarfile.TarError, BadGzipFile, InflateError, EOFError) as error:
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
    if name.startswith(WHITEOUT):
        return posixpath.join(folder, name.removeprefix(WHITEOUT))
    return None


def _without_whiteouts(archive: tarfile.TarFile, deleted: set[str]) -> Iterator[tuple[str, tarfile.TarInfo]]:
    """Each entry with its absolute path. What the whiteouts among them delete is added to `deleted`."""
    for entry in archive:
        path = _absolute(entry.name)
        if target := _deleted_by(path):
            deleted.add(target)
        else:
            yield path, entry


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
        deleted: set[str] = set()
        with _entries_of(layer) as archive:
            for name, entry in _without_whiteouts(archive, deleted):
                if name == path:
                    content = archive.extractfile(entry) if entry.isfile() else None
                    return content.read() if content else None
        if _is_covered(path, deleted):
            return None
    return None


def visible_entries(layers: Sequence[Layer]) -> Iterator[tuple[str, tarfile.TarInfo, IO[bytes] | None]]:
    """Each path of the file system once, with its entry, and with its content if it is a file. Top layers come first.

    A hard link follows its target. If a higher layer has replaced that, the link comes as a file of its own.
    """
    seen: set[str] = set()
    hidden: set[str] = set()  # the paths that were deleted, and those of files, below which nothing can be
    for layer in reversed(layers):
        own: set[str] = set()
        hides: set[str] = set()
        orphans: dict[str, list[str]] = defaultdict(list)
        with _entries_of(layer) as archive:
            for path, entry in _without_whiteouts(archive, hides):
                if path not in seen and not _is_covered(path, hidden):
                    seen.add(path)
                    if not entry.isdir():
                        hides.add(path)
                    if entry.islnk() and _absolute(entry.linkname) not in own:
                        orphans[_absolute(entry.linkname)].append(path)
                        continue
                    own.add(path)
                    yield path, entry, archive.extractfile(entry) if entry.isfile() else None
        hidden |= hides
        if orphans:
            yield from _links_as_files(layer, orphans)


def _links_as_files(
    layer: Layer, links: dict[str, list[str]]
) -> Iterator[tuple[str, tarfile.TarInfo, IO[bytes] | None]]:
    """Read the layer again, for the content of these hard links, which are listed by their targets."""
    with _entries_of(layer) as archive:
        for entry in archive:
            if entry.isfile() and _absolute(entry.name) in links:
                first, *others = links[_absolute(entry.name)]
                yield first, entry, archive.extractfile(entry)
                for path in others:
                    link = tarfile.TarInfo()
                    link.type, link.linkname = tarfile.LNKTYPE, first
                    yield path, link, None


def write_flattened(layers: Sequence[Layer], output: IO[bytes]) -> None:
    """Write the file system as one tar archive, in which root owns everything. Devices are left out."""
    for path, entry, content in visible_entries(layers):
        if path == "/" or entry.isdev():
            continue
        flat = tarfile.TarInfo(path.lstrip("/"))
        flat.type = tarfile.REGTYPE if content else entry.type
        flat.mode, flat.mtime = entry.mode, int(entry.mtime)
        flat.size = entry.size if content else 0
        flat.linkname = _absolute(entry.linkname).lstrip("/") if entry.islnk() else entry.linkname
        output.write(flat.tobuf(tarfile.GNU_FORMAT, "utf-8", "surrogateescape"))
        if content:
            for block in blocks_of(content):
                output.write(block)
            output.write(tar_padding(flat.size))
    output.write(END_OF_TAR)


def fingerprints(layers: Sequence[Layer], folder: str) -> dict[str, str]:
    """Each path below the folder, with a text that stands for its kind, its mode and its content."""
    found: dict[str, str] = {}
    for layer in layers:
        added: dict[str, str] = {}
        deleted: set[str] = set()
        with _entries_of(layer) as archive:
            for name, entry in _without_whiteouts(archive, deleted):
                if name.startswith(folder + "/"):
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
