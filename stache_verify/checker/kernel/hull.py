"""B7. In a ball, a ReLU lies under the plane through its values at the ball's corners.

A state of the cell is its base plus a share s of each move, one down and one up for each factor.
Each node lies between two **planes**: a constant, then a coefficient for each share.
"""

import numpy as np

from .moves import Array, Graph, Moves, knapsack
from .operations import Node, Strip

_OWN = 2.0**-30  # of a plane's terms: more than our own float64 sums over them can lose


class Hull:
    """`planes[node]` is the lower and the upper one, each of (cells, 1 + moves, width)."""

    def __init__(self, graph: Graph, moves: Moves, base: Array, error: Array) -> None:
        if moves.slack is None or graph["tabled"]:
            raise ValueError("the hint `hull` needs a ball, and factors that are linear inputs")
        linear, self.slack = graph["linear"], moves.slack
        self.steps = np.hstack((-moves.down[:, linear], moves.up[:, linear]))
        self.costs = np.hstack((moves.down_cost[:, linear], moves.up_cost[:, linear]))
        moved = self.steps[:, :, None] * np.tile(graph["matrix"], (2, 1))
        plane = np.concatenate((base[:, None], moved), axis=1)
        self.planes: list[tuple[Array, Array]] = []
        self._add(plane, plane.copy(), -error, error, _size(plane))

    def affine(self, node: Node, error: Array) -> None:
        pairs = zip(*(self.planes[operand] for operand in node["operands"]), strict=True)
        lower, upper = (np.concatenate(planes, axis=2) for planes in pairs)
        plus, minus, bias = node["weight"].T.clip(0), node["weight"].T.clip(None, 0), node["bias"]
        size = _size(lower, upper) @ (plus - minus) + np.abs(bias)
        planes = lower @ plus + upper @ minus, upper @ plus + lower @ minus
        self._add(*planes, bias - error, bias + error, size)

    def elementwise(self, node: Node, strip: Strip, bends: Array) -> None:
        lower, upper = np.zeros((2, *self.planes[node["operands"][0]][0].shape))
        size = np.abs(strip.below) + np.abs(strip.above)
        for operand, floor, slope in zip(node["operands"], strip.floors, strip.slopes, strict=True):
            low, high = self.planes[operand]
            lower += floor[:, None] * np.where(floor[:, None] > 0, low, high)
            upper += slope[:, None] * np.where(slope[:, None] > 0, high, low)
            size += _size(low, high) * (1 + np.abs(floor) + np.abs(slope))
        above = strip.above
        if node["operation"] == "relu":
            upper = np.where(bends[:, None], self._over_relu(high), upper)
            above = np.where(bends, strip.error, above)
        self._add(lower, upper, strip.below, above, size)

    def _over_relu(self, plane: Array) -> Array:
        """A whole move takes the part q of the slack, so the q * s add up to 1 at most.

        Then z0 + sum(s * z) is (1 - sum(q * s)) * z0 + sum(s * (q * z0 + z)), with no negative
        multiple. And the ReLU of a sum is at most the sum of the ReLUs.
        """
        parts = (self.costs / np.maximum(self.slack, 1)[:, None]).clip(0, 1)[:, :, None]
        start, at_start = plane[:, :1], plane[:, :1].clip(0)
        moved = (parts * start + plane[:, 1:]).clip(0) - parts * at_start
        return np.concatenate((at_start, moved), axis=1)

    def _add(self, lower: Array, upper: Array, below: Array, above: Array, size: Array) -> None:
        lower[:, 0] += below - _OWN * size
        upper[:, 0] += above + _OWN * size
        self.planes.append((lower, upper))

    def ends(self, index: int, rows: Array, units: Array) -> tuple[Array, Array]:
        lower, upper = (plane[rows, :, units] for plane in self.planes[index])
        return self.least(rows, lower), -self.least(rows, -upper)

    def ceilings(self, index: int, rows: Array, weights: Array) -> Array:
        """For each of the cells `rows`, a weighted sum of a node's upper planes."""
        upper = self.planes[index][1]
        total = np.zeros((len(rows), upper.shape[1]))
        for row in np.unique(rows):
            total[rows == row] = weights[rows == row] @ upper[row].T
        return total

    def least(self, rows: Array, planes: Array, forms: Array = None) -> Array:
        """Of each plane in the cell of its row, with a linear form of the factors' moves added."""
        moved = planes[:, 1:] + (0 if forms is None else np.tile(forms, 2) * self.steps[rows])
        return planes[:, 0] - knapsack((-moved).clip(0), self.costs[rows], self.slack[rows])


def _size(*planes: Array) -> Array:
    return sum(np.abs(plane).sum(axis=1) for plane in planes)
