"""The copy of the user's folder, which envbuild hands to the probe beside the image."""

from __future__ import annotations

import json
import os
import tarfile
from typing import NamedTuple

# The variable that names the archive. An earlier release's probe would refuse an argument that it does not know.
ARCHIVE_VARIABLE = "ENVBUILD_PROJECT_ARCHIVE"
DESCRIPTION = "project.json"
# Where a link leads that must not be followed. Its folder does not exist either, so it cannot be written to.
NOWHERE = "/envbuild-not-copied/file"


class ProjectCopy(NamedTuple):
    """`folders` are the copies: the project's first, and then those of editable packages outside it.

    What was not copied is a link into the `originals`, which are read-only where they are here at all. `variables`
    lead editable packages to their copies. `scripts` has the path of each script file, by its name in the report.
    `from_profile` is the way from the profile to the project's folder.
    """

    folders: list[str]
    originals: list[str]
    variables: dict[str, str]
    scripts: dict[str, str]
    from_profile: str
    links: list[str]
    code_links: list[str]

    def absent(self) -> list[str]:
        """What the user's folder has and this copy cannot reach, by its path below the folder."""
        return [link for link in self.links if not os.path.exists(os.path.join(self.folders[0], link))]

    def absent_code(self) -> list[str]:
        return [link for link in self.code_links if not os.path.exists(os.path.join(self.folders[0], link))]


def unpack_project() -> ProjectCopy | None:
    """Unpack the archive beside itself, where there is room for what a training step writes. None if there is none."""
    archive = os.environ.get(ARCHIVE_VARIABLE)
    if not archive:
        return None
    top = os.path.join(os.path.dirname(archive), "project")
    with tarfile.open(archive) as tar:
        for entry in tar.getmembers():
            if entry.issym() and os.path.isabs(entry.linkname) and _is_writable(entry.linkname):
                entry.linkname = NOWHERE
        # envbuild has just written it, and its links are meant to lead outside.
        tar.extraction_filter = lambda member, path: member
        tar.extractall(top)
    with open(os.path.join(top, DESCRIPTION), encoding="utf-8") as stream:
        described = json.load(stream)
    return ProjectCopy(
        folders=[os.path.join(top, folder) for folder in described["folders"]],
        originals=described["originals"],
        variables={name: os.path.join(top, folder) for name, folder in described["variables"].items()},
        scripts=described["scripts"],
        from_profile=described["from_profile"],
        links=described["links"],
        code_links=described["code_links"],
    )


def _is_writable(path: str) -> bool:
    """A cluster's job sees the user's own folder, and not a read-only mount of it."""
    return os.path.exists(path) and not os.statvfs(path).f_flag & os.ST_RDONLY
