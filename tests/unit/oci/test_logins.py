import pytest

from envbuild import HostError
from envbuild.common.masking import mask
from envbuild.oci.connection import is_insecure
from envbuild.oci.logins import Login, find_login
from envbuild.settings.parts import Network
from tests.rig.registries import PASSWORD, USER, auths


@pytest.fixture(autouse=True)
def no_config(write, monkeypatch):
    monkeypatch.setenv("DOCKER_CONFIG", str(write("docker/config.json", "{}").parent))
    monkeypatch.delenv("CI_REGISTRY", raising=False)


def test_there_is_no_login_by_default():
    assert find_login("r.invalid") == Login()


def test_the_docker_config_gives_a_login_whose_password_is_then_masked(write):
    write("docker/config.json", auths("r.invalid"))
    assert find_login("r.invalid") == Login(USER, PASSWORD)
    assert mask(PASSWORD) == "***"


def test_gitlabs_login_serves_only_gitlabs_registry(monkeypatch):
    monkeypatch.setenv("CI_REGISTRY", "r.invalid")
    monkeypatch.setenv("CI_REGISTRY_USER", "job")
    assert (find_login("r.invalid").username, find_login("other.invalid").username) == ("job", "")


def test_a_broken_variable_is_named(monkeypatch):
    monkeypatch.setenv("DOCKER_AUTH_CONFIG", "{")
    with pytest.raises(HostError, match="DOCKER_AUTH_CONFIG"):
        find_login("r.invalid")


@pytest.mark.parametrize(
    ("registry", "insecure"), [("127.0.0.1:5000", True), ("localhost", True), ("listed:80", True), ("10.0.0.1", False)]
)
def test_only_loopback_and_listed_registries_may_speak_plain_http(registry, insecure):
    assert is_insecure(registry, Network(insecure_registries=("listed:80",))) is insecure
