import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from envbuild.common.background import RankedQueue


def test_a_thread_that_comes_free_takes_the_lowest_rank():
    done, may_go_on = [], threading.Event()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(may_go_on.wait)
        queue = RankedQueue(pool)
        for rank in (2, 0, 1):
            queue.submit(rank, partial(done.append, rank))
        may_go_on.set()
    assert done == [0, 1, 2]


def test_each_result_and_each_error_reaches_its_own_future():
    with ThreadPoolExecutor(2) as pool:
        queue = RankedQueue(pool)
        wrong, right = queue.submit(1, partial(int, "x")), queue.submit(0, partial(int, "7"))
    assert right.result() == 7
    with pytest.raises(ValueError, match="'x'"):
        wrong.result()
