"""The files that a build reads, such as those of a Dockerfile's context, and how each gets into a folder."""

import shutil
import zipfile
from dataclasses import dataclass
from pathlib import Path

from envbuild.common.archives import pack
from envbuild.common.errors import EnvbuildError
from envbuild.common.files import link_or_copy, renaming_onto, sha256_of
from envbuild.common.local_files import Local
from envbuild.lock.model import Package
from envbuild.oci.layer_store import StoredLayer
from envbuild.recipe.entries import LocalFolder, Text
from envbuild.store.downloads import Store
from envbuild.store.workspace import store_folder


@dataclass(frozen=True)
class Tool:
    """The one executable inside a wheel."""

    package: Package


@dataclass(frozen=True)
class EmptyFolder:
    """A folder that must be there even if nothing is in it."""


# A Package stands for its file in the store, and a LocalFolder for one archive of it.
Entry = Text | Local | LocalFolder | Package | StoredLayer | Tool | EmptyFolder
# By their paths below the folder.
BuildFiles = dict[str, Entry]


def packages_in(files: BuildFiles) -> list[Package]:
    """What must be in the store before the files are written."""
    entries = [entry.package if isinstance(entry, Tool) else entry for entry in files.values()]
    return [entry for entry in entries if isinstance(entry, Package)]


def write_build_files(files: BuildFiles, folder: Path, store: Store) -> None:
    made = {Path()}
    for name, entry in files.items():
        for parent in reversed(Path(name).parents):
            if parent not in made:
                (folder / parent).mkdir(exist_ok=True)
                (folder / parent).chmod(0o755)  # whatever the umask
                made.add(parent)
        _write_entry(entry, folder / name, store)


def _write_entry(entry: Entry, target: Path, store: Store) -> None:
    if isinstance(entry, Text):
        target.write_bytes(entry.content)
        target.chmod(entry.mode)
    elif isinstance(entry, Local):
        entry.copy_to(target)
    elif isinstance(entry, LocalFolder):
        pack(entry.files, target)
    elif isinstance(entry, EmptyFolder):
        target.mkdir(exist_ok=True)
        target.chmod(0o755)
    elif isinstance(entry, StoredLayer):
        link_or_copy(entry.path(), target)
    elif isinstance(entry, Tool):
        link_or_copy(_unpacked_tool(entry.package, store), target)
    else:
        link_or_copy(store.path(entry.sha256), target)


def _unpacked_tool(package: Package, store: Store) -> Path:
    """The executable, which is unpacked once and kept in the store with its checksum."""
    unpacked = store.cache_dir / "tools" / package.sha256
    checksum = unpacked.with_suffix(".sha256")
    if unpacked.exists() and checksum.exists() and checksum.read_text() == sha256_of(unpacked):
        return unpacked
    store_folder(store.cache_dir, "tools")
    with renaming_onto(unpacked) as pending:
        try:
            _extract_tool(package, store, pending)
        except (StopIteration, FileNotFoundError, zipfile.BadZipFile) as error:
            message = f"{package.filename} does not hold {package.name}"
            raise EnvbuildError(message, "check the mirror that it came from") from error
        pending.chmod(0o755)
    with renaming_onto(checksum) as pending:
        pending.write_text(sha256_of(unpacked))
        pending.chmod(0o644)
    return unpacked


def _extract_tool(package: Package, store: Store, target: Path) -> None:
    with zipfile.ZipFile(store.path(package.sha256)) as wheel:
        member = next(name for name in wheel.namelist() if name.endswith(f"/scripts/{package.name}"))
        with wheel.open(member) as source, target.open("wb") as stream:
            shutil.copyfileobj(source, stream)
