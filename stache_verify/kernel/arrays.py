"""Names for the arrays that pass between modules, and how work on them is done in batches."""

import gc
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]  # only for arrays whose entry type varies, such as int64 or Python integers of any size
Ints = NDArray[np.int64]
Floats = NDArray[np.floating[Any]]
Mask = NDArray[np.bool_]
States = NDArray[np.int64]  # the codes of n states with k factors, of shape (n, k); a single state is (k,)
Ranks = NDArray[Any]  # each state's row-major index: int64, or Python integers if there are 2^62 states or more

Tick = Callable[[], None]  # called between batches of work; it raises to stop the work
Each = Callable[..., Iterable[Any]]  # works as `map` does, perhaps on several threads

BATCH = 1 << 16  # states handled at a time


def distinct(values: Array) -> Array:
    """The sorted distinct values. Several times faster than `np.unique`, which hashes."""
    ordered = np.sort(values, axis=None)
    return ordered[np.concatenate(([True], ordered[1:] != ordered[:-1]))] if len(ordered) else ordered


def locate(ordered: Array, values: Array) -> tuple[Ints, Mask]:
    """For each value, its position in the sorted array `ordered`, and whether it really is there."""
    if not len(ordered):
        return np.zeros(len(values), np.int64), np.zeros(len(values), bool)
    position = np.minimum(np.searchsorted(ordered, values), len(ordered) - 1)
    return position, ordered[position] == values


def grouped(values: Ints) -> Iterator[tuple[int, Ints]]:
    """Each distinct value, with the places at which it occurs."""
    order = np.argsort(values, kind="stable")
    found, starts = np.unique(values[order], return_index=True)
    return zip(found.tolist(), np.split(order, starts[1:]), strict=False)


def batches(values: Array, size: int = BATCH) -> Iterator[Array]:
    return (values[start : start + size] for start in range(0, len(values), size))


def aranges(counts: Ints) -> Ints:
    """The concatenation of range(count) for each of the counts."""
    return np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)


@contextmanager
def uncollected() -> Iterator[None]:
    """Pause Python's cyclic garbage collector, which would take most of the time while millions of lists are made."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def no_limit() -> None:
    """A `Tick` that never stops the work."""
