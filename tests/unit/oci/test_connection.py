from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs

import pytest

from envbuild.common.errors import HostError
from envbuild.oci.connection import Connection, origin_of
from envbuild.oci.reference import Reference
from envbuild.settings import Settings
from tests.rig.mirrors import serving


class OAuthRegistry(BaseHTTPRequestHandler):
    def answer(self, status, body=b"{}"):
        self.send_response(status)
        realm = f"http://127.0.0.1:{self.server.server_port}/token"
        self.send_header("WWW-Authenticate", self.server.challenge.format(realm=realm))
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        self.answer(200 if self.headers["Authorization"] == "Bearer granted" else 401)

    def do_POST(self):
        self.server.form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        self.answer(200, b'{"access_token": "granted"}')


@pytest.fixture
def form_for(monkeypatch):
    """Logs in to a registry that sends this challenge, and gives what its token service was asked."""

    def form_for(challenge, extra_scope=""):
        server = ThreadingHTTPServer(("127.0.0.1", 0), OAuthRegistry)
        server.challenge = challenge
        with serving(server) as address:
            monkeypatch.setenv("DOCKER_AUTH_CONFIG", f'{{"auths": {{"{address}": {{"identitytoken": "mine"}}}}}}')
            connection = Connection(Reference(f"{address}/a"), Settings().network)
            connection.call("GET", "manifests/1", extra_scope=extra_scope)
        return server.form

    return form_for


def test_oauth_gets_its_scopes_in_one_field(form_for):
    form = form_for('Bearer realm="{realm}",scope="repository:a:pull"', extra_scope="repository:b:pull")
    assert (form["scope"], form["refresh_token"]) == (["repository:a:pull repository:b:pull"], ["mine"])


@pytest.mark.parametrize(
    "challenge",
    [
        'Bearer realm="{realm}",service="registry",scope="repository:a:pull,push"',
        'bearer Realm="{realm}", service=registry, scope="repository:a:pull,push", error',
        'Bearer realm="{realm}",service="registry",scope="repository:a:pull,push", Basic realm="other"',
    ],
)
def test_a_challenge_is_read_as_http_defines_it(form_for, challenge):
    form = form_for(challenge)
    assert (form["service"], form["scope"]) == (["registry"], ["repository:a:pull,push"])


@pytest.mark.parametrize("challenge", ["Bearer", "Bearer realm", 'Bearer service="registry"'])
def test_a_challenge_with_no_realm_is_explained(form_for, challenge):
    with pytest.raises(HostError, match="no safe place to log in"):
        form_for(challenge)


def test_an_address_without_the_usual_port_is_the_same_registry():
    assert origin_of("https://r.invalid/v2/uploads") == origin_of("https://r.invalid:443/")
    assert origin_of("https://r.invalid/") != origin_of("https://r.invalid:5000/")
