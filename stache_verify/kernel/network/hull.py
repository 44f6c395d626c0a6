"""Step B7 of soundness.md: in a ball, a ReLU lies under the plane through its values at the ball's corners.

The usual upper line of a ReLU, its chord, depends only on the range of its input. But in a ball the factors cannot all
move far at once. The planes use that, and with many factors they are far tighter (Behl et al. 2021).

Each factor has two moves from the ball's anchor, its state nearest to the centre: down to one end of the box, and up to
the other. An input is the anchor plus a share, from 0 to 1, of each move. A plane is stored as a constant, then a
coefficient for each of those shares.
"""

import numpy as np

from ..arrays import Floats, Ints, Mask
from .ball import Ball, knapsack
from .enclosure import Value
from .functions.affine import Affine, joined
from .functions.base import Lines
from .functions.relu import Relu
from .graph import Node
from .inputs import InputSet

_OWN = 2.0**-30  # an allowance for our own float64 rounding, relative to the summed sizes of a plane's terms


def hull_in(sets: InputSet, first: Node) -> "Hull | None":
    """A `Hull`, or None unless the sets are balls without one-hot factors. `first` is the network's input node."""
    return Hull(sets, first) if isinstance(sets, Ball) and not sets.wiring.tabled else None


class Hull:
    """Each node lies between the planes `lower` and `upper`, which have the shape (sets, 1 + moves, width)."""

    def __init__(self, ball: Ball, first: Node) -> None:
        self._steps, self._costs = np.hstack((-ball.down, ball.up)), np.hstack((ball.down_cost, ball.up_cost))
        self._slack = ball.slack
        self.lower: dict[Node, Floats] = {}
        self.upper: dict[Node, Floats] = {}
        plane = np.hstack((ball.base[:, None], self._steps[:, :, None] * np.hstack((ball.forms, ball.forms))))
        self._keep(first, plane, plane.copy(), (-ball.error, ball.error), np.abs(plane).sum(axis=1))

    def through_affine(self, node: Node, step: Affine, error: Floats) -> None:
        lower, upper = (joined([side[operand] for operand in node.operands]) for side in (self.lower, self.upper))
        middle, half = step.forward((lower + upper) / 2), step.forward_sizes((upper - lower) / 2)
        size = step.forward_sizes((np.abs(lower) + np.abs(upper)).sum(axis=1)) + np.abs(step.bias)
        self._keep(node, middle - half, middle + half, (step.bias - error, step.bias + error), size)

    def through_lines(self, node: Node, lines: Lines, bends: Mask, error: Floats | float) -> None:
        lower, upper = np.zeros((2, *self.lower[node.operands[0]].shape))
        size, above = np.abs(lines.below) + np.abs(lines.above), lines.above
        for operand, floor, slope in zip(node.operands, lines.floors, lines.slopes, strict=True):
            low, high = self.lower[operand], self.upper[operand]
            lower += floor[:, None] * np.where(floor[:, None] > 0, low, high)
            upper += slope[:, None] * np.where(slope[:, None] > 0, high, low)
            size += (np.abs(low) + np.abs(high)).sum(axis=1) * (1 + np.abs(floor) + np.abs(slope))
        if isinstance(node.operation, Relu):
            upper, above = np.where(bends[:, None], self._over_relu(high), upper), np.where(bends, error, above)
        self._keep(node, lower, upper, (lines.below, above), size)

    def _over_relu(self, plane: Floats) -> Floats:
        """A plane above the ReLU of the plane z0 + sum(s * z), where s is the share of each move.

        A whole move uses at least the fraction q of the distance left at the anchor, so the q * s add up to 1 at most.
        The plane equals (1 - sum(q * s)) * z0 + sum(s * (q * z0 + z)), in which no multiplier is negative. Such
        multipliers can be taken out of a ReLU, and the ReLU of a sum is at most the sum of the ReLUs.
        """
        parts = np.minimum(self._costs / np.maximum(self._slack, 1)[:, None], 1)[:, :, None]
        at_anchor = np.maximum(plane[:, :1], 0)
        return np.hstack((at_anchor, np.maximum(parts * plane[:, :1] + plane[:, 1:], 0) - parts * at_anchor))

    def _keep(self, node: Node, lower: Floats, upper: Floats, offsets: tuple[Floats, Floats], size: Floats) -> None:
        lower[:, 0] += offsets[0] - _OWN * size
        upper[:, 0] += offsets[1] + _OWN * size
        self.lower[node], self.upper[node] = lower, upper

    def narrow(self, node: Node, value: Value, wanted: Mask) -> None:
        """Narrow the `wanted` entries of the node's range in place."""
        rows, units = place = np.nonzero(wanted)
        low, high = (
            self.least(rows, self.lower[node][rows, :, units]),
            -self.least(rows, -self.upper[node][rows, :, units]),
        )
        value.low[place], value.high[place] = np.fmax(value.low[place], low), np.fmin(value.high[place], high)

    def ceilings(self, node: Node, rows: Ints, weights: Floats) -> Floats:
        """For each of the sets `rows`, a weighted sum of the node's upper planes."""
        total = np.zeros((len(rows), self.upper[node].shape[1]))
        for row in np.unique(rows).tolist():
            total[rows == row] = weights[rows == row] @ self.upper[node][row].T
        return total

    def plane_of(self, rows: Ints, coefficients: Floats) -> Floats:
        """A linear function of the features, written as a plane."""
        return np.pad(np.hstack((coefficients, coefficients)) * self._steps[rows], ((0, 0), (1, 0)))

    def least(self, rows: Ints, planes: Floats) -> Floats:
        """The least value of each plane in the set of its row."""
        return planes[:, 0] - knapsack(np.maximum(-planes[:, 1:], 0), self._costs[rows], self._slack[rows])
