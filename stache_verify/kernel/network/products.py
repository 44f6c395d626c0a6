"""Step B10 of soundness.md: the errors of all products' tangent planes, bounded together as one quadratic form.

A product a * b is its tangent plane at (p, q), plus the remainder (a - p) * (b - q). The backward pass takes each
remainder at its worst. But a and b are nearly linear in the input, so the weighted sum of all the remainders is nearly
a quadratic form in it, in which much may cancel. A Lyapunov function's change over one step is the usual example.

Each input is written as the middle of the box plus e times half its width, with every entry of e from -1 to 1.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Ints
from .enclosure import Value
from .functions.arithmetic import Product
from .functions.base import Range
from .graph import Node
from .inputs import Box, InputSet

_OWN = 2.0**-36  # an allowance for our own float64 rounding here, relative to the product of the operands' scales
_SWEEPS = 6  # passes of coordinate descent in `_least_by_tangent`


class _Remainders(NamedTuple):
    """For each set and entry of a product: its remainder is (e @ first) * (e @ second), give or take `rest`."""

    first: Floats
    second: Floats
    rest: Floats
    worst: Floats  # what the backward pass has allowed for the whole remainder


def products_in(sets: InputSet) -> "Products | None":
    """A `Products`, or None unless the sets are plain boxes in which no factor is one-hot encoded."""
    return Products(sets) if type(sets) is Box and not sets.wiring.tabled else None


class Products:
    def __init__(self, box: Box) -> None:
        self._middle, self._half = (box.up - box.down) / 2, (box.up + box.down) / 2
        self._remainders: dict[Node, _Remainders] = {}

    def add(self, node: Node, operands: list[Value], ranges: list[Range], slopes: Sequence[Floats]) -> None:
        """Record the node's remainder, if it is a product. The tangent plane's `slopes` are (q, p)."""
        if not isinstance(node.operation, Product):
            return
        parts = []
        for value, point in zip(operands, reversed(slopes), strict=True):
            linear = value.forms * self._half[:, :, None]
            off = np.abs(value.base + (self._middle[:, None] @ value.forms)[:, 0] - point) + value.radius
            parts.append((linear, np.abs(linear).sum(axis=1), off, value.scale + np.abs(point)))
        (first, a_reach, a_off, a_scale), (second, b_reach, b_off, b_scale) = parts
        rest = a_reach * b_off + a_off * b_reach + a_off * b_off + _OWN * len(first[0]) * a_scale * b_scale
        a, b = ranges
        self._remainders[node] = _Remainders(first, second, rest, (a.high - a.low) * (b.high - b.low) / 4)

    def regained(self, rows: Ints, weights: dict[Node, Floats], coefficients: Floats) -> Floats:
        """By how much each bound may be raised, given the weights and the coefficients of its backward pass.

        That pass minimised the linear part and each remainder separately. Here their sum is minimised as a whole.
        """
        slopes = coefficients * self._half[rows]
        gain, form = np.abs(slopes).sum(axis=1) * (1 - _OWN), np.zeros((*slopes.shape, slopes.shape[1]))
        for node, (first, second, rest, worst) in self._remainders.items():
            gain += (np.abs(weights[node]) * (worst - rest)[rows]).sum(axis=1)
            form += (first[rows] * weights[node][:, None]) @ second[rows].transpose(0, 2, 1)
        form = (form + form.transpose(0, 2, 1)) / 2
        return np.fmax(gain + np.fmax(_least_by_entry(slopes, form), _least_by_tangent(slopes, form)), 0)


def _least_by_entry(slopes: Floats, form: Floats) -> Floats:
    """A lower bound on `slopes · e + e @ form @ e`.

    Since 2 |e_i e_j| <= e_i^2 + e_j^2, the form is at least a weighted sum of squares. That sum can be minimised for
    each entry of e separately.
    """
    diagonal = np.einsum("nii->ni", form)
    squares, sizes = diagonal + np.abs(diagonal) - np.abs(form).sum(axis=2), np.abs(slopes)
    at = np.where(2 * squares > sizes, sizes / (2 * squares), 1)
    return (squares * at**2 - sizes * at).sum(axis=1)


def _least_by_tangent(slopes: Floats, form: Floats) -> Floats:
    """As `_least_by_entry`, after a convex part of the form is replaced by its tangent plane at some point.

    Any `roots @ roots.T` is convex, and any point will do. So neither the eigenvectors nor the descent need be
    accurate.
    """
    values, vectors = np.linalg.eigh(np.where(np.isfinite(form), form, 0))
    roots = vectors * np.sqrt(np.maximum(values, 0))[:, None]
    convex, point = roots @ roots.transpose(0, 2, 1), np.zeros(slopes.shape)
    for i in np.tile(np.arange(slopes.shape[1]), _SWEEPS):
        rate = slopes[:, i] + 2 * (convex[:, i] * point).sum(axis=1)
        point[:, i] = np.clip(point[:, i] - rate / (2 * convex[:, i, i] + 1e-300), -1, 1)
    pull = (convex @ point[:, :, None])[:, :, 0]
    own = _OWN * len(point.T) * np.einsum("nii->n", convex)
    return _least_by_entry(slopes + 2 * pull, form - convex) - (pull * point).sum(axis=1) - own
