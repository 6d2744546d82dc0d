import pytest

from envbuild.building.routes.choice import Routes
from envbuild.session.context import Context
from tests.unit.memory_registry import memory_repository
from tests.unit.routes.fake import FakeRoute

REPOSITORY = "registry.invalid/team/a"


@pytest.fixture
def registry(monkeypatch):
    repository = memory_repository(REPOSITORY)
    monkeypatch.setattr(Context, "repository", lambda self, reference: repository)
    return repository


@pytest.fixture
def use_routes(monkeypatch):
    """Give every context these routes. The second is the fallback."""

    def use_routes(preferred, fallback=None):
        searched = [preferred, fallback] if fallback else [preferred]
        monkeypatch.setattr(Context, "routes", Routes(preferred, fallback, searched))

    return use_routes


@pytest.fixture
def route(use_routes, registry):
    route = FakeRoute(registry)
    use_routes(route)
    return route


@pytest.fixture
def profile(golden):
    return golden(image=REPOSITORY)
