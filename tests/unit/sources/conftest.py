import pytest

from envbuild.common.progress import SILENT
from envbuild.settings.parts import Indexes, Network
from envbuild.sources.indexes import Sources
from envbuild.store.downloads import Store
from envbuild.store.net import Http


@pytest.fixture
def sources_with(server, profile_with, tmp_path):
    """The sources of a profile with these lines, at a site whose indexes are all on the server."""

    def sources_with(text="", mirrors=None, **addresses):
        indexes = Indexes(f"{server.url}/simple", f"{server.url}/whl", f"{server.url}/conda", **addresses)
        store = Store(tmp_path / "cache", Http(Network(mirrors=mirrors or {})), SILENT)
        return Sources(profile_with(text), indexes, store)

    return sources_with
