import docker
import pytest
import requests

from envbuild import HostError
from envbuild.common.progress import SILENT
from envbuild.engine.client import Endpoint, Engine, find_endpoint
from envbuild.engine.transfers import ImageMissing, follow_transfer, push
from envbuild.oci.connection import AccessDenied
from envbuild.oci.reference import Reference

IMAGE = Reference("r.invalid/a", "1")


@pytest.mark.parametrize(
    ("text", "kind"),
    [("no basic auth credentials", AccessDenied), ("manifest unknown", ImageMissing), ("EOF", HostError)],
)
def test_a_failure_in_the_stream_is_raised(text, kind):
    with pytest.raises(kind):
        follow_transfer([{"status": "Preparing"}, {"errorDetail": {"message": text}}], IMAGE, 60, SILENT)


def test_podmans_early_refusal_of_a_push_is_read():
    response = requests.Response()
    response.status_code, response._content = 500, b'{"errorDetail": {"message": "authentication required"}}'
    api = docker.APIClient("unix:///no-engine", version="1.41")
    api.send = lambda request, **options: response
    with pytest.raises(AccessDenied, match="authentication required"):
        push(Engine(api, Endpoint(""), 60), IMAGE, SILENT)


def test_repeated_events_and_retries_are_not_progress():
    events = [{"status": "Waiting"}, {"status": "Waiting"}, {"status": "Retrying in 5 seconds"}, {"status": "Pushed"}]
    assert follow_transfer(events, IMAGE, 60, SILENT) == "Waiting\nPushed"


def test_docker_host_names_the_engine(monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", "unix:///mine")
    assert find_endpoint().host == "unix:///mine"
