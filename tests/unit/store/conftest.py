import pytest

from envbuild.common.progress import SILENT
from envbuild.settings.parts import Network
from envbuild.store.downloads import Store
from envbuild.store.net import Http


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def store(cache):
    return Store(cache, Http(Network()), SILENT)
