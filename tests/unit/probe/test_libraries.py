import sys
from types import SimpleNamespace

import pytest

from envbuild.probe.checks import libraries, torch_build
from envbuild.probe.outcomes import CheckContext
from envbuild.probe.runner.worker import run_check


def status_of(check, **expected):
    return run_check(lambda: check(CheckContext(expected, {})), on_gpu=False)["status"]


@pytest.mark.parametrize(
    ("name", "content", "status"),
    [
        ("libcudnn.so.8", "other", "fail"),
        ("libcudnn.so.8", "own", "pass"),
        ("libcublas.so.11", "other", "warn"),
        ("libcudart.so.11", "other", "pass"),
    ],
)
def test_a_library_that_was_loaded_in_place_of_the_wheels(write, monkeypatch, name, content, status):
    monkeypatch.setattr(libraries, "bundled", lambda: {name: str(write(f"wheel/{name}", "own"))})
    monkeypatch.setattr(libraries, "loaded", lambda: [str(write(f"system/{name}.1", content))])
    assert status_of(libraries.check_cuda_libraries) == status


@pytest.mark.parametrize(("path", "status"), [("compat", "warn"), ("compat:stubs/", "fail"), ("gone/compat", "pass")])
def test_a_folder_that_can_hide_the_driver(write, monkeypatch, path, status):
    write("compat/libcuda.so.1")
    monkeypatch.setenv("LD_LIBRARY_PATH", path)
    assert status_of(libraries.check_loader_path) == status


@pytest.mark.parametrize(("is_kept", "status"), [(False, "fail"), (True, "pass"), (None, "pass")])
def test_compatibility_libraries_that_came_back_fail_the_image(write, monkeypatch, is_kept, status):
    monkeypatch.setattr(libraries, "_COMPAT", str(write("compat/libcuda.so.570.26").parent))
    assert status_of(libraries.check_loader_path, cuda_compat=is_kept) == status


@pytest.mark.parametrize(
    ("expected", "status"),
    [({}, "warn"), ({"packages": {}}, "fail"), ({"packages": {}, "skip_imports": ["torchvision"]}, "warn")],
)
def test_a_torchvision_with_no_cuda_kernels_fails_our_images(monkeypatch, expected, status):
    operators = SimpleNamespace(nms=lambda *arguments: SimpleNamespace(tolist=lambda: [0, 2]))
    torchvision = SimpleNamespace(__version__="0.19.1", ops=operators, version=SimpleNamespace(cuda=None))
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(tensor=list))
    monkeypatch.setattr(torch_build, "_import_if_installed", lambda name, context: torchvision)
    context = CheckContext(expected, {"torch": "2.4.1"})
    assert run_check(lambda: torch_build.check_torchvision(context), on_gpu=False)["status"] == status


def test_the_hint_names_the_file_that_shadows(write, monkeypatch):
    own, other = write("wheel/libcudnn.so.8", "own"), write("system/libcudnn.so.8", "other")
    monkeypatch.setattr(libraries, "bundled", lambda: {own.name: str(own)})
    monkeypatch.setenv("LD_LIBRARY_PATH", str(other.parent))
    assert libraries.shadowing_hint().startswith(f". {other} shadows {own}: ")
