"""A softmax whose values matter, and not only which of them is largest. It is written out in other operations.

The log of the sum of exponentials is built from pairs, log(e^a + e^b) = a + softplus(b - a), so nothing overflows. The
runtime computes the same function by another formula, whose rounding error is added as a term at the end.
"""

import math
from dataclasses import replace

import numpy as np

from stache_verify.kernel.network.operations import Abs, Exp, Half, Softplus, Stray
from stache_verify.kernel.network.rounding import FUNCTION_ERROR, TINY, UNIT
from stache_verify.network.readers.branches import add, subtract
from stache_verify.network.readers.reductions import Axes, groups_along, in_pairs, largest
from stache_verify.network.readers.tensor import Tensor

# The relative error to allow for, in roundings. Rounding an exponent x changes exp(x) by |x| roundings, and |x| is at
# most 104 unless exp(x) underflows. That error arises in the numerator, in the sum, and again after a log-softmax.
_EXPONENT_ROUNDINGS = 512


class Float16Ties(Stray):
    """An error term on a softmax's scores. A score that is best despite it cannot tie after rounding to float16."""


def with_float16_ties(tensor: Tensor) -> Tensor:
    """Allow for rounding the results of a final softmax, and of a log-softmax before it, to float16.

    Among n scores, those roundings can only erase a lead below 2^-9 (1 + log n + the size of the largest score).
    """
    if isinstance(tensor.nodes[0].operation, Float16Ties):
        return tensor
    scores = replace(tensor, softmax=False, normalised=None)
    size = largest(scores.activate(Abs()), [tensor.shape.index(tensor.width)], True)
    size = size.shift(np.array(1 + math.log(tensor.width))).spread_over(tensor.shape)
    return replace(scores.activate(Float16Ties(2.0**-10), size), softmax=True, normalised=tensor.normalised)


def probabilities(tensor: Tensor) -> Tensor:
    """Write out the final softmax or log-softmax, which so far was only a flag on the scores."""
    scores = replace(tensor, softmax=False, normalised=None)
    values = softmax(scores, [tensor.shape.index(tensor.width)], log=tensor.normalised == "log-softmax")
    if not isinstance(ties := tensor.nodes[0].operation, Float16Ties):
        return values
    if tensor.normalised == "log-softmax":  # the logsumexp may be rounded before it is subtracted
        values = values.activate(ties, tensor.holding(tensor.nodes[0].operands[1], tensor.shape))
    return values.activate(Half())


def softmax(scores: Tensor, axes: Axes, *, log: bool) -> Tensor:
    groups = groups_along(scores, axes, True)
    logs = subtract(scores, in_pairs(scores, groups, _log_sum)).clip(None, 0)
    share = 4 * FUNCTION_ERROR + (groups.shape[-1] + _EXPONENT_ROUNDINGS) * UNIT
    if log:
        return logs.activate(Stray(share), logs.shift(np.array(-1.0)))
    # Subtracting TINY makes a probability that underflows in float32 exactly 0 in the graph too, so that a search finds
    # the ties that this causes. The error term covers the subtraction.
    values = logs.activate(Exp()).shift(np.array(-TINY)).clip(0, None)
    return values.activate(Stray(share), values)


def _log_sum(a: Tensor, b: Tensor) -> Tensor:
    return add(a, subtract(b, a).activate(Softplus(1, math.inf)))
