"""The input of a graph that is being read: the observation, and what the reader must assume about it."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from stache_verify.kernel.arrays import Floats, Ints
from stache_verify.kernel.network.graph import Network, Node, Unreadable
from stache_verify.kernel.network.operations import Affine, Cast
from stache_verify.runtime import limits

_EXACT = 2**24  # float32 holds every whole number up to this


class ObservationPart(NamedTuple):
    """The observation, or the part of it under `key`, as the network takes it."""

    key: str | None
    shape: tuple[int, ...]
    dtype: str = "float32"
    transposed: bool = False  # whether it is an image that is observed with its channels last


class Whole(NamedTuple):
    """The graph is valid only if these entries of the flat observation are whole numbers in this range."""

    entries: Ints
    least: int
    most: int


class GraphInput:
    """What all tensors of one graph share, including a count of its weights against the size limit.

    While it is read, the graph has several leaves: the flat observation, and a node for each entry that is made
    one-hot. `network` joins them into one input.
    """

    def __init__(self, parts: Sequence[ObservationPart], rows: int) -> None:
        self.parts = tuple((part.key, math.prod(part.shape)) for part in parts if part.key is not None)
        self.keys = [key for key, _ in self.parts]
        self.rows = rows  # the batch size if the model fixes one, else 1. A fixed batch holds copies of one row.
        self.fused = False  # whether the runtime may merge a scaling into the steps beside it
        self.arithmetic: dict[str, None] = {}  # the sentences of `Network.arithmetic`, in order
        self.whole: list[Whole] = []
        # For each step that multiplies by constants: (the entries that it scales, their multipliers).
        self.scalings: dict[object, tuple[Ints, Floats]] = {}
        self.flat = Node(sum(math.prod(part.shape) for part in parts))
        self._rounded = self.flat.then(Cast())
        self._one_hots: dict[Node, int] = {}
        self._weights = 0
        self._on_trial = False

    def rounded(self, node: Node) -> Node:
        """The node, cast to float32 if it is the raw observation. An inexact affine step has no need of this cast."""
        return self._rounded if node is self.flat else node

    def is_observed(self, node: Node) -> bool:
        """Whether the node is still the observation or a one-hot of it, with nothing computed yet."""
        return node is self.flat or node in self._one_hots

    def require_whole(self, entries: Ints, dtype: str) -> None:
        held = np.iinfo(dtype)
        self.whole.append(Whole(entries.ravel(), max(held.min, -_EXACT), min(held.max, _EXACT)))

    def one_hot(self, entry: int, count: int) -> Node:
        self.whole.append(Whole(np.array([entry]), 0, count - 1))
        known = (node for node, its in self._one_hots.items() if (its, node.width) == (entry, count))
        node = next(known, Node(count)) if self._on_trial else Node(count)
        self._one_hots[node] = entry
        return node

    @contextmanager
    def on_trial(self) -> Iterator[None]:
        """Inside this block a second graph is read, only to compare it with the first.

        It shares the first one's leaves, and its weights are counted separately against the size limit.
        """
        weights, self._weights, self._on_trial = self._weights, 0, True
        try:
            yield
        finally:
            self._weights, self._on_trial = weights, False

    def matrix(self, outputs: int, inputs: int) -> Floats:
        """A matrix of zeros, for the weights of a copy or a constant. It counts against the size limit."""
        self.spend(outputs * inputs)
        return np.zeros((outputs, inputs))

    def spend(self, weights: int) -> None:
        self.require_room(weights)
        self._weights += weights

    def require_room(self, weights: int) -> None:
        if self._weights + weights > limits.WRITTEN_OUT_WEIGHTS:
            raise Unreadable(
                f"its convolutions, scalings and copies come to more than {limits.WRITTEN_OUT_WEIGHTS:,} terms "
                "when they are written out"
            )

    def network(self, output: Node) -> Network:
        """The network for `output`. The leaves that it depends on are joined into a single input."""
        nodes = Network(output).nodes
        leaves = [leaf for leaf in (self.flat, *self._one_hots) if leaf in nodes]
        hot = [leaf for leaf in leaves if leaf is not self.flat]
        plain = self.flat.width if self.flat in leaves else 0
        order = np.array([*range(plain), *(self._one_hots[leaf] for leaf in hot)])
        whole = [entry for needed in self.whole for entry in needed.entries.tolist()]
        return Network(
            output if len(leaves) == 1 else self._on_one_input(nodes, leaves),
            one_hot=(0,) * plain + tuple(leaf.width for leaf in hot) if hot else (),
            order=None if np.array_equal(order, np.arange(self.flat.width)) else order,
            parts=self.parts,
            arithmetic=tuple(self.arithmetic) or Network.arithmetic,
            whole=tuple(np.flatnonzero(np.isin(order, whole)).tolist()),
        )

    def _on_one_input(self, nodes: Sequence[Node], leaves: list[Node]) -> Node:
        joined, made, start = Node(sum(leaf.width for leaf in leaves)), {}, 0
        for leaf in leaves:
            copy = self.matrix(leaf.width, joined.width)
            np.fill_diagonal(copy[:, start:], 1)
            made[leaf], start = joined.then(Affine(copy, np.zeros(leaf.width), exact=True)), start + leaf.width
        for node in nodes:
            if node.operands:
                made[node] = replace(node, operands=tuple(made[operand] for operand in node.operands))
        return made[nodes[-1]]
