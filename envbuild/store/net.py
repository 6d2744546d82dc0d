"""HTTP with the host's proxies, certificates and netrc, and the site's mirrors."""

import atexit
import os
import re
import tempfile
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

import certifi
import requests
from requests.adapters import HTTPAdapter
from urllib3.util import Retry

from envbuild.common import limits
from envbuild.common.errors import HostError
from envbuild.common.files import human_size
from envbuild.common.masking import remember_credentials
from envbuild.common.urls import VARIABLE, host_of, is_well_formed, login_of, redact, without_login
from envbuild.common.variables import expand_url
from envbuild.common.version import __version__
from envbuild.settings.parts import Network


class _BoundedRetry(Retry):
    def parse_retry_after(self, retry_after: str) -> float:
        return min(super().parse_retry_after(retry_after), 30)


def new_session() -> requests.Session:
    retry = _BoundedRetry(
        total=5,
        connect=2,
        read=2,
        other=0,
        backoff_factor=0.4,
        status_forcelist=(429, 500, 502, 503, 504),
        raise_on_status=False,
    )
    session = requests.Session()
    session.headers["User-Agent"] = f"envbuild/{__version__}"
    for scheme in ("http://", "https://"):
        session.mount(scheme, HTTPAdapter(max_retries=retry, pool_maxsize=32))
    return session


def certificates(network: Network) -> str:
    """The one CA bundle that every client is given, or "" for their defaults."""
    variables = ("REQUESTS_CA_BUNDLE", "SSL_CERT_FILE", "CURL_CA_BUNDLE", "PIP_CERT")
    system = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt")
    named = next(filter(None, map(os.environ.get, variables)), "")
    usual = named or next(filter(os.path.isfile, system), "")
    if network.ca_bundle:
        return _combined(Path(usual or certifi.where()), network.ca_bundle)
    return usual


@cache
def _combined(*sources: Path) -> str:
    """A file with the certificates of all these files and folders, for as long as this process runs."""
    descriptor, name = tempfile.mkstemp(prefix="envbuild-certificates-", suffix=".pem")
    atexit.register(Path(name).unlink, missing_ok=True)
    with open(descriptor, "wb") as combined:
        for source in sources:
            for path in sorted(source.iterdir()) if source.is_dir() else [source]:
                if path.is_file():
                    combined.write(path.read_bytes() + b"\n")
    return name


def tool_environment(network: Network) -> dict[str, str]:
    """For uv, git and the conda solver. The user's own uv settings must not change what a lock holds."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("UV_")}
    if bundle := certificates(network):
        env |= {"SSL_CERT_FILE": bundle, "GIT_SSL_CAINFO": bundle}
    return env | {"GIT_TERMINAL_PROMPT": "0"}


def unreachable(url: str, error: Exception) -> HostError:
    if isinstance(error, requests.exceptions.SSLError) and "CERTIFICATE" in str(error):
        return HostError(
            f"the certificate of {host_of(url)} is not trusted", "name your company's CA in ENVBUILD_CA_BUNDLE"
        )
    cause = re.search(r"\[Errno -?\d+\] ([^'\")]+)|(timed out)", str(error))
    reason = (cause[1] or cause[2]) if cause else type(error).__name__
    return HostError(
        f"cannot reach {host_of(url)}: {reason}", "check the network and the proxy, or set a mirror (`envbuild doctor`)"
    )


def refused(url: str, status: int) -> HostError:
    if status in (401, 403):
        return HostError(
            f"{url} refuses access (HTTP {status})", "put the login in ~/.netrc, or in the URL of the setting"
        )
    return HostError(f"{url} answers HTTP {status}", "try again later, or use another mirror")


def read_whole(response: requests.Response, limit: int = limits.DOCUMENT_BYTES) -> requests.Response:
    """The streamed response with its body read, unless that is larger than the limit."""
    body = bytearray()
    with response:
        for block in response.iter_content(1 << 16):
            body += block
            if len(body) > limit:
                raise HostError(
                    f"{response.url} sends over {human_size(limit)}", "check that it is the address you meant"
                )
    response._content = bytes(body)
    return response


class Http:
    def __init__(self, network: Network) -> None:
        self.network = network
        self._session = new_session()
        self._originals: dict[str, str] = {}
        self._logins: dict[tuple[str, str], tuple[str, str]] = {}

    def know(self, url: str) -> None:
        """Take note of a URL's credentials, for when a lock names it without them."""
        remember_credentials(url)
        if redact(url) != url:
            self._originals.setdefault(redact(url), url)

    def address(self, url: str) -> str:
        """Where a URL from a profile or a lock is at this site, with its credentials."""
        if VARIABLE.match(url):  # only its value says whether there is a mirror of it
            url = expand_url(self._originals.get(url, url))
            return self.mirrored(url) or url
        return expand_url(self.mirrored(url) or self._originals.get(url, url))

    def mirrored(self, url: str) -> str | None:
        """The URL at the site's mirror of it, if there is one."""
        plain = redact(url).removeprefix("git+")
        scheme = "git+" if url.startswith("git+") else ""
        for prefix, mirror in self.network.mirrors.items():
            if plain == prefix or plain.startswith(prefix + "/"):
                return scheme + mirror + plain.removeprefix(prefix)
        return None

    def request(self, method: str, url: str, headers: dict[str, str] | None = None) -> requests.Response:
        """Streams the body. A login given with an index also serves the files that it links to on the same host."""
        if not is_well_formed(url):
            raise HostError(f"{url} is not a well-formed URL", "check the page or the setting that gave it")
        origin = (urlsplit(url).scheme, host_of(url))
        if login := login_of(url):
            self._logins[origin] = login
        try:
            return self._session.request(
                method,
                without_login(url),
                headers=headers,
                auth=self._logins.get(origin),
                stream=True,
                timeout=self.network.timeout,
                verify=certificates(self.network) or True,
            )
        except requests.RequestException as error:
            raise unreachable(url, error) from error

    def read(self, url: str, headers: dict[str, str] | None = None) -> requests.Response:
        """GET, with the whole body."""
        attempts = 3
        while True:
            response = self.request("GET", url, headers)
            try:
                return read_whole(response, limits.PAGE_BYTES)
            except requests.RequestException as error:
                if not (attempts := attempts - 1):
                    raise unreachable(url, error) from error
