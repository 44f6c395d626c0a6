"""Everything linear, as a matrix: layers, sums, means and copies. `convolution.py` has the form for sparse ones."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from ...arrays import Floats
from ..rounding import TINY, gamma
from .base import Operation


@dataclass(frozen=True, eq=False)
class Affine(Operation):
    """`weight @ x + bias`, where x is the operands concatenated. The arrays hold the runtime's numbers in float64.

    It stands for one rounded step of the runtime. Two steps are two nodes: multiplying their weights together would
    hide the rounding between them. An `exact` step has no float32 error: it only copies or negates values, or it is
    computed in float64, whose rounding every bound allows for. `spare` is the number of further roundings to allow for,
    as when the runtime may merge the step into a longer sum before it.
    """

    name = "affine"
    weight: Floats  # (outputs, inputs)
    bias: Floats
    exact: bool = False
    spare: int = 0

    @cached_property
    def sizes(self) -> Floats:
        return np.abs(self.weight)

    @cached_property
    def row_sizes(self) -> Floats:
        return self.forward_sizes(np.ones(self.input_width))

    @cached_property
    def column_sizes(self) -> Floats:
        """For each input, a bound on the absolute value of any one weight on it."""
        return self.sizes.max(axis=0)

    @cached_property
    def absolute(self) -> Self:
        """The step with the absolute value of each weight."""
        return replace(self, weight=self.sizes)

    @property
    def products(self) -> int:
        """How many multiplications one row takes."""
        return self.weight.size

    @cached_property
    def fan_in(self) -> int:
        """The most nonzero weights that any one output has."""
        return int(np.count_nonzero(self.weight, axis=1).max())

    @cached_property
    def _float32(self) -> tuple[Floats, Floats]:
        return np.ascontiguousarray(self.weight.T, np.float32), self.bias.astype(np.float32)

    def evaluate(self, *operands: Floats) -> Floats:
        weight, bias = self._float32 if operands[0].dtype == np.float32 else (self.weight.T, self.bias)
        result = joined(operands) @ weight
        result += bias
        return result

    @property
    def input_width(self) -> int:
        return self.weight.shape[1]

    # The three products below work along the last axis of an array of any shape, in float64.

    def forward(self, values: Floats) -> Floats:
        """The step without its bias."""
        flat = as_rows(values)
        live = np.flatnonzero(flat.any(axis=0))  # a ReLU that is off in all these rows needs no work
        found = flat[:, live] @ self.weight.T[live] if len(live) < 0.7 * flat.shape[1] else flat @ self.weight.T
        return found.reshape(*values.shape[:-1], len(self.bias))

    def forward_sizes(self, sizes: Floats) -> Floats:
        """As `forward`, with the absolute value of each weight."""
        return (as_rows(sizes) @ self.sizes.T).reshape(*sizes.shape[:-1], len(self.bias))

    def backward(self, weights: Floats) -> Floats:
        """The weights on the step's inputs that amount to these weights on its results."""
        return (as_rows(weights) @ self.weight).reshape(*weights.shape[:-1], self.input_width)

    def error(self, inputs: Floats, outputs: Floats, stretch: float) -> Floats:
        """A bound on the step's float32 rounding, given bounds on the absolute values of x and of the exact result.

        No partial sum is larger than the positive terms together or the negative terms together, which is half of
        (all the terms' sizes + the result's size). Terms that are exactly zero add no rounding.
        """
        if self.exact:
            return np.zeros(outputs.shape)
        terms = np.minimum(np.count_nonzero(inputs, axis=1), self.fan_in)[:, None]
        error = self.forward_sizes(inputs)
        error += np.abs(self.bias)
        error += outputs
        error *= gamma(terms + self.spare) / 2
        error += (
            TINY * stretch * (inputs.sum(axis=1, keepdims=True) + self.row_sizes.max() + 2 * (terms + self.spare) + 2)
        )
        return error


def as_rows(array: Floats) -> Floats:
    return array.reshape(math.prod(array.shape[:-1]), array.shape[-1])


def joined(arrays: "tuple[Floats, ...] | list[Floats]") -> Floats:
    """Concatenate along the last axis. An array whose first axis has length 1 is repeated for every row."""
    if len(arrays) == 1:
        return arrays[0]
    rows = max(map(len, arrays))
    return np.concatenate([np.broadcast_to(array, (rows, *array.shape[1:])) for array in arrays], axis=-1)
