"""The registry client, against a loopback server that misbehaves."""

import io
import json
import socket
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from urllib3.util import Retry

from envbuild import HostError
from envbuild.common.progress import SILENT
from envbuild.oci import connection, registry
from envbuild.oci.connection import AccessDenied
from envbuild.oci.manifest import digest_of
from envbuild.oci.reference import Reference
from envbuild.oci.registry import Repository
from envbuild.oci.uploads import Uploads
from envbuild.settings.parts import Network
from tests.rig.mirrors import serving

REFERRERS = "/v2/a/referrers/sha256:1"
LOGIN_PAGE = (200, b"<html><body>Sign in</body></html>", {"Content-Type": "text/html"})
TOO_MANY = (429, b'{"errors": [{"code": "TOOMANYREQUESTS", "message": "pull rate limit"}]}', {})


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def handle(self):
        if self.connection.recv(1, socket.MSG_PEEK) == b"\x16":  # the client tries TLS first
            self.connection.recv(65536)
            self.connection.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")
        else:
            super().handle()

    def answer(self, status, body=b"", headers=()):
        self.send_response(status)
        for name, value in {"Content-Length": str(len(body)), **dict(headers)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def read_body(self):
        return self.rfile.read(int(self.headers["Content-Length"]))

    def do_GET(self):
        self.answer(*self.server.answers.get(self.path, (404,)))

    do_HEAD = do_GET

    def do_POST(self):
        self.answer(202, headers={"Location": "/v2/a/blobs/uploads/1"})

    def do_PUT(self):
        self.server.puts.append(self.path)
        self.server.take_upload(self)


@pytest.fixture
def remote(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("DOCKER_CONFIG", "no-logins")
    monkeypatch.setattr(Retry, "sleep", lambda *arguments: None)
    monkeypatch.setattr(registry, "_PAUSE_SECONDS", 0)
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.answers, server.puts, server.ended = {}, [], threading.Event()
    with serving(server) as address:
        server.reference = Reference(f"{address}/a")
        server.repository = Repository(server.reference, Network())
        yield server
        server.ended.set()


@dataclass(frozen=True)
class Blob:
    digest: str
    size: int

    def open(self):
        return io.BytesIO(bytes(self.size))


@pytest.mark.parametrize("size", [10, 30_000_000], ids=["no answer", "not read"])
def test_a_stalled_upload_waits_out_the_limit_once(remote, size):
    remote.take_upload = lambda handler: remote.ended.wait()
    layers = [Blob(f"sha256:{number}", size) for number in range(9)]
    with Uploads(remote.reference, Network(timeout=1), SILENT) as uploads:
        for layer in layers:
            uploads.start(layer)
        with pytest.raises(HostError, match="made no progress for 1 s"):
            uploads.finish(layers)
    assert len(remote.puts) == len(set(remote.puts)) <= 3


@pytest.mark.parametrize("status", [201, 400])
def test_only_a_blob_that_has_arrived_counts_as_sent(remote, status):
    def take_upload(handler):
        handler.read_body()
        handler.answer(status)

    remote.take_upload = take_upload
    with Uploads(remote.reference, Network(), SILENT) as uploads:
        uploads.start(Blob("sha256:1", 10))
        uploads.wait()
        assert (uploads.has_sent("sha256:1"), uploads.has_sent("sha256:2")) == (status == 201, False)


def test_a_large_blob_gets_longer_than_the_limit_to_be_committed(remote, monkeypatch):
    def commit_slowly(handler):
        handler.read_body()
        remote.ended.wait(1.5)
        handler.answer(201)

    remote.take_upload = commit_slowly
    monkeypatch.setattr(connection, "_SLOWEST_COMMIT", 1)
    Repository(remote.reference, Network(timeout=1)).put_blob(bytes(100))
    assert len(remote.puts) == 1


def test_a_blob_that_was_committed_behind_a_gateways_timeout_is_not_sent_again(remote):
    def time_out(handler):
        remote.answers[f"/v2/a/blobs/{digest_of(handler.read_body())}"] = (200,)
        handler.answer(504)

    remote.take_upload = time_out
    remote.repository.put_blob(b"layer")
    assert len(remote.puts) == 1


def test_an_upload_that_fails_is_tried_three_times_in_all(remote):
    remote.take_upload = lambda handler: (handler.read_body(), handler.answer(503))
    with pytest.raises(HostError, match="HTTP 503"):
        remote.repository.put_blob(b"layer")
    assert len(remote.puts) == 3


def page(digest, following=""):
    links = {"Link": f'<{following}>; rel="next"'} if following else {}
    return 200, json.dumps({"schemaVersion": 2, "manifests": [{"digest": digest}]}).encode(), links


@pytest.mark.parametrize("link", ["?page=2", f"{REFERRERS}?page=2"])
def test_every_page_of_referrers_is_read(remote, link):
    remote.answers |= {REFERRERS: page("first", link), f"{REFERRERS}?page=2": page("second")}
    assert [entry.digest for entry in remote.repository.referrers("sha256:1")] == ["first", "second"]


@pytest.mark.parametrize("answer", [(404, *LOGIN_PAGE[1:]), (200, b'{"schemaVersion": 2, "manifests": null}')])
def test_a_registry_may_have_no_referrers(remote, answer):
    remote.answers[REFERRERS] = answer
    assert remote.repository.referrers("sha256:1") == []


@pytest.mark.parametrize(
    "answer", [LOGIN_PAGE, (200, b""), (200, b"[]"), (200, b'{"errors": []}'), (200, b'{"manifests": [{}]}')]
)
def test_something_else_than_a_list_of_referrers_is_not_an_empty_list(remote, answer):
    remote.answers[REFERRERS] = answer
    with pytest.raises(HostError, match=r"list of referrers .* cannot be read"):
        remote.repository.referrers("sha256:1")


@pytest.mark.parametrize("second", [(400,), (401,), (403,), (404,), (500,), LOGIN_PAGE, page("again", REFERRERS)])
def test_a_list_of_referrers_that_breaks_off_is_an_error(remote, second):
    remote.answers |= {REFERRERS: page("first", "?page=2"), f"{REFERRERS}?page=2": second}
    with pytest.raises(HostError, match=r"list of referrers .* cannot be read"):
        remote.repository.referrers("sha256:1")


def test_a_list_of_tags_that_breaks_off_is_not_taken_for_one_that_is_denied(remote):
    remote.answers["/v2/a/tags/list"] = (200, b'{"tags": ["a"]}', {"Link": '<?last=a>; rel="next"'})
    remote.answers["/v2/a/tags/list?last=a"] = (403,)
    with pytest.raises(HostError, match="page 2 has HTTP 403") as raised:
        remote.repository.tags()
    assert not isinstance(raised.value, AccessDenied)


@pytest.mark.parametrize("limited", ["/v2/a/manifests/1", "/token?service="])
def test_a_rate_limit_gets_the_advice_to_log_in_or_to_use_a_mirror(remote, limited):
    challenge = {"WWW-Authenticate": f'Bearer realm="http://{remote.reference.registry}/token"'}
    remote.answers |= {"/v2/a/manifests/1": (401, b"", challenge), limited: TOO_MANY}
    with pytest.raises(HostError, match=r"(?s)TOOMANYREQUESTS.*docker login.*ENVBUILD_REGISTRY_MIRROR"):
        remote.repository.digest_of("1")
