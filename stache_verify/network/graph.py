"""A feed-forward network that we can read: plain weights, from which error terms and bounds are computed."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from stache_verify.space.arrays import Array, Floats


@dataclass(frozen=True, eq=False)
class Layer:
    """`activation(weight @ x + bias)`. The arrays are float64 copies of the runtime's own numbers.

    A layer stands for one rounded step of the runtime. Two steps are two layers: multiplying their weights together
    would hide the rounding between them.
    """

    weight: Floats  # (outputs, inputs)
    bias: Floats
    activation: Literal["relu", "tanh", "clip"] | None = None
    limit: float = 0.0  # "clip" is to -limit..limit

    @cached_property
    def sizes(self) -> Floats:
        return np.abs(self.weight)

    @cached_property
    def row_sizes(self) -> Floats:
        return self.sizes.sum(axis=1)

    @cached_property
    def fan_in(self) -> int:
        """The most nonzero weights that any one output has."""
        return int(np.count_nonzero(self.weight, axis=1).max())


@dataclass(frozen=True, eq=False)
class Network:
    """The action is the first maximum of the last layer, which has no activation; after a softmax if `softmax`."""

    layers: tuple[Layer, ...]
    one_hot: tuple[int, ...] = ()  # if given, entry i of the observation is first made one-hot among one_hot[i]
    softmax: bool = False

    def inputs(self, observations: Array) -> Floats:
        """What the first layer takes, as float32: each observation flattened row by row, then made one-hot."""
        flat = observations.reshape(len(observations), -1)
        if not self.one_hot:
            return flat.astype(np.float32, copy=False)
        inputs = np.zeros((len(flat), sum(self.one_hot)), np.float32)
        np.put_along_axis(inputs, flat.astype(np.int64) + np.cumsum((0, *self.one_hot[:-1])), 1, axis=1)
        return inputs
