import io
import tarfile
from types import SimpleNamespace

import pytest

from envbuild import InputError
from envbuild.building.assembly.copies import Folder, Tree
from envbuild.building.assembly.links import library_links
from envbuild.common.local_files import Local
from envbuild.recipe.entries import LocalFolder
from envbuild.recipe.steps import Copy

SITE = "/opt/env/lib/python3.11/site-packages/"


def links(*paths):
    found = library_links([SITE + path for path in paths], "3.11")
    return {link.removeprefix(SITE): target.removeprefix(SITE) for link, target in found.items()}


def test_each_library_of_nvidias_wheels_is_linked_in_one_folder():
    found = links("nvidia/cu13/lib/libnvrtc.so.13", "nvidia/cudnn/lib/libcudnn.so.9", "other/lib/libz.so.1")
    assert found == {
        "/opt/env/nvidia/libnvrtc.so.13": "nvidia/cu13/lib/libnvrtc.so.13",
        "/opt/env/nvidia/libcudnn.so.9": "nvidia/cudnn/lib/libcudnn.so.9",
    }


def test_nvrtc_and_its_builtins_are_linked_beside_cudnn_8():
    nvrtc, builtins = "nvidia/cuda_nvrtc/lib/libnvrtc.so.11.2", "nvidia/cuda_nvrtc/lib/libnvrtc-builtins.so.11.7"
    found = links(nvrtc, builtins, "nvidia/cudnn/lib/libcudnn_cnn_infer.so.8")
    for folder in ("nvidia/cudnn/lib", "/opt/env/nvidia"):
        assert (found[f"{folder}/libnvrtc.so"], found[f"{folder}/libnvrtc-builtins.so.11.7"]) == (nvrtc, builtins)


def test_builtins_that_are_beside_cudnn_already_are_left_alone():
    names = ("libnvrtc-672ee683.so.11.2", "libnvrtc-builtins.so.11.7", "libcudnn_cnn_infer.so.8")
    assert list(links(*(f"torch/lib/{name}" for name in names))) == ["torch/lib/libnvrtc.so"]


@pytest.fixture
def tree():
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w") as tar:
        for name, mode, target in (("tmp", 0o1777, ""), ("usr/bin", 0o755, ""), ("bin", 0, "usr/bin"), ("o", 0, "/o")):
            entry = tarfile.TarInfo(name)
            entry.type, entry.mode, entry.linkname = tarfile.SYMTYPE if target else tarfile.DIRTYPE, mode, target
            tar.addfile(entry)
    return Tree([SimpleNamespace(digest="", open=lambda: io.BytesIO(data.getvalue()))])


def test_a_copy_goes_round_the_bases_links_and_keeps_its_folders_modes(tree, write):
    tool = Local(write("overlay/bin/tool"))
    overlay = LocalFolder({"bin": Local(tool.path.parent), "bin/tool": tool})
    assert tree.place(Copy(overlay, "/")) == {"/usr": Folder(), "/usr/bin": Folder(), "/usr/bin/tool": tool}
    assert tree.place(Copy(tool, "/tmp/x")) == {"/tmp": Folder(0o1777), "/tmp/x": tool}


@pytest.mark.parametrize(("destination", "said"), [("/tmp", "folder"), ("/o/x", "loop"), ("/app/.wh.x", "deletes")])
def test_a_copy_that_cannot_be_made_is_refused(tree, write, destination, said):
    with pytest.raises(InputError, match=said):
        tree.place(Copy(Local(write("file")), destination))


def test_a_file_goes_into_a_folder_that_is_there_and_else_takes_its_name(tree, write):
    tool = Local(write("tool"))
    assert tree.place(Copy(tool, "/bin", "tool.sh"))["/usr/bin/tool.sh"] == tool
    assert tree.place(Copy(tool, "/new", "tool.sh")) == {"/new": tool}
    with pytest.raises(InputError, match="a folder in place of the file /new"):
        tree.place(Copy(tool, "/new/below", "tool.sh"))


def test_layers_of_packages_name_the_folders_that_they_reset_and_cannot_cover_a_link(tree):
    assert tree.reset_by(["/tmp/", "/usr/bin/", "/new/"]) == {"/tmp": Folder(0o1777)}
    with pytest.raises(InputError, match="/bin as a link"):
        tree.reset_by(["/bin/"])
