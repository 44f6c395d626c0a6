"""Array work on several cores of this process. NumPy lets other threads run while it computes.

We take as many threads as its linear algebra would, so `OMP_NUM_THREADS=1` means one. Our matrices are too small for
that library to share out well, so it keeps to one thread while ours run.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

_MOST = 4  # more would mostly wait for the interpreter

# Once it has freed one large block, glibc keeps that much memory at hand. Until then it returns each temporary array to
# the system, and the page faults take as long as the arithmetic.
np.empty(3 << 20)

Item = TypeVar("Item")
Result = TypeVar("Result")


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def count() -> int:
    return min([_MOST, *(library["num_threads"] for library in _libraries().info())])


def each(function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """As `map`. What has not begun is dropped if the caller stops early."""
    if (threads := min(count(), len(items))) < 2:
        yield from map(function, items)
        return
    with _libraries().limit(limits=1), ThreadPoolExecutor(threads) as pool:
        yield from pool.map(function, items)
