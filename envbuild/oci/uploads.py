"""Sends layers to a repository, a few at a time. A blob alone is invisible there, so it may go before the gate."""

import threading
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial

from envbuild.common.errors import EnvbuildError, HostError
from envbuild.common.progress import Progress
from envbuild.oci.assembled import BaseLayer
from envbuild.oci.connection import Stalled
from envbuild.oci.image import Layer
from envbuild.oci.reference import Reference
from envbuild.oci.registry import Repository, StreamedBlob
from envbuild.settings.parts import Network

_AT_A_TIME = 3


class Uploads:
    def __init__(self, destination: Reference, network: Network, progress: Progress) -> None:
        self.destination = destination
        self.network = network
        self.progress = progress
        self._is_stopped = False
        self._pool = ThreadPoolExecutor(_AT_A_TIME)
        self._started: dict[str, Future[None]] = {}
        self._threads = threading.local()
        self._lock = threading.Lock()
        self._stall: Stalled | None = None

    def __enter__(self) -> "Uploads":
        return self

    def __exit__(self, *error: object) -> None:
        self._is_stopped = True
        self._pool.shutdown(wait=False, cancel_futures=True)

    def start(self, layer: Layer) -> None:
        """Begin to send the layer. An error is raised only by `finish`."""
        with self._lock:
            if layer.digest not in self._started and not self._is_stopped:
                self._started[layer.digest] = self._pool.submit(self._send_unless_stalled, layer)

    def has_sent(self, digest: str) -> bool:
        """Whether the repository is known to have this blob. It is not asked."""
        upload = self._started.get(digest)
        return upload is not None and upload.done() and not upload.exception()

    def wait(self) -> None:
        """Return when all that was started has ended, well or not."""
        wait(list(self._started.values()))

    def finish(self, layers: Iterable[Layer]) -> None:
        """Return when the repository has all these layers."""
        largest_first = sorted(layers, key=lambda layer: layer.size, reverse=True)
        self._stall = None  # the registry may be back. If it stalls from here on, that is final
        self.wait()
        # An early upload may have met a login that has been renewed since, or a registry that was down.
        self._started = {digest: upload for digest, upload in self._started.items() if not upload.exception()}
        for layer in largest_first:
            self.start(layer)
        for layer in largest_first:
            self._started[layer.digest].result()

    def _send_unless_stalled(self, layer: Layer) -> None:
        """Once one upload has stalled, the layers in the queue do not each wait out the time limit again."""
        if self._stall:
            raise self._stall
        try:
            self._send(layer)
        except Stalled as error:
            self._stall = error
            raise

    def _send(self, layer: Layer) -> None:
        if not hasattr(self._threads, "repository"):  # a connection has one token, so threads cannot share it
            self._threads.repository = Repository(self.destination, self.network).for_pushing()
        repository: Repository = self._threads.repository
        if repository.has_blob(layer.digest):
            return
        if isinstance(layer, BaseLayer) and layer.home.registry == self.destination.registry:
            with suppress(HostError):  # some registries mount nothing
                if repository.mount(layer.digest, layer.home):
                    return
        with layer.open():  # so that it is fetched or repaired before the registry waits for it
            pass
        body = StreamedBlob(layer.open, layer.size, partial(self._on_block, layer))
        repository.upload_blob(layer.digest, body, self.progress)

    def _on_block(self, layer: Layer, done: int) -> None:
        self.progress.check_cancelled()
        if self._is_stopped:
            raise EnvbuildError("the upload was stopped")
        self.progress.detail(f"{layer.digest[7:19]} uploading, {done * 100 // layer.size}%", transient=True)
