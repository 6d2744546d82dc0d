"""Lets a client that knows no SOCKS proxy, such as the conda solver, read a server through ours."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from requests.utils import get_environ_proxies, select_proxy

from envbuild.common.errors import EnvbuildError
from envbuild.store.net import Http


def uses_socks(url: str) -> bool:
    proxy = select_proxy(url, get_environ_proxies(url))
    return proxy is not None and proxy.startswith("socks")


@contextmanager
def relayed(root: str, http: Http) -> Iterator[str]:
    """Yield a loopback URL that serves what is below `root`."""
    prefix = "/" + os.urandom(16).hex()  # the relay has our login, and other users of this host can connect to it

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            if not self.path.startswith(prefix + "/"):
                self.send_error(404)
                return
            try:
                response = http.request(self.command, root + self.path.removeprefix(prefix))
            except EnvbuildError:
                self.send_error(502)
                return
            with response, suppress(OSError):  # the client sees that the answer was cut short
                self.send_response(response.status_code)
                self.end_headers()
                self.wfile.writelines(response.iter_content(1 << 18))

        do_HEAD = do_GET

        def log_message(self, format: str, *arguments: Any) -> None:
            """Say nothing."""

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}{prefix}"
        finally:
            server.shutdown()
