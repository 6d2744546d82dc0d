"""HTTP requests to one repository of a registry: its scheme, its login and its tokens."""

import base64
import ipaddress
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any
from urllib.parse import urljoin

import requests

from envbuild.common.errors import HostError
from envbuild.oci.logins import Login, find_login
from envbuild.oci.reference import DOCKER_HUB, Reference
from envbuild.settings.parts import Network
from envbuild.store.net import certificates, new_session, read_whole, unreachable

_LONGEST_WAIT = 60
_LOGIN_ATTEMPTS = 2  # a token may lack the scope that is needed, or have expired


class AccessDenied(HostError):
    """The registry refuses the login, or there is none."""


def is_insecure(registry: str, network: Network) -> bool:
    """Whether the registry may speak plain HTTP. As for Docker, one on loopback always may."""
    host = registry.partition(":")[0]
    if registry in network.insecure_registries or host == "localhost":
        return True
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


class Connection:
    def __init__(self, reference: Reference, network: Network) -> None:
        self.reference = reference
        self.network = network
        self._session = new_session()
        self._scheme = "https"
        self._authorization = ""

    def call(
        self,
        method: str,
        path: str,
        *,
        headers: Mapping[str, str] | None = None,
        data: bytes | Iterable[bytes] | None = None,
        allow: Collection[int] = (),
        extra_scope: str = "",
        stream: bool = False,
    ) -> requests.Response:
        """Send a request, logging in if the registry asks. Any status that is an error and not in `allow` is raised.

        `path` starts at the repository. With `stream`, the body of a good answer is left for the caller to read.
        """
        if extra_scope:  # a mount without read access is not challenged, only declined
            self._authorization = ""
        options = {"headers": headers, "data": data}
        response = self._send(method, path, stream, options)
        for _ in range(_LOGIN_ATTEMPTS):
            if response.status_code == 401:
                self._log_in(response.headers.get("WWW-Authenticate", ""), extra_scope)
                response = self._send(method, path, stream, options)
        if response.status_code in (401, 403):
            raise self._denied()
        if not response.ok and response.status_code not in allow:
            message = f"{self.reference} answers HTTP {response.status_code}: {' '.join(response.text.split())[:300]}"
            raise HostError(message, "try again later, or have the registry checked")
        return response

    def _send(self, method: str, path: str, stream: bool, options: Mapping[str, Any]) -> requests.Response:
        registry = self.reference.registry
        host = "registry-1.docker.io" if registry == DOCKER_HUB else registry
        root = f"{self._scheme}://{host}/"
        url = urljoin(f"{root}v2/{self.reference.path}/", path)

        def authorize(request: requests.PreparedRequest) -> requests.PreparedRequest:
            if self._authorization and url.startswith(root):  # an upload may go to another host
                request.headers["Authorization"] = self._authorization
            return request

        try:
            response = self._request(method, url, auth=authorize, **options)
            return response if stream and response.ok else read_whole(response)
        except requests.RequestException as error:
            speaks_no_tls = isinstance(error, requests.exceptions.SSLError) and "CERTIFICATE" not in str(error)
            if speaks_no_tls and self._scheme == "https" and is_insecure(registry, self.network):
                self._scheme = "http"
                return self._send(method, path, stream, options)
            raise unreachable(url, error) from error

    def _request(self, method: str, url: str, **options: Any) -> requests.Response:
        timeout = min(self.network.timeout, _LONGEST_WAIT)
        verify = certificates(self.network) or True
        return self._session.request(method, url, timeout=timeout, verify=verify, stream=True, **options)

    def _log_in(self, challenge: str, extra_scope: str) -> None:
        login = find_login(self.reference.registry)
        if challenge.lower().startswith("bearer"):
            self._authorization = "Bearer " + self._token(challenge, extra_scope, login)
        elif login.username:
            self._authorization = "Basic " + base64.b64encode(f"{login.username}:{login.password}".encode()).decode()
        else:
            raise self._denied()

    def _token(self, challenge: str, extra_scope: str, login: Login) -> str:
        fields = dict(re.findall(r'(\w+)="([^"]*)"', challenge))
        realm = fields.get("realm", "")
        if not realm.startswith(("https://", f"{self._scheme}://")):
            raise HostError(f"{self.reference.registry} names no safe place to log in", "have the registry checked")
        query = {"service": fields.get("service", ""), "scope": f"{fields.get('scope', '')} {extra_scope}".split()}
        try:
            if login.identity_token:
                grant = {"grant_type": "refresh_token", "refresh_token": login.identity_token, "client_id": "envbuild"}
                response = self._request("POST", realm, data=query | grant)
            else:
                basic = (login.username, login.password) if login.username else None
                response = self._request("GET", realm, params=query, auth=basic)
            if not read_whole(response).ok:
                raise self._denied()
            answer = response.json()
        except requests.RequestException as error:
            raise unreachable(realm, error) from error
        return str(answer.get("token") or answer.get("access_token", ""))

    def _denied(self) -> AccessDenied:
        return AccessDenied(
            f"{self.reference} refuses access: the login is missing, wrong or expired",
            f"run `docker login {self.reference.registry}`, and check the repository's name",
        )
