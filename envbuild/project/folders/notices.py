"""What a user is told about a folder that goes in: what stays out, and what they may not expect to go in."""

import os
import subprocess
from collections.abc import Iterator
from pathlib import PurePosixPath

from envbuild.common.files import display_path, human_size
from envbuild.common.printable import first_few
from envbuild.common.processes import run_program
from envbuild.project.folders.listing import Listing, Remark

_NAMES_SHOWN = 8


def notices(listing: Listing) -> Iterator[str]:
    """The warnings about one listed folder, each a line of text."""
    folder = display_path(listing.folder)
    remarks = dict(listing.remarks)
    remarks.pop(Remark.OWN_OUTPUT, None)
    if names := remarks.pop(Remark.LINK_OUTSIDE, None):
        yield (
            f"{folder} has links that point outside it, and they go in as links: {first_few(names, _NAMES_SHOWN)}. "
            "For what a link leads to, name the link itself under `copy`"
        )
    if names := remarks.pop(Remark.CODE_WITH_SECRET, None):
        yield (
            f"code in {folder} holds a private key or a token, and goes in, since it is code: "
            f"{first_few(names, _NAMES_SHOWN)}. Have it read a variable, and pass that with `envbuild run -e NAME`"
        )
    if remarks:
        kinds = "; ".join(f"{remark.value} ({first_few(names, _NAMES_SHOWN)})" for remark, names in remarks.items())
        yield f"left out of {folder}: {kinds}. To have one go in, name it under `copy`, or as `!PATH` under `ignore`"
    if not listing.files and not remarks and any(listing.folder.iterdir()):
        yield f"nothing in {folder} goes in; look at .dockerignore and `ignore`"
    if ignored := _ignored_by_git(listing):
        size = human_size(sum(listing.files[name].path.lstat().st_size for name in ignored))
        yield (
            f"files of {folder} that git ignores go in all the same ({size}): {first_few(ignored, _NAMES_SHOWN)}. "
            "To leave them out, list them in .dockerignore or under `ignore`"
        )


def outputs_left_out(listing: Listing) -> str:
    """A line that names envbuild's own outputs in the folder. Empty if there are none."""
    names = listing.remarks.get(Remark.OWN_OUTPUT)
    if not names:
        return ""
    return f"left out of {display_path(listing.folder)}: {Remark.OWN_OUTPUT.value} ({first_few(names, _NAMES_SHOWN)})"


def _ignored_by_git(listing: Listing) -> list[str]:
    """The listed files that git ignores. Empty if the folder is in no repository, or git is missing."""
    command = ["git", "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"]
    try:
        done = run_program(command, folder=listing.folder, timeout=60)
    except (OSError, subprocess.TimeoutExpired):
        return []
    ignored = {PurePosixPath(entry) for entry in done.stdout.split("\0") if entry}
    if not ignored:
        return []
    names = []
    for name, local in listing.files.items():
        path = PurePosixPath(os.fsencode(name).decode(errors="replace"))  # as git's output was decoded
        if not ignored.isdisjoint([path, *path.parents]) and not local.path.is_dir():
            names.append(name)
    return names
