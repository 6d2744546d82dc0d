"""Layers of conda-forge's packages: Python, the compiler, and those that a profile adds."""

import fnmatch
import json
import os
import re
import stat
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from packaging.utils import canonicalize_name

from envbuild.building.assembly.bytecode import Bytecode, SourceFile
from envbuild.common.errors import EnvbuildError
from envbuild.common.files import link_or_copy
from envbuild.common.processes import run_program
from envbuild.lock.model import Package
from envbuild.oci.layer_writer import LayerWriter, blocks_of
from envbuild.recipe.steps import InstallConda
from envbuild.store.downloads import Store
from envbuild.store.workspace import scratch_folder

_DISTRIBUTION = re.compile(r"lib/python3[\d.]+/site-packages/[^/]+\.(dist|egg)-info")


def install_conda(packages: Sequence[Package], store: Store, scratch: Path, prefix: str = "") -> Path:
    """Install the packages below the scratch folder, and return where. Their files get `prefix` written in."""
    (scratch / "files").mkdir()
    for package in packages:  # rattler goes by a file's name
        link_or_copy(store.path(package.sha256), scratch / "files" / package.filename)
    folder = scratch / "prefix"
    files = [scratch / "files" / package.filename for package in packages]
    arguments = map(str, [folder, prefix or folder, scratch / "cache", *files])
    command = [sys.executable, "-m", f"{__package__}.conda_installer", *arguments]
    done = run_program(command, umask=0o022, one_stream=True)
    output = done.stdout.strip()[-600:]
    if done.returncode and (from_the_system := re.search(r"\(os error (\d+)\)", output)):  # a full disk, as a rule
        number = int(from_the_system[1])
        raise OSError(number, os.strerror(number), str(store.cache_dir))
    if done.returncode:
        fix = "check the mirror that they came from"
        raise EnvbuildError(f"the packages from conda-forge cannot be unpacked: {output}", fix)
    return folder


def write_conda(step: InstallConda, store: Store, bytecode: Bytecode, writer: LayerWriter) -> None:
    with scratch_folder(store.cache_dir) as scratch:
        folder = install_conda(step.all_packages, store, scratch, step.prefix)
        if step.beside:
            _keep_only_what_is_added(folder, step)
        for name, text in step.files.items():
            (folder / name).write_bytes(text.content)
        paths = {f"{step.prefix}/{path.relative_to(folder)}": path for path in _walk(folder, folder, step.left_out)}
        modules = [name for name in paths if name.endswith(".py") and name.startswith(f"{step.prefix}/lib/python3")]
        sources = [SourceFile(name, paths[name].read_bytes) for name in modules if paths[name].is_file()]
        with bytecode.compiling(sources) as compiled:
            for name, path in paths.items():
                _add(name, path, writer)
            for name, content in compiled:
                writer.add_bytes(name, content)


def _keep_only_what_is_added(folder: Path, step: InstallConda) -> None:
    """Remove Python, and each package that a wheel stands in for. List the rest, since conda-meta does not stay."""
    lists = folder / "share/envbuild/conda"
    lists.mkdir(parents=True, exist_ok=True)
    for path in sorted(folder.glob("conda-meta/*.json")):
        record = json.loads(path.read_bytes())
        files = record["files"]
        metadata = sorted({found[0] for file in files if (found := _DISTRIBUTION.match(file))})
        names = {canonicalize_name(re.split(r"-|\.egg-info", os.path.basename(name))[0]) for name in metadata}
        programs = [file for file in files if os.path.dirname(file) == "bin" and not file.startswith("bin/.")]
        listed = [*programs, *metadata]
        if record["name"] == "python" or not names.isdisjoint(step.wheels):
            _remove_files(folder, files, keeps_libraries=record["name"] != "python")
            listed = []
        (lists / record["name"]).write_text("".join(f"{name}\n" for name in sorted(listed)), "utf-8")


def _remove_files(folder: Path, files: list[str], *, keeps_libraries: bool) -> None:
    """With `keeps_libraries`, only modules and programs go: other packages may link to the rest."""
    for file in files:
        if not keeps_libraries or file.startswith(("bin/", "lib/python3")):
            (folder / file).unlink(missing_ok=True)
    for parent in sorted({parent for file in files for parent in Path(file).parents[:-1]}, reverse=True):
        with suppress(OSError):  # it still holds something
            (folder / parent).rmdir()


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
