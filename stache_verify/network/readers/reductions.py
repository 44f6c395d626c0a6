"""Sums, means and maxima along axes, and the normalisations that are made of them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from stache_verify.kernel.arrays import Array, Ints
from stache_verify.kernel.network.graph import Unreadable
from stache_verify.kernel.network.operations import Power, Stray
from stache_verify.kernel.network.rounding import UNIT
from stache_verify.network.readers.branches import Value, add, concatenate, maximum, multiply, power, subtract
from stache_verify.network.readers.tensor import Tensor

Axes = Sequence[int] | None  # None or empty means all axes

_SCALE_ROUNDINGS = 8  # roundings allowed for when the runtime computes a BatchNorm's scale from its statistics


def total(tensor: Tensor, axes: Axes, keep: bool) -> Tensor:
    return tensor.weighted(groups_along(tensor, axes, keep), 1)


def mean(tensor: Tensor, axes: Axes, keep: bool) -> Tensor:
    """Allows for extra roundings, since the runtime may compute a running mean."""
    groups = groups_along(tensor, axes, keep)
    if tensor.made and tensor.made.name == "power" and tensor.made.constant == 2:
        return _mean_square(tensor, tensor.made.operands[0], groups)
    return tensor.weighted(groups, 1 / groups.shape[-1], spare=2 * groups.shape[-1])


def _mean_square(squares: Tensor, roots: Tensor, groups: Ints) -> Tensor:
    """The mean of squares, with an error term that also covers a variance computed in one pass.

    A runtime may compute the mean of (x - m)^2 as mean(x^2) - m^2. Its error then scales with mean(x^2), which is the
    variance + m^2. An exact mean followed by a separate error term also keeps the lower bound from going far below 0.
    """
    count = groups.shape[-1]
    exact = scale = squares.weighted(groups, 1 / count, exact=True)
    if roots.made and roots.made.name == "sum":
        middle = roots.made.operands[1]
        each, places = np.unique(middle.entries, return_inverse=True)
        middles = middle.picked(each).activate(Power(2))
        scale = add(exact, middles.weighted(_merged(places.ravel()[groups]), 1, exact=True))
    return exact.activate(Stray((4 * count + 64) * UNIT), scale)


def _merged(places: Ints) -> Ints:
    """The indices, sorted along the last axis, with each repeat replaced by -1."""
    places = np.sort(places, axis=-1)
    return np.where(np.diff(places, axis=-1, prepend=-1) > 0, places, -1)


def largest(tensor: Tensor, axes: Axes, keep: bool) -> Tensor:
    return largest_of(tensor, groups_along(tensor, axes, keep))


def smallest(tensor: Tensor, axes: Axes, keep: bool) -> Tensor:
    return largest(tensor.negate(), axes, keep).negate()


def largest_of(tensor: Tensor, groups: Ints) -> Tensor:
    return in_pairs(tensor, groups, maximum)


def in_pairs(tensor: Tensor, groups: Ints, combine: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """Reduce pairwise, in rounds, over the last axis of `groups`, which holds flat indices into the tensor."""
    tensor.require_computable()
    left = tensor.picked(tensor.entries.ravel()[groups])
    while half := left.shape[-1] // 2:
        winners = combine(*(left.picked(left.entries[..., start : start + half]) for start in (0, half)))
        left = concatenate([winners, left.picked(left.entries[..., -1:])], -1) if left.shape[-1] % 2 else winners
    return left.picked(left.entries[..., 0])


def variance(tensor: Tensor, axes: Axes, keep: bool, correction: float) -> Tensor:
    count = groups_along(tensor, axes, keep).shape[-1]
    if count <= correction:
        raise Unreadable("it takes the variance of too few values")
    biased = mean(power(subtract(tensor, mean(tensor, axes, True)), 2), axes, keep)
    return biased.scale(np.array(count / (count - correction)))


def layer_norm(tensor: Tensor, axes: Axes, epsilon: float, weight: Value | None, bias: Value | None) -> Tensor:
    return rms_norm(subtract(tensor, mean(tensor, axes, True)), axes, epsilon, weight, bias)


def rms_norm(tensor: Tensor, axes: Axes, epsilon: float, weight: Value | None, bias: Value | None = None) -> Tensor:
    result = multiply(tensor, power(mean(power(tensor, 2), axes, True).shift(np.array(epsilon)), -0.5))
    result = result if weight is None else multiply(result, weight)
    return result if bias is None else add(result, bias)


def batch_norm(
    tensor: Tensor, middle: Array, spread: Array, epsilon: float, weight: Array | None, bias: Array | None
) -> Tensor:
    """A BatchNorm with fixed statistics: `middle` is the mean and `spread` the variance.

    The runtime may fold it into the layer before, or subtract the mean last. The error bounds allow for either.
    """

    def by_channel(values: Array) -> Array:
        return values.astype(np.float64).reshape(-1, *[1] * (len(tensor.shape) - 2))

    if not (by_channel(spread) + epsilon > 1e-30).all() or (spread < 0).any() or epsilon < 0:
        raise Unreadable("it has a BatchNorm whose variance is not positive")
    factor = (1 if weight is None else by_channel(weight)) / np.sqrt(by_channel(spread) + epsilon)
    tensor.source.fused = True
    centred = replace(tensor, awaits_bias=False).shift(-by_channel(middle), spare=tensor.terms)
    result = centred.scale(factor, spare=_SCALE_ROUNDINGS)
    return result if bias is None else result.shift(by_channel(bias), spare=tensor.terms)


def groups_along(tensor: Tensor, axes: Axes, keep: bool) -> Ints:
    """For each result of a reduction, the flat indices that it combines: the result's shape, plus a last axis."""
    along = sorted({tensor.axis(axis) for axis in axes or range(len(tensor.shape))})
    shape = [1 if axis in along else size for axis, size in enumerate(tensor.shape) if keep or axis not in along]
    moved = np.moveaxis(tensor.places(), along, range(-len(along), 0))
    return moved.reshape(*shape, math.prod(tensor.shape[axis] for axis in along))
