"""The command as a user runs it, for all that needs no engine."""

import pytest

from tests.rig import made_up_sources
from tests.rig.site import Site


@pytest.fixture(scope="session")
def mirror_root(tmp_path_factory):
    root = tmp_path_factory.mktemp("mirrors")
    made_up_sources.fill(root)
    return root


@pytest.fixture(scope="session")
def bases():
    with made_up_sources.serve_bases() as address:
        yield address


@pytest.fixture
def site(tmp_path, mirrors, bases):
    """It can lock, and cannot build."""
    return Site(tmp_path / "work", **mirrors.settings(), ENVBUILD_REGISTRY_MIRROR=bases)
