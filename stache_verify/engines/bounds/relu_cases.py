"""Branching on ReLUs, for cells with so many factors that halving one of them gains little (Ehlers 2017).

One claim in one cell becomes a linear program, with the triangle relaxation for each open (unstable) ReLU: one that may
be on or off. Where the optimum is too low, the ReLU that loses most is fixed, first off and then on. HiGHS is not
trusted: the duals of each closed case are only hints, from which the kernel computes the bound.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import highspy
import numpy as np

from stache_verify.engines.bounds.geometry import unit_moves
from stache_verify.kernel.arrays import Array, Floats, Ints
from stache_verify.kernel.network.enclosure import Claims, Enclosure
from stache_verify.kernel.network.graph import Node
from stache_verify.kernel.network.hints import bounds_by_cases
from stache_verify.kernel.network.inputs import Ball, Box
from stache_verify.kernel.network.operations import Affine, Relu, joined

_PENALTY = 100.0  # the cost of violating a fixed sign, relative to the largest cost; it keeps every program feasible
_ROUNDING = 2e-5  # an optimum must exceed this share of the outputs' scale, since the program ignores float32 rounding
_PATIENCE = 16  # programs spent on looking for a failing point still nearer to the centre
_DIGITS = 7
_OPTIONS = {"output_flag": False, "presolve": "off"}


@dataclass
class CasesOutcome:
    tree: list[Any] | None = None  # the kernel's tree of cases, if the claim is proved
    worst: Floats | None = None  # the change of the features from the anchor to a point where the claim fails, if found


@dataclass
class _Leaves:
    tree: list[Any] = field(default_factory=list)
    numbers: list[Floats] = field(default_factory=list)  # for each leaf, the hint for each open ReLU


class Relaxation:
    """Every value of the network in one cell, as a linear form in the program's variables and a final constant 1.

    The variables are the shares of the `unit_moves`, then one for each entry that is relaxed: an open ReLU's output, or
    another activation's offset between its lower and upper line.
    """

    def __init__(self, enclosure: Enclosure, sets: Box, row: int) -> None:
        self.enclosure, self.row = enclosure, row
        self.moves, self.costs, self.groups = unit_moves(sets, row)
        self.slack = float(sets.slack[row]) if isinstance(sets, Ball) else None
        bent = {node: self._bent(node) for node, value in enclosure.values.items() if value.lines is not None}
        count = len(self.moves) + sum(map(len, bent.values()))
        self.lower, self.upper = np.zeros(count), np.ones(count)
        first = np.zeros((count + 1, enclosure.network.input_width))
        first[: len(self.moves)], first[-1] = self.moves @ sets.forms[0], sets.base[row]
        self.forms: dict[Node, Floats] = {enclosure.network.nodes[0]: first}
        used = len(self.moves)
        self.relus: list[tuple[Node, Ints, Ints]] = []  # a node, its open entries, and their variables
        for node in enclosure.network.nodes[1:]:
            operands = [self.forms[operand] for operand in node.operands]
            if isinstance(node.operation, Affine):
                self.forms[node] = node.operation.forward(joined(operands))
                self.forms[node][-1] += node.operation.bias
            else:
                self.forms[node] = self._through_lines(node, operands, bent[node], used + np.arange(len(bent[node])))
                used += len(bent[node])

    def _bent(self, node: Node) -> Ints:
        operand, lines = self.enclosure.values[node.operands[0]], self.enclosure.values[node].lines
        if isinstance(node.operation, Relu):
            return np.flatnonzero((operand.low[self.row] < 0) & (operand.high[self.row] > 0))
        return np.flatnonzero(lines.above[self.row] > lines.below[self.row])  # type: ignore[union-attr]

    def _through_lines(self, node: Node, operands: list[Floats], entries: Ints, variables: Ints) -> Floats:
        lines: Any = self.enclosure.values[node].lines
        form: Floats = np.sum([x * slope[self.row] for x, slope in zip(operands, lines.slopes, strict=True)], axis=0)
        if isinstance(node.operation, Relu):
            form[:, entries], self.upper[variables] = 0, np.inf
            self.relus.append((node, entries, variables))
        else:
            self.lower[variables], self.upper[variables] = (
                lines.below[self.row, entries],
                lines.above[self.row, entries],
            )
        form[variables, entries] = 1
        return form

    @property
    def open_relus(self) -> int:
        return sum(len(entries) for _, entries, _ in self.relus)

    def of_relus(self, part: Callable[[Node], Array]) -> Array:
        """Apply `part` to each ReLU node, and join the entries that belong to open ReLUs."""
        return np.concatenate([part(node)[..., entries] for node, entries, _ in self.relus], axis=-1)


class CaseSearch:
    """Branch and bound over the signs of the open ReLUs, for one claim in one cell.

    Each y = relu(z) gives the program these rows: y >= z; y <= z, once it is fixed on; and, until it is fixed, y is
    under each of its ceilings: the triangle's chord and, in a ball, the plane from the kernel's hull.
    """

    def __init__(self, relaxation: Relaxation, weights: Floats, constant: float) -> None:
        self.relaxation, self.weights, self.constant = relaxation, weights, constant
        values, row = relaxation.enclosure.values, relaxation.row
        self.z = relaxation.of_relus(lambda node: relaxation.forms[node.operands[0]])
        self.y = np.concatenate([variables for *_, variables in relaxation.relus]).astype(np.int32)
        self.chord = relaxation.of_relus(lambda node: values[node].lines.slopes[0][row])  # type: ignore[union-attr]
        self.above = relaxation.of_relus(lambda node: values[node].lines.above[row])  # type: ignore[union-attr]
        self.ceilings = [self.z * self.chord]  # as linear forms
        self.ceilings[0][-1] += self.above
        if hull := relaxation.enclosure.hull:
            planes, forms = relaxation.of_relus(lambda node: hull.upper[node][row]), np.zeros(self.z.shape)
            forms[: len(planes) - 1], forms[-1] = planes[1:], planes[0]
            self.ceilings.append(forms)
        objective = relaxation.forms[relaxation.enclosure.network.output] @ weights
        self.unit = max(np.abs(objective[:-1]).max(), 1e-300)
        self.enough = _ROUNDING * float(np.abs(weights) @ relaxation.enclosure.output.scale[row]) / self.unit
        self.signs: Floats = np.zeros(len(self.y))
        self.highs = self._program(objective[:-1] / self.unit, (objective[-1] + constant) / self.unit)

    def run(self, most_programs: int, tick: Callable[[], None]) -> CasesOutcome:
        """Search depth first, so that each program is warm-started from a similar one.

        If the claim fails at a point of a ball, the ball is shrunk and the search goes on briefly for a nearer point.
        """
        relaxation, leaves, waiting, worst = self.relaxation, _Leaves(), [self.signs], None
        solved = 0
        while (solved := solved + 1) <= most_programs:
            if solved % 64 == 0:
                tick()
            self._fix(waiting.pop())
            self.highs.run()
            solution, status = self.highs.getSolution(), self.highs.getModelStatus()
            if status not in (highspy.HighsModelStatus.kOptimal, highspy.HighsModelStatus.kObjectiveBound):
                return CasesOutcome(None, worst)
            duals = np.array(solution.row_dual[: (2 + len(self.ceilings)) * len(self.y)]).reshape(-1, len(self.y))
            if status == highspy.HighsModelStatus.kObjectiveBound or self.highs.getObjectiveValue() > self.enough:
                self._close(leaves, duals, np.array(solution.col_dual)[self.y])
                if not waiting:
                    return CasesOutcome(self._confirmed(leaves) if worst is None else None, worst)
                continue
            point = np.array(solution.col_value)
            point[-1] = 1  # the last variable is the penalty's, but in a linear form that place is the constant 1
            excess = np.where(self.signs == 0, point[self.y] - np.maximum(point @ self.z, 0), 0)
            blame = -duals[2:].sum(axis=0) * excess  # what the bound loses where each ceiling is above its ReLU
            if blame.max() <= 0:  # the duals blame no ceiling, yet the point may still lie above a ReLU
                blame = excess
            if self._fails_at(point) or blame.max() <= 0:
                shares = point[: len(relaxation.moves)]
                worst, nearer = shares @ relaxation.moves, shares @ relaxation.costs - 1
                if relaxation.slack is None or nearer < 0:
                    return CasesOutcome(None, worst)
                self.highs.changeRowBounds(self.highs.getNumRow() - 1, -np.inf, nearer)
                waiting.append(self.signs)
                most_programs = solved + _PATIENCE
                continue
            leaves.tree.append(relu := int(blame.argmax()))
            waiting += [np.where(np.arange(len(self.y)) == relu, sign, self.signs) for sign in (1, -1)]
        return CasesOutcome(None, worst)

    def _program(self, costs: Floats, offset: float) -> Any:
        relaxation, count = self.relaxation, len(self.y)
        picks, ones, none = np.eye(len(costs))[self.y], np.ones((count, 1)), np.full(count, np.inf)
        gap, under = picks - self.z[:-1].T, [[picks - ceiling[:-1].T, 0 * ones] for ceiling in self.ceilings]
        limits = np.zeros((len(relaxation.groups) + 1, len(costs) + 1))
        limits[:, : len(relaxation.moves)] = np.vstack((relaxation.groups, relaxation.costs))
        matrix = np.vstack((np.block([[gap, ones], [gap, -ones], *under]), limits))
        room = [*np.ones(len(relaxation.groups)), np.inf if relaxation.slack is None else relaxation.slack]
        lower = np.append(self.z[-1], np.full(len(matrix) - count, -np.inf))
        upper = np.concatenate((none, none, *(ceiling[-1] for ceiling in self.ceilings), room))
        highs = highspy.Highs()
        for name, value in (_OPTIONS | {"objective_bound": 2 * self.enough}).items():
            highs.setOptionValue(name, value)
        highs.addVars(len(costs) + 1, np.append(relaxation.lower, 0), np.append(relaxation.upper, np.inf))
        highs.changeColsCost(len(costs) + 1, np.arange(len(costs) + 1, dtype=np.int32), np.append(costs, _PENALTY))
        highs.changeObjectiveOffset(offset)
        rows, columns = np.nonzero(matrix)
        starts = np.searchsorted(rows, np.arange(len(matrix))).astype(np.int32)
        highs.addRows(len(matrix), lower, upper, len(rows), starts, columns.astype(np.int32), matrix[rows, columns])
        return highs

    def _fix(self, signs: Floats) -> None:
        for relu in np.flatnonzero(signs != self.signs).tolist():
            sign, count = signs[relu], len(self.y)
            self.highs.changeColBounds(self.y[relu], 0, 0 if sign < 0 else np.inf)
            self.highs.changeRowBounds(count + relu, -np.inf, self.z[-1, relu] if sign > 0 else np.inf)
            for block, ceiling in enumerate(self.ceilings, 2):
                self.highs.changeRowBounds(block * count + relu, -np.inf, np.inf if sign else ceiling[-1, relu])
        self.signs = signs

    def _fails_at(self, point: Floats) -> bool:
        network = self.relaxation.enclosure.network
        outputs = network.values((point @ self.relaxation.forms[network.nodes[0]])[None])[network.output][0]
        return bool(outputs @ self.weights + self.constant <= self.enough * self.unit)

    def _close(self, leaves: _Leaves, duals: Floats, reduced: Floats) -> None:
        """Add a leaf with hints from the duals: a multiplier if a ReLU is fixed, else a slope or a hull share."""
        on_z, on_y = duals[0] + duals[1] + self.chord * duals[2], duals.sum(axis=0) + reduced
        hulled = np.clip(duals[3:].sum(axis=0) / np.minimum(duals[2:].sum(axis=0), -1e-12), 0, 1)
        slopes = np.clip(on_z / np.maximum(on_y, 1e-12), 0, 1)
        slopes = np.where(on_y > 1e-12, slopes, np.where(hulled > 0, -hulled, np.nan))
        multipliers = np.maximum(np.where(self.signs > 0, reduced, on_z), 0) * self.unit
        leaves.tree.append(None)
        leaves.numbers.append(np.where(self.signs == 0, slopes, np.where(multipliers > 0, multipliers, np.nan)))

    def _confirmed(self, leaves: _Leaves) -> list[Any] | None:
        """The tree as a certificate has it, if the kernel proves the claim with it."""
        enclosure, row = self.relaxation.enclosure, self.relaxation.row
        units = self.relaxation.of_relus(enclosure.units.__getitem__).tolist()
        pairs = (zip(units, numbers.tolist(), strict=True) for numbers in leaves.numbers)
        written = (
            [x for unit, number in leaf if not math.isnan(number) for x in (unit, float(f"{number:.{_DIGITS}g}"))]
            for leaf in pairs
        )
        tree = [next(written) if step is None else units[step] for step in leaves.tree]
        claim = Claims(np.array([row]), self.weights[None], np.array([self.constant]))
        return tree if bounds_by_cases(enclosure, claim, [tree])[0] > 1e-3 * self.enough * self.unit else None
