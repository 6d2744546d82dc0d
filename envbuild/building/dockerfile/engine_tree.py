"""What an image in the engine holds. The engine gives out no listing, so `find` makes one in a container."""

import os

from envbuild.building.assembly.copies import Folder, Tree, remembered_tree
from envbuild.common.errors import HostError
from envbuild.common.progress import Progress
from envbuild.engine.containers import container
from envbuild.engine.images import EngineImage
from envbuild.store.records import Records

_LISTING = "/.envbuild-listing"
# Three fields for each path. Only a NUL can be in no name.
_FIND = rf"find / \( -path /proc -o -path /sys \) -prune -o -fprintf {_LISTING} '%y %m %U %G\0%p\0%l\0'"
_FIELDS = 3


def tree_in_engine(image: EngineImage, records: Records, progress: Progress) -> Tree:
    return remembered_tree(image.id, lambda: _parsed(_list_files(image, progress)), records)


def _parsed(listing: str) -> Tree:
    tree, fields = Tree(), listing.split("\0")
    for start in range(0, len(fields) - _FIELDS, _FIELDS):
        status, path, target = fields[start : start + _FIELDS]
        kind, mode, user, group = status.split()
        if kind == "d":
            tree.folders[path] = Folder(int(mode, 8), (int(user), int(group)))
        elif kind == "l":
            tree.links[path] = target
        else:
            tree.files.add(path)
    return tree


def _list_files(image: EngineImage, progress: Progress) -> str:
    # By the system's own path, since the image's may lead to another `find`, or to none.
    variables = {"NVIDIA_VISIBLE_DEVICES": "void", "PATH": os.defpath}
    command, host = ["/bin/sh", "-c", _FIND], {"network_mode": "none"}
    with container(image.engine, image.id, command, host, environment=variables, user="0") as running:
        running.start()
        running.wait(progress)
        listing = running.read(_LISTING)
        if not listing:
            raise HostError(f"the base's files cannot be listed: {running.logs().strip()}", "give it GNU findutils")
    return os.fsdecode(listing)
