"""Gives the packages that need a system library, which no wheel brings them, a way to work."""

from contextlib import suppress

from envbuild.catalog import Catalog
from envbuild.common.errors import HostError
from envbuild.importing.asking import Contents
from envbuild.importing.found import Found
from envbuild.importing.packages import SortedEntries
from envbuild.project.requirements.model import Requirement


def settle_native(entries: SortedEntries, found: Found, catalog: Catalog, contents: Contents | None) -> None:
    """conda-forge's build comes with its libraries, and is locked. What another package requires must come from pip."""
    for entry in dict.fromkeys((*entries.packages, *found.declared)):
        native = catalog.natives.get(entry.name)
        if not native or (native.wheels_suffice and not entry.location and _has_wheels(entry, contents)):
            continue
        if native.conda and not entry.location and all(other.name != entry.name for other in found.declared):
            entries.packages = [other for other in entries.packages if other.name != entry.name]
            found.conda.append(native.conda + entry.specifier)
            found.notes.append(f"assumed: {entry.name} is under `conda`, which brings the system library that it needs")
        elif native.apt:
            found.apt += native.apt
            found.notes.append(f"assumed: apt's {', '.join(native.apt)}, which {entry.name} needs")
    # With libgl1, the lock keeps OpenCV's build for screens. A Dockerfile's base may have had its other library.
    if "libgl1" in found.apt and "libglib2.0-0" not in found.apt:
        found.apt.append("libglib2.0-0")
        found.notes.append("assumed: apt's libglib2.0-0, which OpenCV and Qt need beside libgl1")


def _has_wheels(entry: Requirement, contents: Contents | None) -> bool:
    with suppress(HostError):
        return contents is None or contents.has_wheels(entry)
    return True
