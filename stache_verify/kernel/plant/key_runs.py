"""Sets of lattice cells, run-length encoded. Each cell has a whole number as its key (see `lattice.py`).

A run of consecutive keys is stored as a row: its first key, and the one after its last.
"""

import base64
import zlib
from collections.abc import Iterator

import numpy as np

from ..arrays import Ints, Mask, aranges
from ..reading import require

MOST_CELLS = 1 << 26  # the most cells in an invariant, or in a sweep at one step
NO_RUNS: Ints = np.zeros((0, 2), np.int64)
# Against decompression bombs: a text may unpack to _FREE_BYTES, plus _MOST_EXPANSION bytes for each of its characters.
_FREE_BYTES, _MOST_EXPANSION = 1 << 26, 64


def merged(runs: Ints) -> Ints:
    """The same keys, in runs that are in order and do not touch. The other functions need runs like that."""
    starts, stops = np.sort(runs[:, 0], kind="stable"), np.sort(runs[:, 1], kind="stable")
    gap = starts[1:] > stops[:-1]
    return np.column_stack([starts[np.append(True, gap)], stops[np.append(gap, True)]]) if len(runs) else runs


def runs_of(keys: Ints) -> Ints:
    return merged(np.column_stack([keys, keys + 1]))


def count(runs: Ints) -> int:
    return int(np.diff(runs).sum())


def keys_of(runs: Ints) -> Ints:
    lengths = runs[:, 1] - runs[:, 0]
    return np.repeat(runs[:, 0], lengths) + aranges(lengths)


def keys_in_batches(runs: Ints, size: int) -> Iterator[Ints]:
    ends, total = np.cumsum(runs[:, 1] - runs[:, 0]), count(runs)
    for start in range(0, total, size):
        numbers = np.arange(start, min(start + size, total))
        run = np.searchsorted(ends, numbers, "right")
        yield runs[run, 1] - (ends[run] - numbers)


def holds(runs: Ints, keys: Ints) -> Mask:
    return np.searchsorted(runs.ravel(), keys, "right") % 2 == 1


def covered(runs: Ints, by: Ints) -> bool:
    """Whether every one of `runs` lies within one of the runs `by`."""
    before = np.searchsorted(by.ravel(), runs[:, 0], "right")
    return bool((before % 2).all() and (runs[:, 1] <= by.ravel()[before]).all())


def packed(runs: Ints) -> str:
    """The runs as text: their gaps and lengths as 64-bit numbers, compressed with zlib and written in base64.

    The lowest bytes of all numbers come first, then the next, and so on. That compresses well: most high bytes are 0.
    """
    steps = np.diff(runs.ravel(), prepend=0).astype("<u8")
    return base64.b64encode(zlib.compress(steps.view(np.uint8).reshape(-1, 8).T.tobytes())).decode()


def unpacked(text: str, key_count: int) -> Ints:
    """The reverse of `packed`, for keys below `key_count`."""
    stream = zlib.decompressobj()
    most = min(_FREE_BYTES + _MOST_EXPANSION * len(text), 16 * MOST_CELLS)
    data = stream.decompress(base64.b64decode(text, validate=True), most)
    require(stream.eof and not stream.unused_data, "the cells are damaged, or too many")
    steps = np.frombuffer(data, np.uint8).reshape(8, -1).T.copy().view("<i8").ravel()
    ends = np.cumsum(steps)
    require((ends > 0).all() and (ends <= key_count).all() and (steps > 0).all(), "the cells are out of order")
    require(steps[1::2].sum() <= MOST_CELLS, f"an invariant has over {MOST_CELLS:,} cells")
    return ends.reshape(-1, 2)
