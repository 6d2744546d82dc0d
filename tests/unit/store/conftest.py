import pytest

from envbuild.common.progress import SILENT
from envbuild.settings.parts import Network
from envbuild.store.downloads import Store
from envbuild.store.net import Http
from tests.unit.store.server import running_server


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with running_server() as server:
        yield server


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def store(cache):
    return Store(cache, Http(Network()), SILENT)
