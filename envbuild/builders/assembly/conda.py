"""Layers of conda-forge's packages: Python, and the compiler."""

import fnmatch
import os
import re
import stat
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from envbuild.builders.assembly.bytecode import Bytecode, Source
from envbuild.common.errors import EnvbuildError
from envbuild.common.files import link_or_copy
from envbuild.lock.model import Package
from envbuild.oci.layer_writer import LayerWriter, blocks_of
from envbuild.recipe.steps import InstallConda
from envbuild.store.downloads import Store
from envbuild.store.workspace import scratch_folder


def install_conda(packages: Sequence[Package], store: Store, scratch: Path, prefix: str = "") -> Path:
    """Install the packages below the scratch folder, and return where. Their files get `prefix` written in."""
    (scratch / "files").mkdir()
    for package in packages:  # rattler goes by a file's name
        link_or_copy(store.path(package.sha256), scratch / "files" / package.filename)
    folder = scratch / "prefix"
    files = [scratch / "files" / package.filename for package in packages]
    arguments = map(str, [folder, prefix or folder, scratch / "cache", *files])
    command = [sys.executable, "-m", f"{__package__}.conda_installer", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", umask=0o022)
    output = (done.stdout + done.stderr).strip()[-600:]
    if done.returncode and (from_the_system := re.search(r"\(os error (\d+)\)", output)):  # a full disk, as a rule
        number = int(from_the_system[1])
        raise OSError(number, os.strerror(number), str(store.cache_dir))
    if done.returncode:
        fix = "check the mirror that they came from"
        raise EnvbuildError(f"the packages from conda-forge cannot be unpacked: {output}", fix)
    return folder


def write_conda(step: InstallConda, store: Store, bytecode: Bytecode, writer: LayerWriter) -> None:
    with scratch_folder(store.cache_dir) as scratch:
        folder = install_conda(step.packages, store, scratch, step.prefix)
        for name, text in step.files.items():
            (folder / name).write_bytes(text.content)
        paths = {f"{step.prefix}/{path.relative_to(folder)}": path for path in _walk(folder, folder, step.left_out)}
        modules = [name for name in paths if name.endswith(".py") and name.startswith(f"{step.prefix}/lib/python3")]
        sources = [Source(name, paths[name].read_bytes) for name in modules if paths[name].is_file()]
        with bytecode.compiling(sources) as compiled:
            for name, path in paths.items():
                _add(name, path, writer)
            for name, content in compiled:
                writer.add_bytes(name, content)


def _walk(folder: Path, top: Path, left_out: Sequence[str]) -> Iterator[Path]:
    """All below the folder, in a fixed order, but for the packages' own bytecode and what the patterns match."""
    for path in sorted(folder.iterdir()):
        relative = str(path.relative_to(top))
        if path.name != "__pycache__" and not any(fnmatch.fnmatchcase(relative, pattern) for pattern in left_out):
            yield path
            if path.is_dir() and not path.is_symlink():
                yield from _walk(path, top, left_out)


def _add(name: str, path: Path, writer: LayerWriter) -> None:
    status = path.lstat()
    if stat.S_ISLNK(status.st_mode):
        writer.add_link(name, os.readlink(path))
    elif stat.S_ISDIR(status.st_mode):
        writer.add_folder(name)
    else:
        with path.open("rb") as stream:
            writer.add_file(name, blocks_of(stream), status.st_size, 0o755 if status.st_mode & stat.S_IXUSR else 0o644)
