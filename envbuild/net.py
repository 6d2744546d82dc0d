"""HTTP with the host's proxies, certificates and netrc, and the site's mirrors."""

import os
import re
from collections.abc import Iterable
from urllib.parse import urlsplit

import requests
from requests.adapters import HTTPAdapter
from urllib3.util import Retry

from envbuild import __version__
from envbuild.errors import HostError, InputError
from envbuild.settings import Settings
from envbuild.urls import host_of, login_of, redact, without_login


class _BoundedRetry(Retry):
    def parse_retry_after(self, retry_after: str) -> float:
        return min(super().parse_retry_after(retry_after), 30)


def new_session(settings: Settings) -> requests.Session:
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


def certificates(settings: Settings) -> str:
    """The one CA bundle that every client is given, or "" for their defaults."""
    variables = ("REQUESTS_CA_BUNDLE", "SSL_CERT_FILE", "CURL_CA_BUNDLE", "PIP_CERT")
    named = str(settings.ca_bundle or next(filter(None, map(os.environ.get, variables)), ""))
    system = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt")
    return named or next(filter(os.path.isfile, system), "")


def tool_environment(settings: Settings) -> dict[str, str]:
    """For uv, git and the conda solver. The user's own uv settings must not change what a lock holds."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("UV_")}
    if bundle := certificates(settings):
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


class Http:
    def __init__(self, settings: Settings, known_urls: Iterable[str] = ()) -> None:
        """`known_urls` are the profile's, with the credentials that the lock leaves out."""
        self.settings = settings
        self._session = new_session(settings)
        self._originals = {redact(url): url for url in known_urls}
        self._logins: dict[tuple[str, str], tuple[str, str]] = {}

    def address(self, url: str) -> str:
        """Where a URL from a profile or a lock is at this site, with its credentials."""
        for prefix, mirror in self.settings.mirrors.items():
            plain = redact(url).removeprefix("git+")
            if plain == prefix or plain.startswith(prefix + "/"):
                return "git+" * url.startswith("git+") + mirror + plain.removeprefix(prefix)
        return re.sub(r"\$\{(\w+)\}", _variable, self._originals.get(url, url))

    def request(self, method: str, url: str, headers: dict[str, str] | None = None) -> requests.Response:
        """Streams the body. A login given with an index also serves the files that it links to on the same host."""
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
                timeout=self.settings.network_timeout,
                verify=certificates(self.settings) or True,
            )
        except requests.RequestException as error:
            raise unreachable(url, error) from error

    def read(self, url: str, headers: dict[str, str] | None = None) -> requests.Response:
        """GET, with the whole body."""
        attempts = 3
        while True:
            response = self.request("GET", url, headers)
            try:
                response.content  # noqa: B018
                return response
            except requests.RequestException as error:
                if not (attempts := attempts - 1):
                    raise unreachable(url, error) from error


def _variable(found: re.Match[str]) -> str:
    if found[1] not in os.environ:
        raise InputError(f"a URL uses {found[0]}, which is not set", f"export {found[1]}")
    return os.environ[found[1]]
