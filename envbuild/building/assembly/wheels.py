"""Installs a wheel into a layer. pypa/installer says what goes where, and the wheel's own deflate streams are kept."""

import base64
import configparser
import io
import os
import posixpath
import re
import struct
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any, BinaryIO, Literal, cast

import installer
from installer.destinations import WheelDestination
from installer.exceptions import InstallerError
from installer.records import Hash, RecordEntry
from installer.scripts import Script
from installer.sources import WheelFile
from installer.utils import Scheme, construct_record_file, fix_shebang

from envbuild.building.assembly.bytecode import Bytecode, SourceFile
from envbuild.common import layout
from envbuild.common.errors import EnvbuildError
from envbuild.oci.layer_writer import WHITEOUT, DamagedStream, Deflated, LayerWriter, blocks_of

_PYTHON = f"{layout.ENV_BIN}/python"
_LOCAL_HEADER = struct.Struct("<4s22xHH")  # the signature, and the lengths of the name and of the extra field
_IS_ENCRYPTED = 1
_DATA_FOLDER = re.compile(r"^[^/]*\.data/")  # pip takes it whatever its name starts with
_WRAPPERS_ENDING = re.compile(r"(\.exe|-script\.py|\.pya)$", re.IGNORECASE)  # setuptools', for an entry point
# What a zip file that is no sound wheel raises, in zipfile and in installer.
_UNSOUND = (
    *(zipfile.BadZipFile, zlib.error, EOFError, struct.error, NotImplementedError),
    *(InstallerError, configparser.Error, AssertionError, KeyError, ValueError),
)


def write_wheel(path: Path, filename: str, python: str, bytecode: Bytecode, writer: LayerWriter) -> None:
    """Install the wheel at this path, whose real name is `filename`, for this version of Python."""
    try:
        with zipfile.ZipFile(path) as archive, path.open("rb") as raw:
            archive.filename = filename
            source = _Wheel(archive)
            destination = _Layer(archive, raw, source.distribution, python, bytecode, writer)
            installer.install(source, destination, {"INSTALLER": b"envbuild\n"})
    except _UNSOUND as error:
        fix = "pin another release, or build that wheel again"
        raise EnvbuildError(f"{filename} cannot be installed: {error or type(error).__name__}", fix) from error


def entry_point_script(module: str, function: str) -> bytes:
    return Script("", module, function, "console").generate(_PYTHON, "posix")[1]


class _Wheel(WheelFile):
    """Hands out the zip's entries in place of streams, and does not read RECORD, which real wheels often get wrong."""

    @property
    def data_dir(self) -> str:
        return "wheel.data"  # `get_contents` gives every data folder this name

    def get_contents(self) -> Iterator[tuple[tuple[str, str, str], BinaryIO, bool]]:
        members = {member.filename: member for member in self._zipfile.infolist()}  # of two, the last counts
        # As with pip, the data comes last, and so replaces a file at the root that goes to the same place.
        for name in sorted(members, key=lambda name: (bool(_DATA_FOLDER.match(name)), name)):
            if name.startswith("/"):
                raise ValueError(f"its {name} is an absolute path")
            member = members[name]
            if not member.is_dir() and "__pycache__" not in name.split("/")[:-1]:
                path = _DATA_FOLDER.sub(f"{self.data_dir}/", name)
                yield (path, "", ""), cast(BinaryIO, member), bool(member.external_attr >> 16 & 0o111)


@dataclass(frozen=True)
class _File:
    content: zipfile.ZipInfo | bytes
    mode: int


class _Layer(WheelDestination):
    """Collects the files, and writes them all at the end."""

    def __init__(
        self, archive: zipfile.ZipFile, raw: IO[bytes], name: str, python: str, bytecode: Bytecode, writer: LayerWriter
    ) -> None:
        self.archive = archive
        self.raw = raw
        self.bytecode = bytecode
        self.writer = writer
        self.site = layout.site_packages(python)
        self.folders = {
            "purelib": self.site,
            "platlib": self.site,
            "scripts": layout.ENV_BIN,
            "headers": f"{layout.python_headers(python)}/{name}",
            "data": layout.ENV,
        }
        self.files: dict[str, _File] = {}
        self.entry_points: set[str] = set()

    def _place(self, scheme: str, path: str) -> str:
        placed = posixpath.normpath(posixpath.join(self.folders[scheme], path))
        if not placed.startswith(f"{layout.ENV}/") or f"/{WHITEOUT}" in placed or "\0" in placed:
            raise ValueError(f"its {path} would reach outside {layout.ENV}, or delete another file")
        return placed

    def write_script(self, name: str, module: str, attr: str, section: Literal["console", "gui"]) -> RecordEntry:
        self.files[self._place("scripts", name)] = _File(entry_point_script(module, attr), 0o755)
        self.entry_points.add(name)
        return RecordEntry(name, None, None)

    def write_file(self, scheme: Scheme, path: Any, stream: BinaryIO, is_executable: bool) -> RecordEntry:
        if scheme == "scripts" and _WRAPPERS_ENDING.sub("", posixpath.basename(path)) in self.entry_points:
            return RecordEntry(os.fspath(path), None, None)  # as with pip, the entry point wins
        member: object = stream
        content = member if isinstance(member, zipfile.ZipInfo) else stream.read()
        if scheme == "scripts" and isinstance(content, zipfile.ZipInfo):
            content = self._with_our_python(content)
        mode = 0o755 if is_executable or scheme == "scripts" else 0o644
        self.files[self._place(scheme, os.fspath(path))] = _File(content, mode)
        return RecordEntry(os.fspath(path), None, None)

    def _with_our_python(self, script: zipfile.ZipInfo) -> zipfile.ZipInfo | bytes:
        with self.archive.open(script) as stream, fix_shebang(cast(BinaryIO, stream), _PYTHON) as fixed:
            return fixed.read() if isinstance(fixed, io.BytesIO) else script

    def finalize_installation(
        self, scheme: Scheme, record_file_path: str, records: Iterable[tuple[Scheme, RecordEntry]]
    ) -> None:
        modules = [path for path in sorted(self.files) if path.endswith(".py") and path.startswith(f"{self.site}/")]
        rows = [RecordEntry(record_file_path, None, None)]
        with self.bytecode.compiling([SourceFile(path, partial(self._read, path)) for path in modules]) as compiled:
            rows += [self._write(path, file) for path, file in sorted(self.files.items())]
            for path, content in compiled:
                self.writer.add_bytes(path, content)
                rows.append(RecordEntry(posixpath.relpath(path, self.site), None, None))
        record = construct_record_file((scheme, row) for row in rows)
        self.writer.add_bytes(self._place(scheme, record_file_path), record.read())

    def _read(self, path: str) -> bytes:
        content = self.files[path].content
        return content if isinstance(content, bytes) else self.archive.read(content)

    def _write(self, path: str, file: _File) -> RecordEntry:
        content = file.content
        if isinstance(content, bytes):
            sha256, size = self.writer.add_bytes(path, content, file.mode), len(content)
        else:
            sha256, size = self._write_member(path, content, file.mode), content.file_size
        digest = base64.urlsafe_b64encode(sha256).decode().rstrip("=")
        return RecordEntry(posixpath.relpath(path, self.site), Hash("sha256", digest), size)

    def _write_member(self, path: str, member: zipfile.ZipInfo, mode: int) -> bytes:
        if member.flag_bits & _IS_ENCRYPTED:
            raise ValueError(f"its {member.filename} is encrypted")
        if member.compress_type != zipfile.ZIP_DEFLATED or not member.file_size:
            with self.archive.open(member) as stream:  # which checks the CRC
                return self.writer.add_file(path, blocks_of(stream), member.file_size, mode)
        self.raw.seek(member.header_offset)
        signature, name_length, extra_length = _LOCAL_HEADER.unpack(self.raw.read(_LOCAL_HEADER.size))
        if signature != b"PK\x03\x04":
            raise ValueError(f"its {member.filename} is not where its index says")
        self.raw.seek(name_length + extra_length, os.SEEK_CUR)
        deflated = Deflated(blocks_of(self.raw, member.compress_size), member.file_size, member.CRC)
        try:
            return self.writer.add_deflated(path, deflated, mode)
        except DamagedStream as error:
            raise ValueError(f"its {member.filename} is damaged: {error}") from error
