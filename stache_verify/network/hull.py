"""In a ball, a ReLU lies under the plane through its values at the ball's corners (Behl et al. 2021).

A chord must allow every unit its own worst point. But a ball has little room for moves along several factors at once,
and with many factors the planes, which know that, are far closer. An input is the base plus a share of each move, one
down and one up for each factor. A **plane** is a constant, then a coefficient for each share.

The kernel computes the same planes with its own code; see B7 in docs/internals/soundness.md.
"""

from typing import NamedTuple

import numpy as np

from stache_verify.network.graph import Node
from stache_verify.network.operations import Affine, Lines, Relu, joined
from stache_verify.space.arrays import Floats, Ints, Mask

_OWN = 2.0**-30  # of a plane's terms, for our own float64 rounding


class Ball(NamedTuple):
    """In each set, the shares of the moves cost at most its slack."""

    steps: Floats  # (sets, moves): all features down, then all up
    costs: Floats
    slack: Floats


class Hull:
    """`lower` and `upper` have (sets, 1 + moves, width) for each node."""

    def __init__(self, ball: Ball, first: Node, base: Floats, forms: Floats, error: Floats) -> None:
        self.ball = ball
        self.lower: dict[Node, Floats] = {}
        self.upper: dict[Node, Floats] = {}
        plane = np.hstack((base[:, None], ball.steps[:, :, None] * np.hstack((forms, forms))))
        self._keep(first, plane, plane.copy(), (-error, error), np.abs(plane).sum(axis=1))

    def through_affine(self, node: Node, step: Affine, error: Floats) -> None:
        lower, upper = (joined([side[operand] for operand in node.operands]) for side in (self.lower, self.upper))
        middle, half = (lower + upper) / 2 @ step.weight.T, (upper - lower) / 2 @ step.sizes.T
        size = (np.abs(lower) + np.abs(upper)).sum(axis=1) @ step.sizes.T + np.abs(step.bias)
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
            parts = np.minimum(self.ball.costs / np.maximum(self.ball.slack, 1)[:, None], 1)[:, :, None]
            at_base = np.maximum(high[:, :1], 0)
            corners = np.maximum(parts * high[:, :1] + high[:, 1:], 0) - parts * at_base
            upper, above = np.where(bends[:, None], np.hstack((at_base, corners)), upper), np.where(bends, error, above)
        self._keep(node, lower, upper, (lines.below, above), size)

    def _keep(self, node: Node, lower: Floats, upper: Floats, offsets: tuple[Floats, Floats], size: Floats) -> None:
        lower[:, 0] += offsets[0] - _OWN * size
        upper[:, 0] += offsets[1] + _OWN * size
        self.lower[node], self.upper[node] = lower, upper

    def span(self, node: Node, rows: Ints, units: Ints) -> tuple[Floats, Floats]:
        return self.least(rows, self.lower[node][rows, :, units]), -self.least(rows, -self.upper[node][rows, :, units])

    def ceilings(self, node: Node, rows: Ints, weights: Floats) -> Floats:
        """For each of the sets `rows`, a weighted sum of the node's upper planes."""
        total = np.zeros((len(rows), self.upper[node].shape[1]))
        for row in np.unique(rows).tolist():
            total[rows == row] = weights[rows == row] @ self.upper[node][row].T
        return total

    def plane_of(self, rows: Ints, coefficients: Floats) -> Floats:
        """A linear form in the features' moves."""
        return np.pad(np.hstack((coefficients, coefficients)) * self.ball.steps[rows], ((0, 0), (1, 0)))

    def least(self, rows: Ints, planes: Floats) -> Floats:
        """Of each plane in the set of its row."""
        gains, shares, _ = knapsack(np.maximum(-planes[:, 1:], 0), self.ball.costs[rows], self.ball.slack[rows])
        return planes[:, 0] - np.einsum("ij,ij->i", gains, shares)


def knapsack(gains: Floats, costs: Floats, slack: Floats) -> tuple[Floats, Floats, Ints]:
    """The gains by falling rate, the share of each that the slack pays for, and that order. Costs are whole numbers."""
    free = costs == 0
    order = np.argsort(np.where(free, -np.inf, -gains / (costs + free)), axis=1)
    flat = order + np.arange(0, gains.size, gains.shape[1])[:, None]
    gains, costs = gains.ravel()[flat], costs.ravel()[flat]
    left = slack[:, None] - np.cumsum(costs, axis=1)
    return gains, np.clip(1 + left / np.maximum(costs, 0.5), 0, 1), order
