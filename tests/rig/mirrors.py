"""One loopback server as PyPI (/simple), the torch index (/whl), conda-forge (/conda) and plain files."""

import base64
import re
import select
import socket
import socketserver
import ssl
import threading
import zipfile
from contextlib import contextmanager, suppress
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote, urlsplit

from envbuild.common.files import sha256_of
from tests.rig import packages

_hash = cache(lambda path, modified: sha256_of(path))


def fill(root):
    """With the real packages that an image needs."""
    add_made_up_wheels(root)
    for real in packages.real_wheels().iterdir():
        (root / "simple" / real.name).symlink_to(real)
    (root / "conda").symlink_to(packages.conda_channel())


def add_made_up_wheels(root):
    pypi, torch = root / "simple", root / "whl"
    modern = ("typing-extensions", "filelock", "nvidia-cudnn-cu11")
    packages.torch_family(pypi, "1.11.0", "0.12.0", "10.2", "3.7", 7605)
    packages.torch_family(pypi, "2.0.1", "0.15.2", "11.7", "3.11", 8500)
    packages.torch_family(pypi, "2.2.2", "0.17.2", "12.1", "3.11", 8902)
    packages.torch_family(torch / "cu118", "2.4.1", "0.19.1", "11.8", "3.11", 90100, "+cu118", modern)
    packages.torch_family(torch / "cu132", "9.9.1", "9.0.0", "13.2", "3.11", 99000, "+cu132")
    # Some of the real pages list every variant, and an old copy of ordinary packages.
    for suffix, cuda in (("+cu115", "11.5"), ("+cu113", "11.3"), ("+rocm4.5.2", None), ("+cpu", None), ("", "10.2")):
        packages.torch_family(torch / "cu115", "1.11.0", "0.12.0", cuda, "3.7", 8302, suffix)
    packages.wheel(torch / "cu115", "filelock", "3.9.0")
    for name, version, *requires in (
        ("filelock", "3.9.0"),
        ("filelock", "3.12.4"),
        ("nvidia-cudnn-cu11", "9.1.0.70"),
        ("xformers", "0.0.19", "torch==2.0.0"),
        ("timm", "1.0", "torchvision"),
        ("tiny", "1.0"),
        ("other", "1.0", "tiny; extra == 'more'"),
    ):
        packages.wheel(pypi, name, version, requires)
    packages.numpy(pypi, "1.21.6")
    packages.numpy(pypi, "2.9.0", "cp311-none-any")
    (root / "files").mkdir()


class Mirrors:
    def __init__(self, root, login):
        self.root, self.login = root, login
        self.requests = []
        # A file's name to what its next downloads meet: "cut", "corrupt", "stall" or a status.
        self.faults = {}
        self.url = ""

    def downloads(self):
        return [
            path for method, path, _ in self.requests if method == "GET" and re.search(r"\.(whl|conda|bz2|gz)$", path)
        ]

    def settings(self, with_login=True):
        url = self.url.replace("://", f"://{self.login}@") if self.login and with_login else self.url
        return {
            "ENVBUILD_INDEX_URL": f"{url}/simple",
            "ENVBUILD_TORCH_INDEX_URL": f"{url}/whl",
            "ENVBUILD_CONDA_URL": f"{url}/conda",
        }

    def page(self, path):
        """A project's page. The torch index has no hashes and no metadata files, and escapes its + signs."""
        folder, _, name = path.strip("/").rpartition("/")
        if (self.root / path.strip("/")).is_dir():
            folder, name = path.strip("/"), ""
        links = []
        for file in sorted((self.root / folder).glob("*")):
            if name in ("", re.split(r"-\d", file.name)[0].replace("_", "-").lower()):
                extra = (
                    ""
                    if folder.startswith("whl") or file.is_dir()
                    else f"#sha256={_hash(file, file.stat().st_mtime_ns)}"
                )
                metadata = ' data-core-metadata="true"' * (bool(extra) and file.suffix == ".whl")
                links.append(
                    f'<a href="/{folder}/{quote(file.name)}{"/" * file.is_dir()}{extra}"{metadata}>{file.name}</a>'
                )
        return "\n".join(links).encode()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_HEAD(self):
        self.do_GET()

    def answer(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in {"Content_Length": len(body), "Content_Type": "text/html", **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command == "GET":
            with suppress(OSError):
                self.wfile.write(body)

    def do_GET(self):
        # The path is a whole URL when this server is used as a proxy.
        mirrors, path = self.server.mirrors, unquote(urlsplit(self.path).path)
        if (
            mirrors.login
            and self.headers["Authorization"] != "Basic " + base64.b64encode(mirrors.login.encode()).decode()
        ):
            return self.answer(401, WWW_Authenticate='Basic realm="tests"')
        mirrors.requests.append((self.command, path, self.headers["Range"]))
        missing = 403 if path.startswith("/whl") else 404
        file = mirrors.root / path.strip("/").removesuffix(".metadata")
        if path.endswith("/"):
            body = mirrors.page(path)
            return self.answer(200 if body else missing, body)
        if not file.is_file() or (path.startswith("/whl") and "+" in self.path):
            return self.answer(missing)
        if path.endswith(".metadata"):
            with zipfile.ZipFile(file) as wheel:
                return self.answer(
                    200, wheel.read(next(n for n in wheel.namelist() if re.fullmatch(r"[^/]+/METADATA", n)))
                )
        self.send_file(file, mirrors.faults.get(file.name, []) if self.command == "GET" else [])

    def send_file(self, file, faults):
        fault = faults.pop(0) if faults else None
        if isinstance(fault, int):
            return self.answer(fault, Retry_After=0)
        data, status, headers = (
            file.read_bytes(),
            200,
            {"Accept_Ranges": "bytes", "Content_Type": "application/octet-stream"},
        )
        if wanted := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers["Range"] or ""):
            start, end = int(wanted[1]), int(wanted[2] or len(data) - 1)
            if start >= len(data):
                return self.answer(416)
            data, status, headers = (
                data[start : end + 1],
                206,
                {**headers, "Content_Range": f"bytes {start}-{end}/{len(data)}"},
            )
        body = {"cut": data[: len(data) // 2], "stall": data[: len(data) // 2], "corrupt": data[::-1]}.get(fault, data)
        self.answer(status, body, Content_Length=len(data), **headers)
        if fault == "stall":
            self.wfile.flush()
            threading.Event().wait(20)


@contextmanager
def serving(server):
    threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    try:
        yield f"127.0.0.1:{server.server_address[1]}"
    finally:
        server.shutdown()
        server.server_close()


@contextmanager
def serve_mirrors(root, login="", certificate=None):
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler, bind_and_activate=False)
    server.request_queue_size, server.mirrors = 128, Mirrors(root, login)
    server.server_bind()
    server.server_activate()
    if certificate:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*certificate)
        server.socket = context.wrap_socket(server.socket, server_side=True)
    with serving(server) as address:
        server.mirrors.url = f"{'https' if certificate else 'http'}://{address}"
        yield server.mirrors


class _Socks(socketserver.BaseRequestHandler):
    def handle(self):
        client = self.request
        client.recv(257)
        client.sendall(b"\x05\x00")  # no login is needed
        client.recv(262)
        client.sendall(b"\x05\x00\x00\x01" + bytes(6))  # connected
        with suppress(OSError), socket.create_connection(self.server.target) as upstream:
            other = {client: upstream, upstream: client}
            while True:
                for ready in select.select(list(other), [], [])[0]:
                    data = ready.recv(1 << 16)
                    if not data:
                        return
                    other[ready].sendall(data)


def socks_proxy(url):
    """A SOCKS 5 proxy that sends every connection to the one server at the URL."""
    server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Socks)
    server.daemon_threads, server.target = True, ("127.0.0.1", urlsplit(url).port)
    return serving(server)
