"""Reads a blocking stream so that Ctrl-C and deadlines still work."""

import queue
import threading
from collections.abc import Iterable, Iterator
from typing import TypeVar

from envbuild.common.progress import Progress

T = TypeVar("T")


def watched(stream: Iterable[T], progress: Progress) -> Iterator[T | None]:
    """The stream's items, with None for every half second of silence."""
    items: queue.Queue[tuple[T] | Exception | None] = queue.Queue(maxsize=64)  # an image is read through here

    def read() -> None:
        try:
            for item in stream:
                items.put((item,))
            items.put(None)
        except Exception as error:
            items.put(error)

    threading.Thread(target=read, daemon=True).start()
    while True:
        progress.check_cancelled()
        try:
            entry = items.get(timeout=0.5)
        except queue.Empty:
            yield None
            continue
        if entry is None:
            return
        if isinstance(entry, Exception):
            raise entry
        yield entry[0]
