"""HTTP requests to one repository of a registry: its scheme, its login and its tokens."""

import base64
import ipaddress
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cached_property, partial
from http import HTTPStatus
from typing import Any
from urllib.parse import urljoin, urlsplit

import requests
from requests.adapters import HTTPAdapter
from requests.utils import parse_dict_header

from envbuild.common.errors import HostError
from envbuild.oci.logins import Login, Logins, find_logins
from envbuild.oci.reference import DOCKER_HUB, Reference
from envbuild.settings.parts import Network
from envbuild.store.net import certificates, new_session, read_whole, unreachable

_LONGEST_WAIT = 60  # for one try of a small request
# A registry answers an upload only when it has checked the blob and moved it to its storage.
_SLOWEST_COMMIT = 5_000_000  # bytes a second
_REFUSALS = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
_LOGIN_ATTEMPTS = 2  # a token may lack the scope that is needed, or have expired


class AccessDenied(HostError):
    """The registry refuses the login, or there is none."""


class Rejected(HostError):
    """The registry takes the login, but not this request. Sending it again will not help."""


class Stalled(HostError):
    """The registry has been silent for the whole time limit. Another try would wait as long again."""


class RateLimited(HostError):
    """The registry takes no more requests from this host or login for now."""


def rate_limited(message: str, registry: str = DOCKER_HUB) -> RateLimited:
    login = "docker login" if registry == DOCKER_HUB else f"docker login {registry}"
    mirror = "name a mirror of Docker Hub in ENVBUILD_REGISTRY_MIRROR"
    return RateLimited(message, f"log in with `{login}`, which raises the limit; or {mirror}; or wait")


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
        self._will_push = False
        self._session = new_session()
        self._scheme = "https"
        self._authorization = ""
        self._login: Login | None = None

    @cached_property
    def _upload_session(self) -> requests.Session:
        """A session that sends each request once. An upload's address is used up by a try that fails."""
        session = new_session()
        session.cookies = self._session.cookies
        for scheme in ("http://", "https://"):
            session.mount(scheme, HTTPAdapter(max_retries=0))
        return session

    @cached_property
    def _logins(self) -> Logins:
        return find_logins(self.reference.registry)

    @property
    def login(self) -> Login:
        """The login that the registry took last."""
        return self._login or self._logins.found[0]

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
        blob_size: int | None = None,
    ) -> requests.Response:
        """Send a request, logging in if the registry asks. Any status that is an error and not in `allow` is raised.

        `path` starts at the repository. With `stream`, the body of a good answer is left for the caller to read.
        A request that uploads a blob gives its `blob_size`.
        """
        if extra_scope:  # a mount without read access is not challenged, only declined
            self._authorization = ""
        send = partial(self._send, method, path, stream, {"headers": headers, "data": data, "blob_size": blob_size})
        response = send()
        if response.status_code in _REFUSALS:
            response = self._with_each_login(send, response, extra_scope)
        if response.ok or response.status_code in allow:
            return response
        said = f"HTTP {response.status_code}{_words_of(response)}"
        if response.status_code in _REFUSALS:
            message = f"{self.reference} refuses access to {method} {_subject_of(path)}: {said}"
            raise AccessDenied(message, self._logins.fix(self.reference.registry))
        if response.status_code == HTTPStatus.TOO_MANY_REQUESTS:
            raise rate_limited(f"{self.reference} answers {said}", self.reference.registry)
        kind = Rejected if response.status_code < HTTPStatus.INTERNAL_SERVER_ERROR else HostError
        message = f"{self.reference} answers {method} {_subject_of(path)} with {said}"
        raise kind(message, "try again later, or have the registry checked")

    def _with_each_login(
        self, send: Callable[[], requests.Response], response: requests.Response, extra_scope: str
    ) -> requests.Response:
        """Send the request again with each login. Return the first answer that is no refusal, or else the last."""
        if "WWW-Authenticate" not in response.headers and self._authorization:  # only a stranger is told how to log in
            self._authorization = ""
            response = send()
        challenge = response.headers.get("WWW-Authenticate", "")
        if not challenge:
            return response
        for login in dict.fromkeys([self.login, *self._logins.found]):
            for _ in range(_LOGIN_ATTEMPTS):
                refusal = self._log_in(challenge, extra_scope, login)
                if refusal is not None:
                    response = refusal
                    break
                response = send()
                if response.status_code not in _REFUSALS:
                    self._login = login
                    return response
                if response.status_code == HTTPStatus.FORBIDDEN:
                    break
                challenge = response.headers.get("WWW-Authenticate", challenge)
        return response

    def ask_for_push_rights(self) -> None:
        """Have every token allow a push from now on. Quay shows a new repository to no other token."""
        if not self._will_push:
            self._will_push = True
            self._authorization = ""

    def _send(self, method: str, path: str, stream: bool, options: Mapping[str, Any]) -> requests.Response:
        registry = self.reference.registry
        host = "registry-1.docker.io" if registry == DOCKER_HUB else registry
        root = f"{self._scheme}://{host}/"
        url = urljoin(f"{root}v2/{self.reference.path}/", path)

        def authorize(request: requests.PreparedRequest) -> requests.PreparedRequest:
            if self._authorization and origin_of(url) == origin_of(root):  # an upload may go to another host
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
            failure = unreachable(url, error)
            if "timed out" not in str(error):  # requests has no class for a silence while a body is sent
                raise failure from error
            if options["blob_size"] is None:
                raise Stalled(failure.message, failure.fix) from error
            message = f"an upload to {self.reference} made no progress for {self.network.timeout} s"
            raise Stalled(message, "check the registry, or raise ENVBUILD_NETWORK_TIMEOUT") from error

    def _request(self, method: str, url: str, blob_size: int | None = None, **options: Any) -> requests.Response:
        options |= {"verify": certificates(self.network) or True, "stream": True}
        if blob_size is None:
            return self._session.request(method, url, timeout=min(self.network.timeout, _LONGEST_WAIT), **options)
        while_sending = self.network.timeout
        for_the_answer = self.network.timeout + blob_size / _SLOWEST_COMMIT
        return self._upload_session.request(method, url, timeout=(while_sending, for_the_answer), **options)

    def _log_in(self, challenge: str, extra_scope: str, login: Login) -> requests.Response | None:
        """Answer the challenge. Return the token service's answer if that refuses."""
        scheme, _, parameters = challenge.partition(" ")
        if scheme.lower() != "bearer":
            pair = base64.b64encode(f"{login.username}:{login.password}".encode()).decode()
            self._authorization = f"Basic {pair}" if login.username else ""
            return None
        parsed = parse_dict_header(parameters)  # type: ignore[no-untyped-call]
        fields = {name.lower(): value or "" for name, value in parsed.items()}
        realm = fields.get("realm", "")
        if not realm.startswith(("https://", f"{self._scheme}://")):
            raise HostError(f"{self.reference.registry} names no safe place to log in", "have the registry checked")
        scopes = f"{fields.get('scope', '')} {extra_scope}".split()
        if self._will_push:
            own = f"repository:{self.reference.path}:"
            scopes = [f"{own}pull,push", *(scope for scope in scopes if not scope.startswith(own))]
        try:
            response = read_whole(self._ask_for_token(realm, fields.get("service", ""), scopes, login))
            answer = response.json() if response.ok else {}
        except requests.RequestException as error:
            raise unreachable(realm, error) from error
        if response.status_code in _REFUSALS:
            return response
        if not response.ok:
            message = f"the login service of {self.reference.registry} answers HTTP {response.status_code}"
            if response.status_code == HTTPStatus.TOO_MANY_REQUESTS:
                raise rate_limited(message + _words_of(response), self.reference.registry)
            raise HostError(message + _words_of(response), "try again later, or have the registry checked")
        self._authorization = f"Bearer {answer.get('token') or answer.get('access_token', '')}"
        return None

    def _ask_for_token(self, realm: str, service: str, scopes: list[str], login: Login) -> requests.Response:
        if login.identity_token:  # OAuth has one `scope`, with spaces between its parts
            grant = {"grant_type": "refresh_token", "refresh_token": login.identity_token, "client_id": "envbuild"}
            return self._request("POST", realm, data={"service": service, "scope": " ".join(scopes), **grant})
        basic = (login.username, login.password) if login.username else None
        return self._request("GET", realm, params={"service": service, "scope": scopes}, auth=basic)


def origin_of(url: str) -> tuple[str, str | None, int]:
    """The scheme, the host and the port, whether or not the URL spells out its scheme's usual one."""
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)


def _subject_of(path: str) -> str:
    """What a request is about, without the state that an upload's address holds."""
    return "an upload" if "uploads" in path or "://" in path else path.partition("?")[0][:80]


def _words_of(response: requests.Response) -> str:
    """What the registry says of an error, to follow its status."""
    try:
        errors = response.json()["errors"]
        texts = [str(error[key]) for error in errors for key in ("code", "message", "detail") if error.get(key)]
    except (ValueError, KeyError, TypeError, AttributeError):
        texts = [response.text]
    said = " ".join(": ".join(texts).split())[:400]
    return f", {said}" if said else ""
