"""How many cores a run may use, and array work on threads. NumPy lets other threads run while it computes.

We use as many cores as the BLAS library would, so `OMP_NUM_THREADS=1` means one. Our matrices are too small for BLAS to
parallelise well, so it is limited to one thread while our own threads or helpers run.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

_MOST = 4  # cores; more would mostly wait for the work that only the main thread can do

# Allocate and free one large block, which raises glibc's threshold for mmap. Otherwise it returns each temporary array
# to the system, and the page faults take as long as the arithmetic.
np.empty(3 << 20)

_counts_outside: list[int] = []  # for each open `only_one` block, what `count` gave before it

Item = TypeVar("Item")
Result = TypeVar("Result")


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def count() -> int:
    if _counts_outside:
        return _counts_outside[0]
    if os.environ.get("OMP_NUM_THREADS") == "1":  # checked here, since not every BLAS reports its thread count
        return 1
    return min([_MOST, os.cpu_count() or 1, *(library["num_threads"] for library in _libraries().info())])


@contextmanager
def only_one() -> Iterator[None]:
    """Keep BLAS to one thread within a block. Our own threads may use its cores, so `count` does not drop to 1."""
    _counts_outside.append(count())
    try:
        with _libraries().limit(limits=1):
            yield
    finally:
        _counts_outside.pop()


def each(function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """Like `map`, on threads. Items that have not started are dropped if the caller stops early."""
    if (threads := min(count(), len(items))) < 2:
        yield from map(function, items)
        return
    with only_one(), ThreadPoolExecutor(threads) as pool:
        yield from pool.map(function, items)
