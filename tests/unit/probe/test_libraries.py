import pytest

from envbuild.probe import libraries
from envbuild.probe.outcomes import Context
from envbuild.probe.worker import run_check


def status_of(check):
    return run_check(lambda: check(Context({}, {})), on_gpu=False)["status"]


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


@pytest.mark.parametrize(("path", "status"), [("/cuda/compat", "warn"), ("/cuda/compat:/cuda/stubs/", "fail")])
def test_a_folder_that_can_hide_the_driver(monkeypatch, path, status):
    monkeypatch.setenv("LD_LIBRARY_PATH", path)
    assert status_of(libraries.check_loader_path) == status


def test_the_hint_names_the_file_that_shadows(write, monkeypatch):
    own, other = write("wheel/libcudnn.so.8", "own"), write("system/libcudnn.so.8", "other")
    monkeypatch.setattr(libraries, "bundled", lambda: {own.name: str(own)})
    monkeypatch.setenv("LD_LIBRARY_PATH", str(other.parent))
    assert libraries.shadowing_hint().startswith(f". {other} shadows {own}: ")
