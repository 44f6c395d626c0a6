"""Reading a computation as a `Network`, one operation at a time.

Proofs rest on this reading, so it is structural: an operation is either understood exactly, or `Unreadable`.
Each rounded step of the runtime becomes a node of its own; only exact steps, such as a reshape, are folded away.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from stache_verify.network.graph import Network, Node, Unreadable
from stache_verify.network.operations import Activation, Affine, Clip, Relu
from stache_verify.space.arrays import Array

_WIDEST_DIAGONAL = 2048  # a diagonal layer is stored as a full matrix
_MOST_STRETCH = 2.0**60


@dataclass(frozen=True, eq=False)
class Tensor:
    """A value computed from one observation, with the `shape` that it has in a batch of one."""

    shape: tuple[int, ...]
    node: Node | None = None  # None for the observation itself
    one_hot: tuple[int, ...] = ()
    order: Array | None = None
    dtype: str = "float32"
    rows: int = 1  # the size of the batch, where a graph fixes it; `shape` still starts with 1
    needs_whole: bool = False  # whether the reading holds only for observations of whole numbers
    softmax: bool = False
    normalised: int = 0  # how many softmax-like steps have been applied
    chosen: bool = False  # whether this is already the argmax
    fused: bool = False  # whether the runtime may merge a scaling into the steps beside it
    awaits_bias: bool = False  # whether the last step was a bare product with a matrix

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    @property
    def full_shape(self) -> tuple[int, ...]:
        return self.shape if self.rows == 1 else (self.rows, *self.shape[1:])

    def rearrange(self, change: Callable[[Array], Array]) -> "Tensor":
        """Any change of shape that keeps the values in their order. NumPy works it out on a stand-in."""
        try:
            shape = change(np.empty(self.full_shape, bool)).shape
        except (ValueError, IndexError, TypeError):
            raise Unreadable("it has a reshape that does not fit") from None
        if self.rows > 1 and shape[:1] != (self.rows,):
            raise Unreadable("it mixes the rows of a batch")
        return replace(self, shape=shape if self.rows == 1 else (1, *shape[1:]))

    def cast(self, dtype: str) -> "Tensor":
        """Only casts that change no number, and the observation's own cast to float32."""
        if dtype == self.dtype or (self.chosen and dtype in ("int64", "int32")):
            return replace(self, dtype=dtype)
        if self.node or self.softmax or self.chosen or dtype not in ("float32", "int64"):
            raise Unreadable(f"it casts to {dtype}")
        return replace(self, dtype=dtype, needs_whole=self.needs_whole or dtype == "int64")

    def make_one_hot(self, count: int, dtype: str) -> "Tensor":
        if self.node or self.one_hot or self.chosen or self.width != 1 or self.dtype not in ("int64", "int32"):
            raise Unreadable("it makes something other than an index one-hot")
        return replace(self, shape=(*self.shape, count), one_hot=(count,), dtype=dtype, needs_whole=True)

    def linear(self, weight: Array, bias: Array | None) -> "Tensor":
        if weight.ndim != 2 or weight.shape[1] != self.width or self.shape[-1:] != (self.width,):
            raise Unreadable("it applies a linear layer to more than one row of an observation")
        shape = (*self.shape[:-1], len(weight))
        added = np.zeros(len(weight)) if bias is None else _spread(bias, shape)
        return replace(self._then(Affine(weight.astype(np.float64), added)), shape=shape, awaits_bias=bias is None)

    def shift(self, constant: Array) -> "Tensor":
        """Adding a bias after a bare product is one of the summation orders of a single layer."""
        bias = _spread(constant, self.shape)
        if self.awaits_bias and self.node and isinstance(product := self.node.operation, Affine):
            return replace(self, node=replace(self.node, operation=replace(product, bias=bias)), awaits_bias=False)
        return self._then(diagonal(np.ones(self.width), bias))

    def scale(self, constant: Array) -> "Tensor":
        return self._then(diagonal(_spread(constant, self.shape), np.zeros(self.width)))

    def divide(self, constant: Array) -> "Tensor":
        if not constant.all():
            raise Unreadable("it divides by zero")
        return self.scale(1 / constant.astype(np.float64))

    def activate(self, activation: Activation) -> "Tensor":
        """The observation passes a rounded step first, whose error term covers its cast to float32."""
        return (self if self.node else self.scale(np.ones(())))._then(activation)

    def clip(self, low: float | None, high: float | None) -> "Tensor":
        if low == 0 and high in (None, math.inf):
            return self.activate(Relu())
        if low is None or high is None or low != -high or not 0 < high < 1e38:
            raise Unreadable("it clips to a range that is not symmetric")
        return self.activate(Clip(-float(np.float32(high)), float(np.float32(high))))

    def normalise(self, axis: int, *, log: bool) -> "Tensor":
        """A softmax or a log-softmax. The most that may follow one another are SB3's: a log-softmax, then a softmax."""
        self._require_last(axis)
        if self.normalised > (0 if log else 1):
            raise Unreadable("it applies more than one softmax")
        return replace(self, softmax=True, normalised=1 if log else 2, awaits_bias=False)

    def argmax(self, axis: int, *, keep: bool) -> "Tensor":
        self._require_last(axis)
        return replace(self, shape=(*self.shape[:-1], *[1] * keep), dtype="int64", chosen=True, awaits_bias=False)

    def subtract(self, other: "Tensor | LogSum") -> "Tensor":
        """Of two computed values, only a log-softmax written out: x - logsumexp(x)."""
        if not isinstance(other, LogSum) or other.of is not self:
            raise Unreadable("it joins two branches")
        return self.normalise(other.axis, log=True)

    def network(self) -> Network:
        if not self.chosen and self.width != max(self.shape, default=1):
            raise Unreadable("its output is not a row of scores")
        if self.node is None:
            raise Unreadable("it has no layers")
        network = Network(self.node, self.one_hot, self.softmax, self.order)
        if not all(np.isfinite(layer.weight).all() and np.isfinite(layer.bias).all() for layer in network.layers):
            raise Unreadable("some of its weights are NaN or infinite")
        return replace(network, stretch=_stretch(network)) if self.fused else network

    def _require_last(self, axis: int) -> None:
        self._require_float32()
        if self.width < 2 or axis not in (-1, len(self.shape) - 1) or self.shape[-1:] != (self.width,):
            raise Unreadable("it takes a softmax or a maximum along an axis other than the actions")

    def _require_float32(self) -> None:
        if self.dtype != "float32":
            raise Unreadable(f"it computes in {self.dtype}, not float32")

    def _then(self, step: Affine | Activation) -> "Tensor":
        self._require_float32()
        if self.softmax or self.chosen:
            raise Unreadable("it goes on computing after a softmax or an argmax")
        return replace(self, node=(self.node or Node(self.width)).then(step), awaits_bias=False)


@dataclass(frozen=True, eq=False)
class LogSum:
    """The logsumexp of a value along an axis, which is kept."""

    of: Tensor
    axis: int


def diagonal(scale: Array, shift: Array) -> Affine:
    if len(scale) > _WIDEST_DIAGONAL:
        raise Unreadable(f"it scales or shifts more than {_WIDEST_DIAGONAL:,} values at once")
    return Affine(np.diag(scale.astype(np.float64)), shift.astype(np.float64))


def _stretch(network: Network) -> float:
    """Merged scalings are applied together, and elsewhere than written. So a value on the way may be this much larger
    or smaller than any in the graph, and overflow or underflow the sooner.
    """
    stretch = 1.0
    for layer in network.layers:
        scales = np.abs(layer.weight[layer.weight != 0])
        if layer.fan_in == 1 and len(scales) == np.count_nonzero(layer.weight.diagonal()):
            stretch *= max(scales.max(), 1 / scales.min())
    if stretch > _MOST_STRETCH:
        raise Unreadable("its scale factors are so extreme that the runtime may lose them when it merges steps")
    return float(stretch)


def _spread(constant: Array, shape: tuple[int, ...]) -> Array:
    try:
        return np.broadcast_to(constant, shape).astype(np.float64).ravel()
    except ValueError:
        raise Unreadable("it spreads a value over a larger constant") from None
