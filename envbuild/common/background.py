"""Work that goes on in other threads."""

from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from queue import PriorityQueue
from typing import Generic, TypeVar

T = TypeVar("T")


def in_background(work: Callable[[], T]) -> Future[T]:
    """Start the work. The process does not end before it does, so long work needs its own way to be stopped."""
    pool = ThreadPoolExecutor(1)
    result = pool.submit(work)
    pool.shutdown(wait=False)
    return result


class RankedQueue(Generic[T]):
    """Work for a pool. A thread that comes free takes the waiting work of the lowest rank, and not the oldest."""

    def __init__(self, pool: Executor) -> None:
        self._pool = pool
        self._waiting: PriorityQueue[tuple[int, Callable[[], T], Future[T]]] = PriorityQueue()

    def submit(self, rank: int, work: Callable[[], T]) -> Future[T]:
        """No two may have the same rank."""
        result: Future[T] = Future()
        self._waiting.put((rank, work, result))
        self._pool.submit(self._do_the_next)
        return result

    def _do_the_next(self) -> None:
        _, work, result = self._waiting.get()
        try:
            result.set_result(work())
        except BaseException as error:  # whoever waits for the result gets it
            result.set_exception(error)
