"""P6: what the policy may answer in a set of states, whatever its sensors' errors."""

from collections.abc import Iterator

import numpy as np

from ..bounds import Claims, Enclosure, Value
from ..moves import Graph, Moves
from ..reading import require
from .zonotopes import Array, Zonotopes, cut, rounding, with_variables

_CACHED = 1 << 14  # numbers in one layer of one batch
_IDLE = -1e100  # the constant of a constraint that cuts nothing


class Readings(Moves):
    """What the sensors may report in each set. The graph's features are the factors' values."""

    def __init__(self, sets: Zonotopes, tolerance: Array) -> None:
        errors = np.tile(np.diag(tolerance)[tolerance > 0], (sets.rows, 1, 1))
        self.base, self.generators = sets.centre, np.hstack((sets.generators, errors))
        self.slack, self.slopes = None, np.zeros((0, self.generators.shape[1]))

    def __len__(self) -> int:
        return len(self.base)

    def box_range(self, graph: Graph, forms: Array) -> tuple[Array, Array]:
        reach = np.einsum("igm->im", np.abs(forms))
        return reach, reach

    def fall(self, graph: Graph, rows: Array, forms: Array) -> Array:
        """It keeps the forms' slopes, which make a bound into a line."""
        self.slopes = np.einsum("igk,ik->ig", self.generators[rows], forms)
        return np.abs(self.slopes).sum(axis=1)


class Lines(Enclosure):
    """The steps B1 to B5, with linear forms in each set's own generators."""

    moves: Readings

    def __init__(self, graph: Graph, sets: Zonotopes, tolerance: Array) -> None:
        super().__init__(graph, Readings(sets, tolerance), [{}] * sets.rows)
        self.sets = sets
        require(self.finite.all(), "the policy has no bounds in one of its sets")

    def _input(self) -> Value:
        matrix, offset, moves = self.graph["matrix"], self.graph["offset"], self.moves
        base, forms = offset + moves.base @ matrix, moves.generators @ matrix
        extent = np.abs(moves.base) + np.abs(moves.generators).sum(axis=1)
        scale, reach = np.abs(offset) + extent @ np.abs(matrix), np.abs(forms).sum(axis=1)
        error = self.errors[0] = rounding(scale, sum(moves.generators.shape[1:]))
        return Value(base, forms, error, base - reach - error, base + reach + error, scale, scale)

    def below(self, claims: Claims) -> tuple[Array, Array]:
        """No claim's left side is less than its constant + its slopes · e."""
        least, known = self.slack(claims), self.sets.generators.shape[1]
        slopes = self.moves.slopes[:, :known]
        fall = np.abs(slopes).sum(axis=1)
        require(
            (np.abs(least) + fall < -_IDLE).all(), "the policy has no bounds in one of its sets"
        )
        return least + fall - rounding(np.abs(least) + fall, known), slopes

    def with_controls(self) -> Zonotopes:
        """Each is a new variable, halfway between a line below it and a line above it."""
        count, width = self.sets.rows, self.graph["width"]
        rows, picks = np.repeat(np.arange(count), width), np.tile(np.eye(width), (count, 1))
        (low, rising), (high, falling) = (
            self.below(Claims(rows, sign * picks, np.zeros(len(rows)))) for sign in (1, -1)
        )
        size = np.abs(low) + np.abs(high) + (np.abs(rising) + np.abs(falling)).sum(axis=1)
        error = (np.abs(rising + falling).sum(axis=1) - low - high) / 2
        error = (error + rounding(size, rising.shape[1])).reshape(count, width)
        slopes = ((rising - falling) / 2).reshape(count, width, -1).mT
        return with_variables(self.sets, ((low - high) / 2).reshape(count, width), slopes, error)

    def branches(self, heads: list[int]) -> tuple[Array, Zonotopes]:
        """Actions, with a column for each head, and the parts of the sets that may take them."""
        rows, known = np.arange(self.sets.rows), self.sets.generators.shape[1]
        actions, limits = np.zeros((len(rows), 0), int), np.zeros((len(rows), 0, 1 + known))
        for head, size in enumerate(heads):
            lines = self._beaten(sum(heads[:head]), size)
            branch, action = np.nonzero(_may_hold(lines).all(axis=2)[rows])
            rows, actions = rows[branch], np.column_stack((actions[branch], action))
            limits = np.hstack((limits[branch], lines[rows, action]))
        parts, kept = cut(self.sets.at(rows), limits[:, :, 0], limits[:, :, 1:])
        return actions[kept], parts.at(kept)

    def _beaten(self, first: int, size: int) -> Array:
        """Entry [set, a, b] is a line, constant first. Where it is positive, b surely beats a.

        The action that leads at the centre is compared with each rival, and then each rival that
        is still possible with it. Leaving out a comparison only keeps more.
        """
        leader = self.values[-1].base[:, first : first + size].argmax(axis=1)
        lines = np.zeros((self.sets.rows, size, size, 1 + self.sets.generators.shape[1]))
        lines[..., 0] = _IDLE
        rows, rivals = np.nonzero(np.arange(size) != leader[:, None])

        def compare(rows: Array, a: Array, b: Array) -> None:
            if len(rows):
                claims = self.leads(rows, first + b, first + a)
                lines[rows, a, b] = np.column_stack(self.below(claims))

        compare(rows, rivals, leader[rows])
        left = _may_hold(lines[rows, rivals, leader[rows]])
        compare(rows[left], leader[rows[left]], rivals[left])
        return lines


def _may_hold(lines: Array) -> Array:
    """False only if a line is positive throughout its set, with much room for rounding."""
    return ~(lines[..., 0] > 1.001 * np.abs(lines[..., 1:]).sum(axis=-1) + 1e-9)


def enclosed(graph: Graph, sets: Zonotopes, tolerance: Array) -> Iterator[Lines]:
    """In batches that stay in the processor's cache."""
    widest = max(len(node.get("bias", graph["offset"])) for node in graph["nodes"])
    batch = max(64, _CACHED // widest)
    for start in range(0, sets.rows, batch):
        yield Lines(graph, sets.at(slice(start, start + batch)), tolerance)
