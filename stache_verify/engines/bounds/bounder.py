"""Bounds a batch of cells: which are closed (proved), with what hints, and where to search and split the rest."""

import json
import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from stache_verify.engines.bounds.attempt import BoundAttempt
from stache_verify.engines.bounds.bounded_cells import BoundedCells, second_split
from stache_verify.engines.bounds.folding import fold_around
from stache_verify.engines.bounds.geometry import inputs_in, minimiser
from stache_verify.engines.bounds.threats import Threats
from stache_verify.kernel.arrays import Array, Floats, Ints, Mask, States, no_limit
from stache_verify.kernel.network.enclosure import Choices
from stache_verify.kernel.network.graph import Network
from stache_verify.kernel.network.ledger import Ledger
from stache_verify.kernel.network.operations import Affine, Clip, Elementwise, Product, Relu
from stache_verify.kernel.network.wiring import Wiring
from stache_verify.runtime.budget import Budget
from stache_verify.space.cells import Cells, Frame

MANY_FACTORS = 14  # with at least this many factors, ReLUs are split before factors are
_SOME_FACTORS, _RELUS_EACH = 8, 16  # ReLUs also go first from 8 factors on, if there are at most 16 for each factor
_FORWARD_LAYERS = 2  # in this many activation layers, forward ranges are nearly as good as a backward pass
# Backward passes narrow the later layers' ranges only if they cost at most `_BACKWARD_WORTH ** n` forward passes, where
# n factors vary. Otherwise it is quicker to narrow the ranges by splitting.
_BACKWARD_WORTH = 5
# A cell is split twice at once if its `suspicion` is above `_FAR_OFF`, so that one split is unlikely to close it, or if
# at most `_FEW` cells are open, so that a round is mostly overhead. Both factors must span `_WIDE` codes or more.
_FAR_OFF, _FEW, _WIDE = 0.7, 8, 64


class Bounds(NamedTuple):
    """The result for a batch of cells, with a row for each. `threats.py` defines threat, remedy and leader."""

    closed: Mask  # each live threat is ruled out in the whole cell
    hopeless: Mask  # a threat seems to come true in the cell, so no bound will do
    leaders: Ints  # (cells, heads): the action that is claimed to beat its rivals
    proved: Mask  # (cells, remedies): which remedies are proved
    suspect: States  # the state where the bound is least, and so the likeliest counterexample
    suspicion: Floats  # how near the suspect is to being bad: from 0 up, and above 1 if it is bad
    column: Ints  # the most promising split: this factor, after the code `cut`
    cut: Ints
    hint_lines: Array  # a line of JSON for each cell, as bytes, so that it is joined and stored like the other arrays
    # The last two have defaults, since checkpoints written by an earlier release lack them.
    second: Ints = np.array(-1)  # a factor in which both halves should be halved before they are bounded, or -1
    blurred: Mask = np.array(False)  # over the reals: no split will help, see `BoundedCells.blurred`

    def shown(self, rows: Ints, threats: Threats) -> Iterator[tuple[list[list[int]], dict[str, Any]]]:
        """For each of these closed cells: the lists of its entry in a certificate, and its hints."""
        lines = self.hint_lines.tobytes().split(b"\n")
        for row in rows.tolist():
            hints, lists = json.loads(lines[row]), threats.entry(self.leaders[row], self.proved[row])
            lists[-1] += hints.pop("clauses", [])  # they are stored with the hints, since their lengths vary too
            yield lists, hints


class _Advice(NamedTuple):
    """The fields of `Bounds` that say how to go on with the cells that are not closed."""

    suspect: States
    suspicion: Floats
    column: Ints
    cut: Ints
    second: Ints
    blurred: Mask


class Bounder:
    def __init__(self, frame: Frame, wiring: Wiring, ledger: Ledger) -> None:
        self.frame, self.wiring, self._ledger = frame, wiring, ledger
        steps = [node.operation for node in wiring.network.nodes if isinstance(node.operation, Elementwise)]
        activations = [step for step in steps if not isinstance(step, Clip)]
        factors = np.count_nonzero(np.subtract(*frame.whole.box))
        relus = sum(node.width for node in wiring.network.nodes if isinstance(node.operation, Relu))
        many = factors >= MANY_FACTORS or (not wiring.tabled and factors >= max(_SOME_FACTORS, relus / _RELUS_EACH))
        self.splits_relus = bool(many and activations and all(isinstance(step, Relu) for step in activations))
        deep, squares = len(activations) > _FORWARD_LAYERS, any(isinstance(step, Product) for step in steps)
        self._choices = Choices(_FORWARD_LAYERS * deep, self.splits_relus, squares=squares, intervals=deep)
        self._factors_for_backward = math.log(max(_backward_cost(wiring.network), 1), _BACKWARD_WORTH)
        self.batch = 8 if self.splits_relus else wiring.batch(2**19)

    def bound(self, cells: Cells, threats: Threats, budget: Budget | None = None) -> Bounds:
        """Try to rule out the threats that are live in each cell. A worker has no budget."""
        few = np.count_nonzero(np.subtract(*cells.box), axis=1).max() < self._factors_for_backward
        choices = self._choices._replace(backward=0) if few else self._choices
        tick = no_limit if budget is None else budget.tick
        with np.errstate(all="ignore"):
            sets = inputs_in(self.frame, self.wiring, cells)
            wiring, fold = fold_around(sets, self._ledger)
            attempt = BoundAttempt(BoundedCells(replace(sets, wiring=wiring), choices, tick), threats)
            attempt.tune_slopes()
            if self.splits_relus:
                attempt.split_relus(tick, math.inf if budget is None else budget.latest)
            closed = attempt.bounded.enclosure.finite.copy()
            closed[attempt.claims.rows[attempt.failed]] = False
            lines = "".join(f"{json.dumps(hints | fold)}\n" for hints in attempt.finish(closed, self._ledger))
            return Bounds(
                closed=closed,
                hopeless=threats.margins(attempt.outputs)[0] < 0,
                leaders=attempt.demand.leaders,
                proved=attempt.proved(),
                hint_lines=np.frombuffer(lines.encode(), np.uint8),
                **self._advice(attempt, cells)._asdict(),
            )

    def _advice(self, attempt: BoundAttempt, cells: Cells) -> _Advice:
        """Each cell's advice follows from its failed claim with the lowest bound."""
        bounded, threats, failed, (lo, hi) = attempt.bounded, attempt.threats, attempt.failed, cells.box
        spans, each = hi - lo, np.arange(len(cells))
        suspect, suspicion = np.clip(bounded.sets.anchor, lo, hi), np.zeros(len(cells))
        column, second, blurred = spans.argmax(axis=1), np.full(len(cells), -1), np.zeros(len(cells), bool)
        rows, first = np.unique(attempt.claims.rows[failed], return_index=True)
        if len(worst := failed[first]):
            guide, bound, network = attempt.guide(worst), attempt.bound[worst], bounded.enclosure.network
            suspect[rows] = np.clip(minimiser(bounded.sets, rows, np.nan_to_num(guide.coefficients)), *cells[rows].box)
            margin = threats[rows].margins(network.values(self.wiring.inputs(suspect[rows]))[network.output])[0]
            suspicion[rows] = np.nan_to_num(-bound / np.maximum(margin - bound, 1e-300), posinf=0)
            blame = bounded.blame(attempt.claims.take(worst), guide, np.arange(len(rows)), spans, threats.loose)
            column[rows] = np.where(blame.max(axis=1) < 0, column[rows], blame.argmax(axis=1))
            far_off, after = (suspicion[rows] > _FAR_OFF) | (len(rows) <= _FEW), second_split(blame, column[rows])
            wide = np.minimum(spans[rows, after], spans[rows, column[rows]]) >= _WIDE
            second[rows] = np.where(far_off & wide, after, -1)
            blurred[rows] = self.frame.space.has_reals and bounded.blurred(attempt.claims, attempt.found, worst)
        cut = (lo[each, column] + hi[each, column]) // 2
        for row, state in attempt.failing.items():
            suspect[row] = state
            if (state != bounded.sets.anchor[row]).any():
                column[row], cut[row] = halfway(bounded.sets.anchor[row], state)
        return _Advice(suspect, suspicion, column, cut, second, blurred)


def _backward_cost(network: Network) -> float:
    """The cost, in forward passes, of a backward pass from each neuron past the first `_FORWARD_LAYERS` layers."""
    forward = backward = depth = 0
    for node in network.nodes:
        if isinstance(node.operation, Affine):
            forward += node.operation.products
        elif node.operation is not None and (depth := depth + 1) > _FORWARD_LAYERS:
            backward += forward * node.width
    return backward / max(forward, 1)


def halfway(start: States, aim: States) -> tuple[int, int]:
    """The (column, cut) halfway between two states, in the factor in which they differ most.

    In a ball, the far part has little distance left for other factors, so a few such cuts isolate a counterfactual.
    """
    column = int(np.abs(aim - start).argmax())
    return column, int(start[column] + aim[column] - (aim[column] > start[column])) // 2
