import importlib.util
import os
from pathlib import Path

import pytest

from envbuild.payload import install


@pytest.fixture(autouse=True)
def site(tmp_path, monkeypatch):
    monkeypatch.setattr(install, "SITE", str(tmp_path))


def test_nvrtc_and_its_builtins_are_linked_beside_cudnn(write):
    nvrtc = write("nvidia/cuda_nvrtc/lib/libnvrtc.so.11.2")
    builtins = write("nvidia/cuda_nvrtc/lib/libnvrtc-builtins.so.11.7")
    folder = write("nvidia/cudnn/lib/libcudnn_cnn_infer.so.8").parent
    links = {Path(link): Path(link).resolve() for link in install.link_nvrtc()}
    assert links == {folder / "libnvrtc.so": nvrtc, folder / builtins.name: builtins}


def test_builtins_that_are_beside_cudnn_already_are_left_alone(write):
    for name in ("libnvrtc-672ee683.so.11.2", "libnvrtc-builtins.so.11.7", "libcudnn_cnn_infer.so.8"):
        write(f"torch/lib/{name}")
    assert [os.path.basename(link) for link in install.link_nvrtc()] == ["libnvrtc.so"]


def test_cudnn_9_needs_no_link(write):
    write("nvidia/cuda_nvrtc/lib/libnvrtc.so.12")
    write("nvidia/cudnn/lib/libcudnn.so.9")
    assert install.link_nvrtc() == []


def test_only_modules_that_compile_get_bytecode(write):
    files = [write("good.py", "x = 1"), write("template.py", "{% if %}"), write("bin/tool.py"), write("data.txt")]
    assert install.compile_bytecode([str(file) for file in files]) == [importlib.util.cache_from_source(files[0])]


def test_bytecode_does_not_depend_on_the_number_of_cores(write, monkeypatch):
    # In one process, the name in the first file would change how the second one's text is written.
    sources = [str(write("a.py", "é = 1")), str(write("b.py", "x = 'é'"))]

    def bytecode(cores):
        monkeypatch.setattr(os, "cpu_count", lambda: cores)
        return [Path(path).read_bytes() for path in install.compile_bytecode(sources)]

    assert bytecode(cores=1) == bytecode(cores=8)


def test_a_staged_file_is_the_installed_one_under_its_whole_path(write, tmp_path):
    installed = write("env/a.py")
    install.link_below(str(tmp_path / "staging"), [str(installed), str(installed), str(tmp_path / "absent")])
    assert installed.samefile(f"{tmp_path}/staging{installed}")
