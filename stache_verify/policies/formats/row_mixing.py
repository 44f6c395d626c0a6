"""Testing whether the rows of a batch affect each other, for cases that the lists of known operators miss.

A network that was written for one observation may divide by `x.norm()`, for example. So seeded observations are run
alone, and then in a batch with far larger ones, which would shift any value that the rows share.
"""

import math
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from stache_verify.kernel.arrays import Array
from stache_verify.runtime.errors import PolicyError
from stache_verify.space.observation import Observations, ObservationSpec, take

_SCALES = np.tile([0.1, 1, 1, 10], 6)  # the magnitude of each random row whose answers are compared
_OUTLIERS = np.array([1000, 1000])
# The tolerance, relative to the largest answer. Rounding moves an answer far less; a false alarm only costs time.
_CLOSE = 1e-3


def differs_in_a_batch(answer: Callable[[Observations], Array], spec: ObservationSpec) -> bool:
    """Whether rows get other answers in a batch than alone. If `answer` raises, retry with rows in the known ranges."""
    for in_range in (False, True):
        trial = _drawn(spec, in_range, np.random.default_rng(0))
        with suppress(PolicyError):
            alone = [np.ravel(answer(take(trial, slice(row, row + 1)))) for row in range(len(_SCALES))]
            return _differ(np.concatenate(alone), np.ravel(answer(trial)))
    return False


def _differ(alone: Array, together: Array) -> bool:
    together = together[: len(alone)]
    if alone.dtype.kind != "f" or together.shape != alone.shape:
        return not np.array_equal(together, alone)
    size = np.abs(alone[np.isfinite(alone)]).max(initial=0)
    return not np.allclose(together, alone, 0, _CLOSE * size, equal_nan=True)


def _drawn(spec: ObservationSpec, in_range: bool, random: np.random.Generator) -> Observations:
    """A random row for each scale and outlier. With `in_range`, whole-number entries stay in their known ranges."""
    scales = np.concatenate((_SCALES, _OUTLIERS))
    if spec.kind == "dict":
        return {key: _drawn(part, in_range, random) for key, part in spec.parts}
    if spec.kind == "index":
        return random.integers(spec.count, size=len(scales))
    shape = (len(scales), math.prod(spec.shape))
    if spec.dtype.startswith("float") and not (in_range and spec.whole):
        rows = scales[:, None] * random.normal(size=shape)
    else:
        low, high = np.array(spec.whole or [(0, 1)]).T
        rows = random.integers(low, high, shape, endpoint=True)
    return rows.reshape(len(scales), *spec.shape).astype(spec.dtype)
