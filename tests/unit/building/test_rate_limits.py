import pytest

from envbuild.building.failures import explain_failure


@pytest.mark.parametrize(
    "line",
    [
        "toomanyrequests: You have reached your pull rate limit.",
        "ERROR: failed to resolve source metadata for docker.io/nvidia/cuda:1: 429 Too Many Requests",
    ],
)
def test_a_registrys_limit_in_a_build_is_the_hosts_fault(line):
    error = explain_failure([line])
    assert error.status == 3 and "docker login" in error.fix


def test_another_servers_limit_in_a_step_is_not_blamed_on_the_registry():
    assert "docker login" not in explain_failure(["curl: (22) 429 Too Many Requests"]).fix
