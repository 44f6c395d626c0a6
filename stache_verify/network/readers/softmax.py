"""A softmax whose values matter, and not only which of them is largest. It is written out in other operations.

The log of the sum of exponentials is built from pairs, log(e^a + e^b) = a + softplus(b - a), so nothing overflows. The
runtime computes the same function by another formula, whose rounding error is added as a term at the end.
"""

import math
from dataclasses import replace

import numpy as np

from stache_verify.kernel.network.operations import Exp, Softplus, Stray
from stache_verify.kernel.network.rounding import FUNCTION_ERROR, TINY, UNIT
from stache_verify.network.readers.branches import add, subtract
from stache_verify.network.readers.reductions import Axes, groups_along, in_pairs
from stache_verify.network.readers.tensor import Tensor

# The relative error to allow for, in roundings. Rounding an exponent x changes exp(x) by |x| roundings, and |x| is at
# most 104 unless exp(x) underflows. That counts in the numerator and in the sum, and again after a log-softmax.
_EXPONENT_ROUNDINGS = 512


def probabilities(tensor: Tensor) -> Tensor:
    """Write out the final softmax or log-softmax, which so far was only a flag on the scores."""
    scores = replace(tensor, softmax=False, normalised=0)
    return softmax(scores, [tensor.shape.index(tensor.width)], log=tensor.normalised == 1)


def softmax(scores: Tensor, axes: Axes, *, log: bool) -> Tensor:
    groups = groups_along(scores, axes, True)
    logs = subtract(scores, in_pairs(scores, groups, _log_sum)).clip(None, 0)
    share = 4 * FUNCTION_ERROR + (groups.shape[-1] + _EXPONENT_ROUNDINGS) * UNIT
    if log:
        return logs.activate(Stray(share), logs.shift(np.array(-1.0)))
    # Subtracting TINY makes what underflows 0 in the graph too, so a search finds such ties. The error term covers it.
    values = logs.activate(Exp()).shift(np.array(-TINY)).clip(0, None)
    return values.activate(Stray(share), values)


def _log_sum(a: Tensor, b: Tensor) -> Tensor:
    return add(a, subtract(b, a).activate(Softplus(1, math.inf)))
