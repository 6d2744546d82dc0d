"""What an image holds so that its local packages can be imported from their checkouts."""

from collections.abc import Iterable

from envbuild.common.files import absolute
from envbuild.common.shipped import PAYLOAD
from envbuild.lock.model import Package
from envbuild.profile.model import Profile
from envbuild.project.requirements.model import portable
from envbuild.recipe.entries import Text
from envbuild.recipe.steps import BuildWheel

_HOOK = "envbuild_checkouts"


def checkout_variable(package: str) -> str:
    """The variable that tells the image's Python where this package's checkout is."""
    return "ENVBUILD_EDITABLE_" + package.upper().replace("-", "_")


def is_named_with_e(package: Package, profile: Profile) -> bool:
    """Whether the profile asks for an editable install of this folder or repository."""
    if not package.sha256:
        return profile.is_editable(absolute(package.location, profile.folder))
    editable = [entry for entry in (*profile.packages, *profile.extensions) if entry.editable]
    return any(portable(entry.location, profile.folder) == package.location for entry in editable)


def checkout_files(builds: Iterable[BuildWheel]) -> dict[str, Text]:
    """The start-up hook, and each local package's list of Python files, by their paths below site-packages."""
    files = {}
    for build in builds:
        if build.folder:
            listing = "".join(f"{name}\n" for name in build.folder.files if name.endswith(".py"))
            files[f"envbuild-sources/{build.package.name}"] = Text(listing.encode(errors="surrogateescape"))
    if files:
        files[f"{_HOOK}.py"] = Text((PAYLOAD / f"{_HOOK}.py").read_bytes())
        files[f"{_HOOK}.pth"] = Text(f"import {_HOOK}\n".encode())
    return files
