"""The symbolic tensor that readers pass along: its entries lie in nodes, and each of its methods extends the graph.

Proofs rest on this translation, so nothing is guessed: an operation is either understood exactly, or `Unreadable`. Each
rounded step of the runtime becomes a node of its own; only exact steps, such as a reshape, are folded away.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from stache_verify.kernel.arrays import Array, Floats, Ints, aranges
from stache_verify.kernel.network.graph import Network, Node, Unreadable
from stache_verify.kernel.network.operations import Affine, Cast, Clip, Convolution, Elementwise, Relu, Stray
from stache_verify.network.readers.source import GraphInput, ObservationPart

GOES_ON = "it goes on computing after a softmax or an argmax"
MIXES_ROWS = "it mixes the rows of a batch"
MOST_MERGED = 8  # the most scalings and shifts after a convolution; the runtime may fold each into its weights
_MOST_STRETCH = 2.0**60  # the greatest `_stretch` that a readable network may have
_SPARSE = 64  # a layer is stored without its zeros if in every row at most 1 in this many weights is nonzero


class TensorOrigin(NamedTuple):
    """How a tensor was made, so that a formula that an exporter has spelt out can be recognised."""

    name: str
    operands: tuple["Tensor", ...]
    constant: float = 0.0


@dataclass(frozen=True, eq=False)
class Tensor:
    """A value computed from one observation, with the shape that it has in a batch of one."""

    source: GraphInput
    nodes: tuple[Node, ...]
    entries: Ints  # for each value, its index in the concatenation of `nodes`
    dtype: str = "float32"
    made: TensorOrigin | None = None
    terms: int = 0  # the length of the sum that made it; a runtime may fuse a later addition into that sum
    merged: int | None = None  # after a convolution, how many steps the runtime may have folded into its weights
    awaits_bias: bool = False  # whether the last step was a product with a matrix, with no bias yet
    softmax: bool = False  # whether a final softmax follows, which is not written out in the nodes
    normalised: Literal["log-softmax", "softmax"] | None = None  # which of the two the last step was, if either
    chosen: bool = False  # whether this is an argmax: an action, whose scores are in its node
    negated: bool = False  # whether it was an argmin, so that the node holds the scores negated

    @property
    def shape(self) -> tuple[int, ...]:
        return self.entries.shape

    @property
    def width(self) -> int:
        return self.entries.size

    @property
    def full_shape(self) -> tuple[int, ...]:
        """Its shape in the runtime, where the graph may fix a batch of several rows."""
        return self.shape if self.source.rows == 1 else (self.source.rows, *self.shape[1:])

    @property
    def is_row(self) -> bool:
        """Whether all its axes but one have length 1, as with scores or controls."""
        return self.width == max(self.shape, default=1)

    @property
    def is_node(self) -> bool:
        """Whether its entries are exactly those of one node, in order."""
        return len(self.nodes) == 1 and np.array_equal(self.entries.ravel(), np.arange(self.nodes[0].width))

    def node(self) -> Node:
        """Its values in a node of their own."""
        if self.is_node:
            return self.source.rounded(self.nodes[0])
        return self._weighted(self.places()[..., None], 1, 0, exact=True).nodes[0]

    def places(self) -> Ints:
        """The flat index of each value, in the tensor's shape."""
        return np.arange(self.width).reshape(self.shape)

    def holding(self, node: Node, shape: tuple[int, ...]) -> "Tensor":
        """A tensor of the same graph that has all the entries of `node`, in this shape."""
        return Tensor(self.source, (node,), np.arange(node.width).reshape(shape))

    def axis(self, axis: int) -> int:
        """The axis as a non-negative number. Raises Unreadable for the axis of a fixed batch."""
        axis = range(len(self.shape))[axis]
        if axis == 0 and self.source.rows > 1:
            raise Unreadable(MIXES_ROWS)
        return axis

    # Steps that change no value

    def picked(self, entries: Ints) -> "Tensor":
        """A tensor of these entries of the same nodes: a reshape, a slice or a copy."""
        if np.array_equal(entries.ravel(), self.entries.ravel()):
            return self if entries.shape == self.shape else replace(self, entries=entries, made=None)
        if self.softmax or self.chosen:
            raise Unreadable(GOES_ON)
        if not entries.size:
            raise Unreadable("it has an empty tensor")
        return replace(self, entries=entries, made=None, awaits_bias=False)

    def rearrange(self, change: Callable[[Array], Array]) -> "Tensor":
        """Any reshape, slice or copy. `change` performs it on `stand_in()`, which shows where each entry goes."""
        return self.from_stand_in(change(self.stand_in()))

    def stand_in(self) -> Floats:
        """An array of the entries' indices, in the runtime's shape, for NumPy, torch or onnxruntime to rearrange."""
        return np.broadcast_to(self.entries, self.full_shape).astype(np.float64, order="C")

    def from_stand_in(self, changed: Array) -> "Tensor":
        """This tensor, rearranged in the way that turned its `stand_in()` into `changed`."""
        entries = np.asarray(changed).astype(np.int64)
        if self.source.rows == 1:
            return self.picked(entries)
        if entries.shape[:1] != (self.source.rows,) or (entries != entries[:1]).any():
            raise Unreadable(MIXES_ROWS)
        return self.picked(entries[:1])

    def cast(self, dtype: str) -> "Tensor":
        """Raises Unreadable unless the cast changes no number, or is the observation's own cast to float32."""
        if dtype == self.dtype:
            return self
        if self.chosen and dtype in ("int64", "int32"):
            return replace(self, dtype=dtype)
        observed = self.dtype != "float16" and all(map(self.source.is_observed, self.nodes))
        if not observed or self.softmax or self.chosen or dtype not in ("float32", "int64"):
            raise Unreadable(f"it casts to {dtype}")
        if dtype == "int64" and self.source.flat in self.nodes:
            self.source.require_whole(self._observed_entries(f"it casts to {dtype}"), dtype)
        return replace(self, dtype=dtype)

    def make_one_hot(self, count: int, dtype: str) -> "Tensor":
        reason = "it makes something other than an index one-hot"
        if self.chosen or self.dtype not in ("int64", "int32"):
            raise Unreadable(reason)
        nodes = tuple(self.source.one_hot(entry, count) for entry in self._observed_entries(reason).ravel().tolist())
        return Tensor(self.source, nodes, np.arange(self.width * count).reshape(*self.shape, count), dtype)

    # Linear steps

    def weighted(self, places: Ints, weights: ArrayLike, bias: ArrayLike = 0, **settings: Any) -> "Tensor":
        """Each result is `bias` plus a weighted sum over the last axis of `places` (flat indices; -1 is skipped).

        `settings` are those of `Affine`.
        """
        self.require_computable()
        return self._weighted(places, weights, bias, **settings)

    def linear(self, weight: Array, bias: Array | None) -> "Tensor":
        """A linear layer along the last axis."""
        if weight.ndim != 2 or self.shape[-1:] != weight.shape[1:]:
            raise Unreadable("it has a product with a matrix that does not fit")
        self.axis(-1)
        shape = (*self.shape[:-1], len(weight))
        added = np.zeros(shape) if bias is None else bias
        counts = (used := weight != 0).sum(axis=1)
        if self.width == weight.shape[1] and 0 < counts.max(initial=0) * _SPARSE <= self.width:
            (rows, columns), places = np.nonzero(used), np.full((len(weight), counts.max()), -1)
            places[rows, aranges(counts)] = columns
            filters = np.where(places < 0, 0, np.take_along_axis(weight, places, axis=1))
            result = self.weighted(places.reshape(*shape, -1), filters.reshape(*shape, -1), added)
        elif self.is_node and self.width == weight.shape[1]:
            self.require_computable()
            result = self.holding(self.nodes[0].then(Affine(weight.astype(np.float64), spread(added, shape))), shape)
        elif self.width == weight.shape[1]:
            self.require_computable()
            result = self.convolved(self.places().reshape(1, -1, 1), weight[None], spread(added, shape), shape)
        else:
            places = np.broadcast_to(self.places()[..., None, :], (*shape, weight.shape[1]))
            result = self.weighted(places, weight, added)
        return replace(result, terms=weight.shape[1], awaits_bias=bias is None)

    def shift(self, constant: Array, spare: int = 0) -> "Tensor":
        """Add a constant. After a product with a matrix it becomes that layer's bias, as the runtime may fuse them."""
        tensor, last = self.spread_over(constant.shape), self.nodes[0]
        if tensor.awaits_bias and isinstance(product := last.operation, Affine):
            biased = replace(last, operation=replace(product, bias=spread(constant, tensor.shape)))
            return replace(tensor, nodes=(biased,), awaits_bias=False)
        if tensor is self and not constant.any():
            return self
        places = tensor.places()[..., None]
        if isinstance(last.operation, Stray):  # e.g. a variance: add exactly, so variance + epsilon stays above 0
            return tensor.weighted(places, 1, constant, exact=True).activate(Cast())
        spare = spare if self.merged is None else max(spare, self.terms)
        return tensor._by_constant("shift", constant, tensor.weighted(places, 1, constant, spare=spare))

    def scale(self, constant: Array, spare: int = 0) -> "Tensor":
        tensor = self.spread_over(constant.shape)
        if tensor is self and (constant == 1).all():
            return self
        scaled = tensor.weighted(tensor.places()[..., None], constant[..., None], spare=spare)
        self.source.scalings[scaled.nodes[0].operation] = tensor.entries.ravel(), spread(constant, tensor.shape)
        return tensor._by_constant("scale", constant, scaled)

    def divide(self, constant: Array) -> "Tensor":
        if not constant.all():
            raise Unreadable("it divides by zero")
        return self.scale(np.asarray(1 / constant.astype(np.float64)))

    def negate(self) -> "Tensor":
        return replace(self.weighted(self.places()[..., None], -1, exact=True), made=TensorOrigin("scale", (self,), -1))

    def spread_over(self, shape: tuple[int, ...]) -> "Tensor":
        """Broadcast against a value of that shape."""
        both = np.broadcast_shapes(self.shape, shape)
        if self.source.rows > 1 and (len(both) != len(self.shape) or both[0] != 1):
            raise Unreadable(MIXES_ROWS)
        return self.picked(np.broadcast_to(self.entries, both))

    # Other steps

    def activate(self, operation: Elementwise, *others: "Tensor") -> "Tensor":
        """Apply an elementwise operation. Any `others` are its further operands, and must have this tensor's shape."""
        for operand in (self, *others):
            operand.require_computable()
        node = self.node().then(operation, *(other.node() for other in others))
        step = TensorOrigin(operation.name, (self, *others), getattr(operation, "exponent", 0))
        return replace(self.holding(node, self.shape), made=step)

    def clip(self, low: ArrayLike | None, high: ArrayLike | None) -> "Tensor":
        """A limit is a number, an array with one for each entry, or None."""
        with np.errstate(over="ignore"):
            least = np.asarray(-math.inf if low is None else low, np.float32).astype(np.float64)
            most = np.asarray(math.inf if high is None else high, np.float32).astype(np.float64)
        if not ((least < 1e38).all() and (most > -1e38).all()):
            raise Unreadable("it clips to a limit that is NaN or infinite")
        least = np.minimum(least, most) if (least > most).any() else least  # if low > high, the result is high
        least, most = np.where(least < -1e38, -math.inf, least), np.where(most > 1e38, math.inf, most)
        tensor = self.spread_over(least.shape).spread_over(most.shape)
        if not least.any() and np.isinf(most).all():
            return tensor.activate(Relu())
        return tensor.activate(Clip(*(x.item() if x.size == 1 else spread(x, tensor.shape) for x in (least, most))))

    # The choice of an action

    def normalise(self, axis: int, *, log: bool) -> "Tensor":
        """Mark a final softmax or log-softmax. The only pair allowed is SB3's: a log-softmax, then a softmax."""
        self._require_actions(axis)
        if self.normalised == "softmax" or (self.normalised and log):
            raise Unreadable("it applies more than one softmax")
        return replace(self, softmax=True, normalised="log-softmax" if log else "softmax", awaits_bias=False, made=None)

    def argmax(self, axis: int, *, keep: bool) -> "Tensor":
        self._require_actions(axis)
        entries = np.zeros((1,) * (len(self.shape) - (not keep)), np.int64)
        return Tensor(self.source, (self.node(),), entries, "int64", softmax=self.softmax, chosen=True)

    def argmin(self, axis: int, *, keep: bool) -> "Tensor":
        """An argmin, read as the argmax of the negated scores. Both give the first index in a tie."""
        return replace(self.negate().argmax(axis, keep=keep), negated=True)

    def network(self) -> Network:
        if self.dtype == "float16":
            raise Unreadable("its output is float16")
        output = self.nodes[0] if self.chosen else self.node()
        if output.operation is None or self.source.rounded(self.source.flat) is output:
            raise Unreadable("it has no layers")
        network = replace(self.source.network(output), softmax=self.softmax)
        if not all(np.isfinite(layer.weight).all() and np.isfinite(layer.bias).all() for layer in network.layers):
            raise Unreadable("some of its weights are NaN or infinite")
        return replace(network, stretch=_stretch(network, self.source)) if self.source.fused else network

    def require_computable(self) -> None:
        self._require_float32()
        if self.softmax or self.chosen:
            raise Unreadable(GOES_ON)

    def _require_actions(self, axis: int) -> None:
        self._require_float32()
        if self.width < 2 or self.shape[self.axis(axis)] != self.width:
            raise Unreadable("it takes a softmax or a maximum along an axis other than the actions")

    def _require_float32(self) -> None:
        if self.dtype != "float32":
            raise Unreadable(f"it computes in {self.dtype}, not float32")

    def _observed_entries(self, otherwise: str) -> Ints:
        if self.nodes != (self.source.flat,):
            raise Unreadable(otherwise)
        return self.entries

    def _by_constant(self, name: str, constant: Array, result: "Tensor") -> "Tensor":
        """Record on `result` that it is this tensor after a "scale" or a "shift" by the constant."""
        if self.merged == MOST_MERGED:
            raise Unreadable(f"more than {MOST_MERGED} scalings and shifts follow a convolution")
        made = TensorOrigin(name, (self,), float(constant.flat[0])) if constant.size == 1 else None
        return replace(result, made=made, terms=self.terms, merged=None if self.merged is None else self.merged + 1)

    def _weighted(self, places: Ints, weights: ArrayLike, bias: ArrayLike, **settings: Any) -> "Tensor":
        shape, terms = places.shape[:-1], places.shape[-1]
        self.source.require_room(places.size)
        each = np.broadcast_to(weights, places.shape).reshape(-1, 1, terms)
        return self.convolved(places.reshape(-1, terms, 1), each, spread(bias, shape), shape, **settings)

    def convolved(self, places: Ints, weight: Array, bias: Floats, shape: tuple[int, ...], **settings: Any) -> "Tensor":
        """A `Convolution` of this tensor, with results of this shape. `places` are flat indices, or -1 for padding."""
        inputs = sum(node.width for node in self.nodes)
        entries = np.append(self.entries, inputs)[places]
        # If a sum uses one entry twice, adding its two weights would hide a rounding. So copy the entries first.
        ordered = np.sort(entries, axis=1)
        if ((ordered[:, 1:] == ordered[:, :-1]) & (ordered[:, 1:] < inputs)).any():
            return self.holding(self.node(), self.shape).convolved(places, weight, bias, shape, **settings)
        step = Convolution(weight.astype(np.float64), bias, places=entries, inputs=inputs, **settings).cheapest()
        self.source.spend(max(step.weight.size, entries.size, len(bias)))
        first, *others = map(self.source.rounded, self.nodes) if settings.get("exact") else self.nodes
        return self.holding(first.then(step, *others), shape)


def observed(parts: Sequence[ObservationPart], rows: int = 1) -> list[Tensor]:
    """The inputs of a network. `rows` is the size of its batch, or 0 if it has no batch axis."""
    source, tensors, start = GraphInput(parts, rows or 1), [], 0
    for part in parts:
        if part.dtype == "bool":
            raise Unreadable(f"its input is {part.dtype}")
        entries = start + np.arange(math.prod(part.shape))
        start += len(entries)
        if part.transposed:
            entries = entries.reshape(*part.shape[-2:], -1).transpose(2, 0, 1)
        if not part.dtype.startswith("float"):
            source.require_whole(entries, part.dtype)
        tensors.append(
            Tensor(source, (source.flat,), entries.reshape((1, *part.shape) if rows else part.shape), part.dtype)
        )
    return tensors


def diagonal(scale: Array, shift: Array) -> Affine:
    """The step `scale * x + shift`, entry by entry."""
    weight, places = scale.astype(np.float64).reshape(-1, 1, 1), np.arange(len(scale)).reshape(-1, 1, 1)
    return Convolution(weight, shift.astype(np.float64), places=places, inputs=len(scale)).cheapest()


def spread(constant: ArrayLike, shape: tuple[int, ...]) -> Floats:
    """The constant broadcast to this shape, and flattened."""
    try:
        return np.broadcast_to(constant, shape).astype(np.float64).ravel()
    except ValueError:
        raise Unreadable("it spreads a value over a larger constant") from None


def _stretch(network: Network, source: GraphInput) -> float:
    """The factor by which the runtime's intermediate values may be larger or smaller than the graph's.

    A runtime may merge scalings and apply them elsewhere, and so overflow or underflow sooner than the graph.
    """
    stretch = 1.0
    for _, factors in (source.scalings[layer] for layer in network.layers if layer in source.scalings):
        if len(scales := np.abs(factors[factors != 0])):
            stretch *= max(scales.max(), 1 / scales.min())
    if stretch > _MOST_STRETCH:
        raise Unreadable("its scale factors are so extreme that the runtime may lose them when it merges steps")
    return float(stretch)
