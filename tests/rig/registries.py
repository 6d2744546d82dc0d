"""The real registry behind a password, behind bearer tokens, and behind a link that breaks."""

import base64
import json
import select
import socket
import socketserver
import subprocess
import time
import uuid
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from scripts.private_engine import private_registry
from tests.rig.mirrors import serving

USER, PASSWORD = "tester", "s3cret-Passw0rd"


def auths(registry, password=PASSWORD, user=USER):
    return json.dumps({"auths": {registry: {"auth": base64.b64encode(f"{user}:{password}".encode()).decode()}}})


def certificate(folder):
    """Return a CA's certificate, and a certificate and key for 127.0.0.1 that it signed."""
    folder.mkdir(parents=True, exist_ok=True)
    request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "2"]
    usage = ["-addext", "keyUsage=keyCertSign,digitalSignature"]
    leaf = [
        "-addext",
        "subjectAltName=IP:127.0.0.1",
        "-addext",
        "basicConstraints=CA:FALSE",
        "-CA",
        "ca.pem",
        "-CAkey",
        "ca.key",
    ]
    for name, more in (("ca", usage), ("leaf", leaf)):
        command = [*request, "-subj", f"/CN={name}", "-keyout", f"{name}.key", "-out", f"{name}.pem", *more]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return folder / "ca.pem", (folder / "leaf.pem", folder / "leaf.key")


@contextmanager
def basic_registry(folder):
    folder.mkdir(parents=True)
    subprocess.run(["htpasswd", "-Bbc", "-C4", folder / "users", USER, PASSWORD], check=True, capture_output=True)
    with private_registry(folder, {"htpasswd": {"realm": "tests", "path": str(folder / "users")}}) as address:
        yield address


class _Tokens(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_POST(self):
        self.send_error(405)  # containerd asks for OAuth first

    def do_GET(self):
        allowed = self.headers["Authorization"] == "Basic " + base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
        body = json.dumps({"token": self.token()}).encode() if allowed else b"{}"
        self.send_response(200 if allowed else 401)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def token(self):
        def encoded(data):
            return base64.urlsafe_b64encode(data).rstrip(b"=")

        server, scopes = (
            self.server,
            [scope.split(":") for scope in parse_qs(urlsplit(self.path).query).get("scope", [])],
        )
        to_engine = self.headers["User-Agent"].startswith(("docker/", "containerd/"))
        expired = server.expired.get("engine" if to_engine else "envbuild", 0)
        server.expired["engine" if to_engine else "envbuild"] = max(expired - 1, 0)
        issued = int(time.time()) - 3600 * bool(expired)
        access = [{"type": kind, "name": name, "actions": actions.split(",")} for kind, name, actions in scopes]
        claims = {
            "iss": "tests",
            "aud": "tests",
            "sub": USER,
            "nbf": issued,
            "exp": issued + 300,
            "jti": str(uuid.uuid4()),
            "access": access,
        }
        header = {
            "typ": "JWT",
            "alg": "RS256",
            "x5c": ["".join((server.folder / "ca.pem").read_text().splitlines()[1:-1])],
        }
        signed = b".".join(encoded(json.dumps(part).encode()) for part in (header, claims))
        signature = subprocess.check_output(
            ["openssl", "dgst", "-sha256", "-sign", server.folder / "ca.key"], input=signed
        )
        return (signed + b"." + encoded(signature)).decode()


@contextmanager
def bearer_registry(folder):
    """Yields its address, and a dict of how many expired tokens "engine" and "envbuild" get next."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Tokens)
    server.folder, server.expired = folder, {}
    authority, _ = certificate(folder)
    with serving(server) as realm:
        token = {
            "realm": f"http://{realm}/token",
            "service": "tests",
            "issuer": "tests",
            "rootcertbundle": str(authority),
        }
        with private_registry(folder, {"token": token}) as address:
            yield address, server.expired


class _Relay(socketserver.BaseRequestHandler):
    def handle(self):
        server = self.server
        with suppress(OSError), socket.create_connection(server.target) as upstream:
            other = {self.request: upstream, upstream: self.request}
            while not server.closed:
                for ready in select.select(list(other), [], [], 0.2)[0]:
                    data = ready.recv(1 << 16)
                    server.budget -= len(data)
                    while server.budget < 0 and server.hangs and not server.closed:
                        time.sleep(0.1)
                    if not data or server.budget < 0:
                        return
                    other[ready].sendall(data)


@contextmanager
def breaking_link(registry, hangs):
    """An address for the registry that dies, or hangs, after a megabyte."""
    server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Relay)
    server.target, server.budget, server.hangs, server.closed = (
        ("127.0.0.1", int(registry.split(":")[1])),
        1_000_000,
        hangs,
        False,
    )
    with serving(server) as address:
        try:
            yield address
        finally:
            server.closed = True
