"""A client for the parts of the OCI distribution API that envbuild uses."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import IO, Any, cast

import urllib3

from envbuild.common.errors import EnvbuildError, HostError, InputError
from envbuild.oci.connection import Connection
from envbuild.oci.manifest import (
    DOCKER_INDEX,
    DOCKER_MANIFEST,
    OCI_INDEX,
    OCI_MANIFEST,
    Descriptor,
    Manifest,
    digest_of,
)
from envbuild.oci.platform import Platform
from envbuild.oci.reference import Reference
from envbuild.settings.parts import Network
from envbuild.store.net import unreachable

# Without all four, a registry may convert the manifest, which changes its digest.
_ACCEPT = ", ".join([OCI_MANIFEST, OCI_INDEX, DOCKER_MANIFEST, DOCKER_INDEX])


class Repository:
    """A `version` is a tag or a digest."""

    def __init__(self, reference: Reference, network: Network) -> None:
        self.reference = Reference(reference.repository)
        self.connection = Connection(self.reference, network)

    def manifest(self, version: str) -> Manifest | None:
        response = self.connection.call("GET", f"manifests/{version}", headers={"Accept": _ACCEPT}, allow=[404])
        if response.status_code == 404:
            return None
        manifest = Manifest(response.content, response.headers.get("Content-Type", "").partition(";")[0])
        is_json = manifest.data.lstrip().startswith(b"{")
        has_other_digest = version.startswith("sha256:") and manifest.digest != version
        if not is_json or has_other_digest:
            message = f"{self.reference.registry} sent something else for {version}"
            raise HostError(message, "check the address and any proxy")
        return manifest

    def existing(self, version: str) -> Manifest:
        if manifest := self.manifest(version):
            return manifest
        raise InputError(f"{self.reference} has no {version}", "check the name, or push the image first")

    def for_platform(self, manifest: Manifest, platform: Platform) -> Manifest:
        """The manifest itself, or, if it is an index, its entry for the platform."""
        if not manifest.is_index:
            return manifest
        for child in manifest.children:
            if child.platform == str(platform):
                return self.existing(child.digest)
        raise InputError(f"{self.reference} has no {platform} image", f"envbuild builds for {platform} only")

    def put_manifest(self, version: str, manifest: Manifest) -> bool:
        """Upload the manifest. Return whether the registry lists it under its subject, through the referrers API."""
        headers = {"Content-Type": manifest.media_type}
        response = self.connection.call("PUT", f"manifests/{version}", headers=headers, data=manifest.data)
        return "OCI-Subject" in response.headers

    def blob(self, digest: str) -> bytes:
        """A small blob, such as a configuration or a report."""
        data = self.connection.call("GET", f"blobs/{digest}").content
        if digest_of(data) != digest:
            raise EnvbuildError(f"{self.reference} sent a damaged {digest}", "try again, or have the registry checked")
        return data

    @contextmanager
    def open_blob(self, digest: str) -> Iterator[IO[bytes]]:
        """A large blob as a stream. The reader checks its digest."""
        with self.connection.call("GET", f"blobs/{digest}", stream=True) as response:
            response.raw.auto_close = False  # or a buffered reader fails at its end
            try:
                yield cast(IO[bytes], response.raw)
            except urllib3.exceptions.HTTPError as error:
                raise unreachable(response.url, error) from error

    def put_blob(self, data: bytes) -> str:
        """Upload a small blob unless it is there. Return its digest."""
        digest = digest_of(data)
        if not self.has_blob(digest):
            self.upload_blob(digest, data)
        return digest

    def upload_blob(self, digest: str, body: bytes | Iterable[bytes]) -> None:
        """Upload a blob in one request. A body that is not bytes must have a length."""
        location = self.connection.call("POST", "blobs/uploads/").headers["Location"]
        separator = "&" if "?" in location else "?"
        headers = {"Content-Type": "application/octet-stream"}
        self.connection.call("PUT", f"{location}{separator}digest={digest}", headers=headers, data=body)

    def mount(self, digest: str, source: Reference) -> None:
        """Share a blob of another repository of this registry, without transferring it."""
        if self.has_blob(digest):
            return
        path = f"blobs/uploads/?mount={digest}&from={source.path}"
        response = self.connection.call("POST", path, extra_scope=f"repository:{source.path}:pull")
        if response.status_code != 201:
            message = f"{self.reference.registry} will not share layers with {source}"
            raise HostError(message, "promote within one repository")

    def referrers(self, digest: str) -> list[Descriptor]:
        """The artifacts that are attached to a manifest. Empty if the registry has no referrers API."""
        entries = self._listing(f"referrers/{digest}", "manifests", absent=[400, 404, 405])
        return [Descriptor.from_json(entry) for entry in entries]

    def tags(self) -> list[str]:
        return self._listing("tags/list", "tags", absent=[404])

    def _listing(self, page: str, key: str, absent: Collection[int]) -> list[Any]:
        """The entries of all the pages of a list."""
        found: list[Any] = []
        while page:
            response = self.connection.call("GET", page, allow=absent)
            if not response.ok:
                return []
            found += response.json().get(key) or []
            page = response.links.get("next", {}).get("url", "")
        return found

    def has_blob(self, digest: str) -> bool:
        return self.connection.call("HEAD", f"blobs/{digest}", allow=[404]).ok
