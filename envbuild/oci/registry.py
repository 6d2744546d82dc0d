"""A client for the parts of the OCI distribution API that envbuild uses."""

import hashlib
import ipaddress
import json
import os
import re
from dataclasses import dataclass
from typing import Any
from urllib.parse import urljoin

import docker.auth
import docker.errors
import requests
from docker.credentials import StoreError

from envbuild.common.errors import EnvbuildError, HostError, InputError
from envbuild.common.masking import remember
from envbuild.oci.reference import DOCKER_HUB, Reference
from envbuild.settings import Settings
from envbuild.store.net import certificates, new_session, read_whole, unreachable

OCI_MANIFEST = "application/vnd.oci.image.manifest.v1+json"
OCI_INDEX = "application/vnd.oci.image.index.v1+json"
_DOCKER_TYPES = [f"application/vnd.docker.distribution.manifest.{kind}+json" for kind in ("v2", "list.v2")]
# Without all four, a registry may convert the manifest, which changes its digest.
_ACCEPT = ", ".join([OCI_MANIFEST, OCI_INDEX, *_DOCKER_TYPES])


class AccessDenied(HostError):
    pass


def digest_of(data: bytes) -> str:
    return "sha256:" + hashlib.sha256(data).hexdigest()


@dataclass(frozen=True)
class Manifest:
    data: bytes
    media_type: str

    @property
    def digest(self) -> str:
        return digest_of(self.data)

    @property
    def body(self) -> dict[str, Any]:
        return dict(json.loads(self.data))

    @property
    def descriptor(self) -> dict[str, Any]:
        return {"mediaType": self.media_type, "digest": self.digest, "size": len(self.data)}


def find_login(registry: str) -> dict[str, str]:
    """From GitLab's variables, then the Docker config and its credential helpers. Empty if there is none."""
    try:
        entry = None
        if inline := os.environ.get("DOCKER_AUTH_CONFIG"):
            entry = docker.auth.load_config(config_dict=json.loads(inline)).resolve_authconfig(registry)
        if not entry and os.environ.get("CI_REGISTRY") == registry and os.environ.get("CI_REGISTRY_USER"):
            entry = {"username": os.environ["CI_REGISTRY_USER"], "password": os.environ.get("CI_REGISTRY_PASSWORD", "")}
        entry = entry or docker.auth.load_config().resolve_authconfig(registry)
    except (StoreError, docker.errors.DockerException, ValueError) as error:
        fix = "repair the credential helper, the Docker config or DOCKER_AUTH_CONFIG"
        raise HostError(f"cannot read the login for {registry}: {error}", fix) from error
    login = {key.lower(): value for key, value in (entry or {}).items() if value}
    for key in ("password", "identitytoken"):
        remember(login.get(key, ""))
    return login


def is_insecure(registry: str, settings: Settings) -> bool:
    """As for Docker, a loopback registry may speak plain HTTP."""
    host = registry.partition(":")[0]
    try:
        return ipaddress.ip_address(host).is_loopback or registry in settings.insecure_registries
    except ValueError:
        return host == "localhost" or registry in settings.insecure_registries


class Repository:
    def __init__(self, reference: Reference, settings: Settings) -> None:
        self.reference = Reference(reference.repository)
        self.settings = settings
        self._session = new_session(settings)
        self._scheme = "https"
        self._authorization = ""

    @property
    def is_plain_http(self) -> bool:
        return self._scheme == "http"

    def manifest(self, version: str) -> Manifest | None:
        response = self._call("GET", f"manifests/{version}", {"Accept": _ACCEPT}, allow=(404,))
        if response.status_code == 404:
            return None
        manifest = Manifest(response.content, response.headers.get("Content-Type", "").partition(";")[0])
        if not manifest.data.lstrip().startswith(b"{") or (
            version.startswith("sha256:") and manifest.digest != version
        ):
            raise HostError(
                f"{self.reference.registry} sent something else for {version}", "check the address and any proxy"
            )
        return manifest

    def existing(self, version: str) -> Manifest:
        if manifest := self.manifest(version):
            return manifest
        raise InputError(f"{self.reference} has no {version}", "check the name, or push the image first")

    def for_amd64(self, manifest: Manifest) -> Manifest:
        if "manifests" not in manifest.body:
            return manifest
        for entry in manifest.body["manifests"]:
            if (entry.get("platform", {}).get("os"), entry.get("platform", {}).get("architecture")) == (
                "linux",
                "amd64",
            ):
                return self.existing(entry["digest"])
        raise InputError(f"{self.reference} has no linux/amd64 image", "envbuild builds for linux/amd64 only")

    def put_manifest(self, version: str, manifest: Manifest) -> bool:
        """True if the registry lists the manifest's subject itself, through the referrers API."""
        response = self._call("PUT", f"manifests/{version}", {"Content-Type": manifest.media_type}, manifest.data)
        return "OCI-Subject" in response.headers

    def blob(self, digest: str) -> bytes:
        data = self._call("GET", f"blobs/{digest}").content
        if digest_of(data) != digest:
            raise EnvbuildError(f"{self.reference} sent a damaged {digest}", "try again, or have the registry checked")
        return data

    def put_blob(self, data: bytes) -> str:
        digest = digest_of(data)
        if not self._has_blob(digest):
            location = self._call("POST", "blobs/uploads/").headers["Location"]
            target = f"{location}{'&' if '?' in location else '?'}digest={digest}"
            self._call("PUT", target, {"Content-Type": "application/octet-stream"}, data)
        return digest

    def mount(self, digest: str, source: Reference) -> None:
        if not self._has_blob(digest):
            also = f"repository:{source.path}:pull"
            if self._call("POST", f"blobs/uploads/?mount={digest}&from={source.path}", scope=also).status_code != 201:
                raise HostError(
                    f"{self.reference.registry} will not share layers with {source}", "stay in one repository"
                )

    def referrers(self, digest: str) -> list[dict[str, Any]] | None:
        """None if the registry has no referrers API."""
        return self._listing(f"referrers/{digest}", "manifests", allow=(400, 404, 405))

    def tags(self) -> list[str]:
        return self._listing("tags/list", "tags", allow=(404,)) or []

    def _listing(self, page: str, key: str, allow: tuple[int, ...]) -> list[Any] | None:
        found: list[Any] = []
        while page:
            response = self._call("GET", page, allow=allow)
            if not response.ok:
                return None
            found += response.json().get(key) or []
            page = response.links.get("next", {}).get("url", "")
        return found

    def _has_blob(self, digest: str) -> bool:
        return self._call("HEAD", f"blobs/{digest}", allow=(404,)).ok

    def _call(
        self,
        method: str,
        path: str,
        headers: dict[str, str] | None = None,
        data: bytes | None = None,
        allow: tuple[int, ...] = (),
        scope: str = "",
    ) -> requests.Response:
        if scope:  # a mount without read access is not challenged, only declined
            self._authorization = ""
        response = self._send(method, path, headers or {}, data)
        for _ in range(2):  # a token may lack this scope, or have expired
            if response.status_code == 401:
                self._authenticate(response.headers.get("WWW-Authenticate", ""), scope)
                response = self._send(method, path, headers or {}, data)
        if response.status_code in (401, 403):
            raise self._denied()
        if not response.ok and response.status_code not in allow:
            message = f"{self.reference} answers HTTP {response.status_code}: {' '.join(response.text.split())[:300]}"
            raise HostError(message, "try again later, or have the registry checked")
        return response

    def _send(self, method: str, path: str, headers: dict[str, str], data: bytes | None) -> requests.Response:
        registry = self.reference.registry
        root = f"{self._scheme}://{'registry-1.docker.io' if registry == DOCKER_HUB else registry}/"
        url = urljoin(f"{root}v2/{self.reference.path}/", path)

        def authorize(request: requests.PreparedRequest) -> requests.PreparedRequest:
            if self._authorization and url.startswith(root):
                request.headers["Authorization"] = self._authorization
            return request

        try:
            return self._request(method, url, headers=headers, data=data, auth=authorize)
        except requests.RequestException as error:
            not_tls = isinstance(error, requests.exceptions.SSLError) and "CERTIFICATE" not in str(error)
            if not_tls and self._scheme == "https" and is_insecure(registry, self.settings):
                self._scheme = "http"
                return self._send(method, path, headers, data)
            raise unreachable(url, error) from error

    def _request(self, method: str, url: str, **options: Any) -> requests.Response:
        verify = certificates(self.settings) or True
        timeout = min(self.settings.network_timeout, 60)
        response = self._session.request(method, url, timeout=timeout, verify=verify, stream=True, **options)
        return read_whole(response)

    def _authenticate(self, challenge: str, more_scope: str) -> None:
        login = find_login(self.reference.registry)
        basic = (login["username"], login.get("password", "")) if "username" in login else None
        if not challenge.lower().startswith("bearer"):
            if not basic:
                raise self._denied()
            self._authorization = str(
                requests.Request("GET", "http://localhost", auth=basic).prepare().headers["Authorization"]
            )
            return
        fields = dict(re.findall(r'(\w+)="([^"]*)"', challenge))
        realm = fields.get("realm", "")
        if not realm.startswith(("https://", f"{self._scheme}://")):
            raise HostError(f"{self.reference.registry} names no safe place to log in", "have the registry checked")
        query = {"service": fields.get("service", ""), "scope": f"{fields.get('scope', '')} {more_scope}".split()}
        try:
            if "identitytoken" in login:
                refresh = {
                    "grant_type": "refresh_token",
                    "refresh_token": login["identitytoken"],
                    "client_id": "envbuild",
                }
                response = self._request("POST", realm, data=query | refresh)
            else:
                response = self._request("GET", realm, params=query, auth=basic)
            if not response.ok:
                raise self._denied()
            self._authorization = "Bearer " + (response.json().get("token") or response.json().get("access_token", ""))
        except requests.RequestException as error:
            raise unreachable(realm, error) from error

    def _denied(self) -> AccessDenied:
        return AccessDenied(
            f"{self.reference} refuses access: the login is missing, wrong or expired",
            f"run `docker login {self.reference.registry}`, and check the repository's name",
        )
