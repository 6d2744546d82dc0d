"""The connection to the engine, and what envbuild does with images there."""

import os
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import docker
import docker.errors
import requests
import urllib3
from docker.context import ContextAPI
from docker.credentials import StoreError

from envbuild.common.errors import EnvbuildError, HostError
from envbuild.common.files import human_size
from envbuild.common.progress import SILENT, Progress
from envbuild.engine.streams import watched
from envbuild.oci.platform import LINUX_AMD64 as PLATFORM
from envbuild.oci.reference import Reference
from envbuild.oci.registry import AccessDenied, find_login
from envbuild.settings import Settings

# Committing or removing a layer of several GB is silent for minutes.
_REQUEST_TIMEOUT = 1800
_SILENCE_BEFORE_PING = 10
# Requests that an engine answers at once, however busy it is.
_QUESTION = re.compile(r"/(_ping|version|info|json)(\?|$)")
T = TypeVar("T")
_DENIED = re.compile("unauthorized|no basic auth|denied|authentication required|insufficient_scope", re.IGNORECASE)
_MISSING = re.compile("manifest unknown|not found|name unknown", re.IGNORECASE)


class ImageMissing(EnvbuildError):
    pass


@dataclass(frozen=True)
class Image:
    id: str
    tags: tuple[str, ...]
    digests: tuple[str, ...]
    labels: dict[str, str]
    architecture: str
    size: int


def out_of_space(text: str) -> HostError | None:
    if "no space left on device" in text.lower():
        return HostError(
            "the engine's disk is full", "free some: `docker builder prune`, `envbuild cache prune --images`"
        )
    return None


def engine_lost() -> HostError:
    return HostError("the engine stopped answering", "start it again and rerun; finished steps and downloads are kept")


@contextmanager
def engine_errors() -> Iterator[None]:
    """The SDK lets three libraries' errors through."""
    try:
        yield
    except docker.errors.APIError as error:
        text = str(error.explanation or error)
        raise out_of_space(text) or HostError(f"the engine refused: {text}", "run `envbuild doctor`") from error
    except (requests.RequestException, urllib3.exceptions.HTTPError, ConnectionError) as error:
        raise engine_lost() from error
    except (docker.errors.DockerException, StoreError) as error:
        raise HostError(
            f"the Docker client failed: {error}", "check ~/.docker/config.json and its credential helpers"
        ) from error


def _endpoint() -> tuple[str, str]:
    """The address, and the CLI context that it came from, if any."""
    if host := os.environ.get("DOCKER_HOST"):
        return host, ""
    name = os.environ.get("DOCKER_CONTEXT")
    context = ContextAPI.get_context(name)
    if context is None:  # the SDK would silently use the default socket
        raise HostError(f"the Docker context {name or 'in use'} does not exist", "see `docker context ls`")
    if context.Name != "default":
        return str(context.Host), context.Name
    runtime = os.environ.get("XDG_RUNTIME_DIR", "/run")
    sockets = ["/var/run/docker.sock", f"{runtime}/docker.sock", f"{runtime}/podman/podman.sock"]
    return "unix://" + next(filter(os.path.exists, sockets), sockets[0]), ""


def connect(settings: Settings) -> "Engine":
    with engine_errors():
        host, context = _endpoint()
    try:
        environment = dict(os.environ) if context else {**os.environ, "DOCKER_HOST": host}
        client = docker.from_env(environment=environment, timeout=20, use_ssh_client=host.startswith("ssh:"))
    except docker.errors.DockerException as error:
        if "Permission" in str(error):
            raise HostError(
                f"you may not use the engine at {host}", "join the `docker` group, or use a rootless engine"
            ) from error
        raise HostError(
            f"no container engine answers at {host}", "install and start Docker, or set DOCKER_HOST"
        ) from error
    client.api.timeout = _REQUEST_TIMEOUT
    return Engine(client.api, host, context, settings)


class Engine:
    def __init__(self, api: docker.APIClient, host: str, context: str, settings: Settings) -> None:
        self.api: Any = api
        self.host, self.context, self.settings = host, context, settings
        self._hangs = False
        self._send = self.api.send
        # Every request of the SDK's goes through `send`.
        self.api.send = self._send_unless_hung  # type: ignore[method-assign]

    def _send_unless_hung(self, request: requests.PreparedRequest, **options: Any) -> Any:
        """A question gets little time. Other work gets long, for as long as the engine answers pings."""
        limit = max(self.settings.network_timeout // 3, _SILENCE_BEFORE_PING)
        hung = HostError(
            f"the engine at {self.host} stopped answering: it was silent for {limit} s",
            "restart it. If it is only slow, raise ENVBUILD_NETWORK_TIMEOUT",
        )
        if self._hangs:
            raise hung
        if request.method == "GET" and _QUESTION.search(request.path_url):
            try:
                return self._send(request, **{**options, "timeout": limit})
            except requests.Timeout as error:
                self._hangs = True
                raise hung from error

        def answer() -> Iterator[Any]:
            yield self._send(request, **options)

        return next(response for response in self.watched(answer(), SILENT) if response is not None)

    def watched(self, stream: Iterable[T], progress: Progress) -> Iterator[T | None]:
        """The stream's items, with None for every half second of silence. Raises if the engine hangs."""
        heard = time.monotonic()
        for item in watched(stream, progress):
            if item is not None:
                heard = time.monotonic()
            elif time.monotonic() - heard > _SILENCE_BEFORE_PING:
                with engine_errors():
                    self.api.ping()
                heard = time.monotonic()
            yield item

    @cached_property
    def info(self) -> dict[str, Any]:
        with engine_errors():
            return dict(self.api.info())

    @cached_property
    def is_podman(self) -> bool:
        with engine_errors():
            return any("Podman" in part["Name"] for part in self.api.version().get("Components") or ())

    @property
    def uses_containerd_store(self) -> bool:
        return "io.containerd.snapshotter" in str(self.info.get("DriverStatus"))

    @property
    def is_rootless(self) -> bool:
        return "rootless" in str(self.info.get("SecurityOptions"))

    @property
    def uses_selinux(self) -> bool:
        return "selinux" in str(self.info.get("SecurityOptions"))

    @property
    def data_root(self) -> Path | None:
        """None if the engine's disk cannot be seen from here."""
        root = Path(self.info.get("DockerRootDir") or "/nowhere")
        return root if self.host.startswith("unix:") and os.path.isdir(root) else None

    def image(self, name: str) -> Image | None:
        with engine_errors():
            try:
                found = self.api.inspect_image(name)
            except docker.errors.NotFound:
                return None
        return Image(
            id=found["Id"],
            tags=tuple(found.get("RepoTags") or ()),
            digests=tuple(found.get("RepoDigests") or ()),
            labels=(found.get("Config") or {}).get("Labels") or {},
            architecture=found.get("Architecture", ""),
            size=found.get("Size", 0),
        )

    def tag(self, image: str, name: str) -> None:
        reference = Reference.parse(name)
        with engine_errors():
            self.api.tag(image, reference.repository, reference.tag or "latest", force=True)

    def save(self, image: str, path: Path) -> None:
        with engine_errors(), path.open("wb") as stream:
            stream.writelines(filter(None, self.watched(self.api.get_image(image), SILENT)))

    def registry_digest(self, reference: Reference) -> str:
        with engine_errors():
            answer = self.api.inspect_distribution(str(reference), auth_config=find_login(reference.registry))
        return str(answer["Descriptor"]["digest"])

    def pull(self, reference: Reference, progress: Progress) -> None:
        progress.step(f"pulling {reference}")
        login = find_login(reference.registry)

        def events() -> Iterator[dict[str, Any]]:
            try:
                options = {"stream": True, "decode": True, "auth_config": login, "platform": PLATFORM}
                yield from self.api.pull(reference.repository, reference.version, **options)
            except docker.errors.APIError as error:
                yield {"error": str(error.explanation)}

        self._follow(events(), reference, progress)

    def push(self, reference: Reference, progress: Progress) -> str:
        """Return the digest that the engine says it pushed."""
        login = find_login(reference.registry)

        def events() -> Iterator[dict[str, Any]]:
            yield from self.api.push(reference.repository, reference.tag, stream=True, decode=True, auth_config=login)

        digests = re.findall(
            r"digest: (sha256:[0-9a-f]{64})", self._follow(events(), reference, progress), re.IGNORECASE
        )
        if not digests:
            raise HostError(f"the engine ended the push of {reference} with no digest", "push again")
        return str(digests[-1])

    def _follow(self, events: Iterable[dict[str, Any]], reference: Reference, progress: Progress) -> str:
        """Failures come as events under HTTP 200, and a frozen registry as the same events for ever."""
        seen: set[tuple[str, str, int]] = set()
        statuses, last_change = [], time.monotonic()
        with engine_errors():
            for event in watched(events, progress):
                if time.monotonic() - last_change > self.settings.network_timeout:
                    message = f"{reference.registry} made no progress for {self.settings.network_timeout} s"
                    raise HostError(message, "check the registry, or raise ENVBUILD_NETWORK_TIMEOUT")
                if event is None:
                    continue
                if text := event.get("errorDetail", {}).get("message") or event.get("error"):
                    raise _transfer_error(text, reference)
                status, done = event.get("status", ""), (event.get("progressDetail") or {}).get("current", 0)
                state = (event.get("id", ""), status, done)
                if state not in seen and not status.startswith("Retrying"):
                    seen.add(state)
                    last_change = time.monotonic()
                    statuses.append(status)
                    progress.detail(f"{state[0]} {status} {human_size(done) if done else ''}", transient=True)
        return "\n".join(statuses)


def _transfer_error(text: str, reference: Reference) -> EnvbuildError:
    if _DENIED.search(text):
        return AccessDenied(
            f"{reference.registry} refuses access: {text}",
            f"run `docker login {reference.registry}`, and check the name",
        )
    if _MISSING.search(text):
        return ImageMissing(f"{reference} is not in its registry", "check the name")
    return out_of_space(text) or HostError(
        f"the transfer of {reference} failed: {text}", "check the registry and the network, and try again"
    )
