"""The script that a Dockerfile runs puts files where an assembled layer has them."""

import os

import pytest

from envbuild import InputError
from envbuild.building.assembly.copies import Folder, Tree
from envbuild.common.local_files import Local
from envbuild.payload.merge_copy import merge
from envbuild.recipe.entries import LocalFolder
from envbuild.recipe.steps import Copy


def tree_of(root):
    tree = Tree()
    for path in (*root.parents[:-1], root, *root.rglob("*")):
        if path.is_symlink():
            tree.links[str(path)] = os.readlink(path)
        elif path.is_dir():
            tree.folders[str(path)] = Folder(path.stat().st_mode & 0o7777)
        else:
            tree.files.add(str(path))
    return tree


@pytest.mark.parametrize("destination", ["", "new", "new/deep", "inner", "link", "alias", "file", "dangling", "file/x"])
@pytest.mark.parametrize("source", ["one", "folder", "clash"])
def test_both_agree(write, tmp_path, source, destination):
    root = write("root/file").parent
    write("root/inner/old").parent.chmod(0o1777)
    for name, target in {"link": "inner", "alias": "file", "dangling": "inner/nothing"}.items():
        (root / name).symlink_to(target)
    for name in ("one", "folder/link/a", "folder/inner/b", "folder/alias", "folder/more/c", "clash/inner"):
        write(name, "new")
    path = tmp_path / source
    files = LocalFolder({str(file.relative_to(path)): Local(file) for file in sorted(path.rglob("*"))})
    tree, target = tree_of(root), str(root / destination)
    try:
        tree.place(Copy(files, target) if path.is_dir() else Copy(Local(path), target, source))
    except InputError as refusal:
        with pytest.raises(SystemExit) as stop:
            merge(str(path), target, source)
        assert stop.value.code == refusal.message
    else:
        merge(str(path), target, source)
        assert vars(tree_of(root)) == vars(tree)
