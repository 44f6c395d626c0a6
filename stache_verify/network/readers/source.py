"""Where a reading starts: the observation, and what is learnt about it on the way."""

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
    """The reading holds only if these entries of the flat observation are whole numbers in this range."""

    entries: Ints
    least: int
    most: int


class GraphInput:
    """One for each reading. Its leaves stand for the flat observation, and for single entries made one-hot."""

    def __init__(self, parts: Sequence[ObservationPart], rows: int) -> None:
        self.parts = tuple((part.key, math.prod(part.shape)) for part in parts if part.key is not None)
        self.keys = [key for key, _ in self.parts]
        self.rows = rows  # the size of the batch, where a graph fixes it. It is filled with copies of one row.
        self.fused = False  # whether the runtime may merge a scaling into the steps beside it
        self.whole: list[Whole] = []
        self.flat = Node(sum(math.prod(part.shape) for part in parts))
        self._rounded = self.flat.then(Cast())
        self._one_hots: dict[Node, int] = {}
        self._weights = 0
        self._on_trial = False

    def rounded(self, node: Node) -> Node:
        """The observation is cast to float32. A rounded sum allows for that; before any other step it is a node."""
        return self._rounded if node is self.flat else node

    def is_observed(self, node: Node) -> bool:
        """Whether nothing has been computed yet, so that a cast between whole and real numbers changes none."""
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
        """For a second reading that is only compared with the first. It shares the leaves, and has room of its own."""
        weights, self._weights, self._on_trial = self._weights, 0, True
        try:
            yield
        finally:
            self._weights, self._on_trial = weights, False

    def matrix(self, outputs: int, inputs: int) -> Floats:
        """Zeros, for a step that is written out as a matrix although the runtime holds none."""
        self.require_room(outputs * inputs)
        self._weights += outputs * inputs
        return np.zeros((outputs, inputs))

    def require_room(self, weights: int) -> None:
        if self._weights + weights > limits.WRITTEN_OUT_WEIGHTS:
            raise Unreadable(
                f"its convolutions, scalings and copies come to more than {limits.WRITTEN_OUT_WEIGHTS:,} weights "
                "when they are written out as matrices"
            )

    def network(self, output: Node) -> Network:
        """With one input, which holds side by side the leaves that the output depends on."""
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
