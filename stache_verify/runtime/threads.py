"""Array work on several cores of this process. NumPy lets other threads run while it computes.

We use as many threads as the BLAS library would, so `OMP_NUM_THREADS=1` means one. Our matrices are too small for BLAS
to parallelise well, so it is limited to one thread while ours run.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

_MOST = 4  # more would mostly wait for Python's global interpreter lock

# Allocate and free one large block, which raises glibc's threshold for mmap. Otherwise it returns each temporary array
# to the system, and the page faults take as long as the arithmetic.
np.empty(3 << 20)

Item = TypeVar("Item")
Result = TypeVar("Result")


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def count() -> int:
    return min([_MOST, *(library["num_threads"] for library in _libraries().info())])


def each(function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """Like `map`, on threads. Items that have not started are dropped if the caller stops early."""
    if (threads := min(count(), len(items))) < 2:
        yield from map(function, items)
        return
    with _libraries().limit(limits=1), ThreadPoolExecutor(threads) as pool:
        yield from pool.map(function, items)
