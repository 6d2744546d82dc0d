from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs

from envbuild.oci.connection import Connection, origin_of
from envbuild.oci.reference import Reference
from envbuild.settings import Settings
from tests.rig.mirrors import serving


class OAuthRegistry(BaseHTTPRequestHandler):
    def answer(self, status, body=b"{}"):
        self.send_response(status)
        realm = f"http://127.0.0.1:{self.server.server_port}/token"
        self.send_header("WWW-Authenticate", f'Bearer realm="{realm}",scope="repository:a:pull"')
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        self.answer(200 if self.headers["Authorization"] == "Bearer granted" else 401)

    def do_POST(self):
        self.server.form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        self.answer(200, b'{"access_token": "granted"}')


def test_oauth_gets_its_scopes_in_one_field(monkeypatch):
    server = ThreadingHTTPServer(("127.0.0.1", 0), OAuthRegistry)
    with serving(server) as address:
        monkeypatch.setenv("DOCKER_AUTH_CONFIG", f'{{"auths": {{"{address}": {{"identitytoken": "mine"}}}}}}')
        connection = Connection(Reference(f"{address}/a"), Settings().network)
        connection.call("GET", "manifests/1", extra_scope="repository:b:pull")
    assert (server.form["scope"], server.form["refresh_token"]) == (["repository:a:pull repository:b:pull"], ["mine"])


def test_an_address_without_the_usual_port_is_the_same_registry():
    assert origin_of("https://r.invalid/v2/uploads") == origin_of("https://r.invalid:443/")
    assert origin_of("https://r.invalid/") != origin_of("https://r.invalid:5000/")
