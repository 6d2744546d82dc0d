from pathlib import Path

import pytest

from tests.rig.mirrors import serve_mirrors
from tests.rig.site import Site


def pytest_addoption(parser):
    parser.addoption("--large", action="store_true", help="also run the slowest cases")
    parser.addoption(
        "--engine-path", action="append", default=[], type=Path, help="a folder with another dockerd or containerd"
    )
    parser.addoption("--containerd-store", action="store_true", help="give the engine the containerd image store")


def _group_of(item):
    """Its place in the queue, and the name of the tests that must share a worker.

    Each worker has an engine of its own, so the tests of one real torch stay together. They take longest, and go first.
    The unit tests fill the minute in which those wait for the base.
    """
    if "real_2" in item.fixturenames:
        return 0, "torch-2"
    if "real" in item.fixturenames:
        return 1, "torch-1"
    file = f"{item.path.parent.name}-{item.path.stem}"
    if "engine" in item.fixturenames:
        return 3, file
    return 2, f"{file}-without-engine"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        item.add_marker(pytest.mark.xdist_group(_group_of(item)[1]))
        if item.get_closest_marker("large") and not config.getoption("--large"):
            item.add_marker(pytest.mark.skip(reason="needs --large"))
    items.sort(key=lambda item: _group_of(item)[0])


def pytest_configure(config):
    config.addinivalue_line("markers", "xdist_group: known here too, for a run without pytest-xdist")


@pytest.fixture
def mirrors(mirror_root):
    with serve_mirrors(mirror_root) as served:
        yield served


@pytest.fixture
def laptop(tmp_path):
    """No engine, no GPU and no index."""
    return Site(tmp_path, ENVBUILD_INDEX_URL="http://127.0.0.1:9", ENVBUILD_CONDA_URL="http://127.0.0.1:9")
