import pytest

from envbuild.common.masking import mask
from envbuild.oci.connection import is_insecure, origin_of
from envbuild.oci.logins import Login, find_logins
from envbuild.settings.parts import Network
from tests.rig.registries import PASSWORD, USER, auths


@pytest.fixture(autouse=True)
def no_config(write, monkeypatch):
    monkeypatch.setenv("DOCKER_CONFIG", str(write("docker/config.json", "{}").parent))
    monkeypatch.delenv("CI_REGISTRY", raising=False)


def find_login(registry):
    (login,) = find_logins(registry).found
    return login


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


def test_gitlabs_login_comes_before_the_variables(monkeypatch):
    monkeypatch.setenv("CI_REGISTRY", "r.invalid")
    monkeypatch.setenv("CI_REGISTRY_USER", "job")
    monkeypatch.setenv("DOCKER_AUTH_CONFIG", auths("r.invalid"))
    assert [login.username for login in find_logins("r.invalid").found] == ["job", USER]


@pytest.mark.parametrize("file", [".apptainer/docker-config.json", "run/containers/auth.json"])
def test_apptainers_and_podmans_logins_are_read(write, monkeypatch, tmp_path, file):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path / "run"))
    write(file, auths("r.invalid"))
    assert find_login("r.invalid") == Login(USER, PASSWORD)


def test_a_broken_variable_is_named_in_the_fix_for_a_refusal(monkeypatch):
    monkeypatch.setenv("DOCKER_AUTH_CONFIG", "{")
    assert "repair DOCKER_AUTH_CONFIG" in find_logins("r.invalid").fix("r.invalid")


def test_the_login_goes_with_an_address_that_leaves_out_the_usual_port():
    assert origin_of("https://r.invalid/v2/upload") == origin_of("https://R.invalid:443/")
    assert origin_of("https://r.invalid:5000/") != origin_of("https://r.invalid/")


@pytest.mark.parametrize(
    ("registry", "insecure"), [("127.0.0.1:5000", True), ("localhost", True), ("listed:80", True), ("10.0.0.1", False)]
)
def test_only_loopback_and_listed_registries_may_speak_plain_http(registry, insecure):
    assert is_insecure(registry, Network(insecure_registries=("listed:80",))) is insecure
