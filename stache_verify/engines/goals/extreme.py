"""The goal that brackets greatest values of linear forms in the outputs of one policy or two.

Each such greatest value is an extreme (see `kernel/kinds/extreme.py`). The cells with the highest upper bounds are
split first. A bracket's lower end is the best value that the policies give when they are run: in an attack at the
start, or at the states where the cells' bounds are highest.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import reduce
from typing import NamedTuple

import numpy as np

from stache_verify.engines.attack.attack import THOROUGH, attack
from stache_verify.engines.attack.margin import Margin
from stache_verify.engines.bounds.bounded_cells import BoundedCells
from stache_verify.engines.bounds.geometry import inputs_in
from stache_verify.engines.bounds.threats import Threats
from stache_verify.engines.branch.frontier import Splits
from stache_verify.engines.branch.loop import Goal, branch, examine
from stache_verify.engines.branch.tree import OPEN, OUTSIDE, SplitTree, bounded_entry
from stache_verify.kernel.arrays import Floats, Ints, States, batches
from stache_verify.kernel.covers.splits import Entry
from stache_verify.kernel.kinds.extreme import Extreme, highest, rules_for
from stache_verify.kernel.language.conditions import Condition
from stache_verify.kernel.listing import box_around
from stache_verify.kernel.network.enclosure import PLAIN, Choices, Claims, Least
from stache_verify.kernel.network.graph import Unreadable
from stache_verify.kernel.network.hints import written
from stache_verify.kernel.network.inputs import Box
from stache_verify.kernel.network.operations import Activation, Elementwise
from stache_verify.kernel.network.rounding import rounded_down
from stache_verify.kernel.network.wiring import Wiring
from stache_verify.policies.oracle.oracle import Oracle
from stache_verify.runtime.budget import STOPS, Undecided
from stache_verify.space.cells import Cells, Frame
from stache_verify.space.growing import Growing
from stache_verify.space.space import Space

GAP = 0.05  # a bracket is narrow enough if its upper end is within this share of its lower, but for rounding

_LEAST_ROUND, _ROUND = 16, 8  # a round splits an eighth of the candidate leaves, and at least 16
_DRAWS = 2**15  # random states at the start, for policies that answer fast
_DEFAULT_WORK = 3e10  # with no limit to prove and no --time: about so many multiplications, or several seconds
_FOR_A_LIMIT = 30  # multiplies the default work while a limit may still be proved
_BACKWARD_COST = 4  # how many times more a cell costs if backward passes narrow its neurons' ranges
_MOST_WEIGHTS = 8e7  # the most weights in the claims of all cells, which the checker holds in memory together
_THINNEST = 128  # no cell is split in a factor in which it is so many times thinner than in another
_MANY_FACTORS = 10
_NARROWEST_LAYER = 16  # narrower activations do not count as layers: most only squash or clip the controls


class Extremes(NamedTuple):
    found: list[Extreme]
    outputs: list[Floats | None]  # for each extreme, all the policies' outputs at its witness
    cover: list[Entry]
    reason: str | None  # why the brackets are no narrower; None if they are narrow enough, or decide the limits


def bracket_extremes(
    oracles: Sequence[Oracle],
    space: Space,
    scope: Condition,
    weights: Floats,
    limits: Sequence[Fraction] | None = None,
    effort: float = 1,
) -> Extremes:
    """Bracket each extreme. With `limits`, stop once all are proved to be within theirs, or one is found to pass it.

    `effort` scales the default amount of work. An effort of 1 goes on up to the time limit, if there is one. Policies
    that have no bounds are only sampled.
    """
    budget, witnesses = oracles[0].budget, _Witnesses(oracles, space, space.true_states() & scope, weights)
    goal, reason = None, None
    try:
        goal = _Highest(witnesses, [oracle.wiring(space) for oracle in oracles], limits, effort)
        with budget.overtime():
            examine(goal, np.zeros(1, np.int64), goal.frame.whole)
    except Unreadable as why:
        reason = f"one of the policies has no bounds, since {why}"
    try:
        witnesses.attack(goal)
        if goal is not None:
            branch(goal)
    except STOPS as stop:
        reason = budget.stopped_by(stop)
    highs, cover = (np.full(len(weights), np.inf), [OPEN]) if goal is None else goal.finish()
    found = list(map(Extreme, witnesses.values.tolist(), witnesses.states, highs.tolist()))
    return Extremes(found, witnesses.outputs, cover, reason)


def _narrow_enough(found: Floats, floors: Floats) -> Floats:
    """The upper ends at which brackets are narrow enough: the value found, plus GAP of it, plus room for rounding.

    `floors` are upper bounds at single states. They exceed `found` by what rounding adds, and twice that is allowed.
    """
    with np.errstate(invalid="ignore"):
        return np.where(np.isfinite(found), 2 * floors - found + GAP * np.abs(found), floors)


def _choices_for(wirings: Sequence[Wiring]) -> Choices:
    """Where backward passes narrow the neurons' ranges: in a deep network, from its third activation on.

    In a shallow one with many factors, where splits gain little, they narrow only the differences between the two
    networks' neurons (see `kernel/network/twins.py`).
    """
    bent = [[node for node in each.network.nodes if isinstance(node.operation, Elementwise)] for each in wirings]
    layers = [node for node in bent[0] if isinstance(node.operation, Activation) and node.width >= _NARROWEST_LAYER]
    if len(layers) > 2:
        return Choices(backward=2)
    return Choices(backward=sum(map(len, bent))) if len(wirings[0].linear) >= _MANY_FACTORS else PLAIN


@dataclass(frozen=True)
class _AsRun(Margin):
    """A margin with the graph's gradients, but with values from running the policies, whose rounding may matter."""

    values: Callable[[States], Floats] = np.zeros_like

    def at(self, states: States, owners: Ints | None = None) -> Floats:
        return -self.values(states)[np.arange(len(states)), owners]


class _Witnesses:
    """For each extreme, the best state so far, with its value and the outputs there."""

    def __init__(self, oracles: Sequence[Oracle], space: Space, scope: Condition, weights: Floats) -> None:
        self.oracles, self.space, self.scope, self.weights = oracles, space, scope, weights
        self.values = np.full(len(weights), -np.inf)
        self.states: list[States | None] = [None] * len(weights)
        self.outputs: list[Floats | None] = [None] * len(weights)

    def attack(self, goal: "_Highest | None") -> None:
        """Attack all the extremes at once, each in its own copy of the box around the scope."""
        count, budget = len(self.weights), self.oracles[0].budget
        budget.stage("looking for the largest value")
        draws = _DRAWS if all(oracle.policy.quick for oracle in self.oracles) else THOROUGH.draws
        effort = THOROUGH._replace(draws=math.ceil(min(draws, budget.queries_left / 8) / count))
        lo, hi = (np.tile(end, (count, 1)) for end in box_around(self.space, self.scope))
        margin = None if goal is None else _AsRun(goal.wiring, goal.threats, values=self.look_at)
        for found in attack(margin, lo, hi, effort):
            if margin is None:
                self.look_at(found.states)

    def look_at(self, states: States) -> Floats:
        """(states, extremes): the values in one batched run, or minus infinity outside the scope. Keeps the best."""
        values = np.full((len(states), len(self.weights)), -np.inf)
        for rows in batches(np.flatnonzero(self.scope.over(states, states).must), THOROUGH.draws):
            self.oracles[0].budget.tick()
            outputs = np.hstack([oracle.batched_outputs(self.space, states[rows]) for oracle in self.oracles])
            values[rows] = (self.weights @ outputs.T).max(axis=1).T
            for extreme in np.flatnonzero(values[rows].max(axis=0) > self.values).tolist():
                self._replay(extreme, states[rows[values[rows, extreme].argmax()]])
        return values

    def _replay(self, extreme: int, state: States) -> None:
        if self.space.has_reals:
            parts = [oracle.replay_outputs_between(self.space.floats(state[None])[0]) for oracle in self.oracles]
        else:
            parts = [oracle.replay_outputs(state[None])[0] for oracle in self.oracles]
        if (value := rounded_down(highest(self.weights[extreme], outputs := np.hstack(parts)))) > self.values[extreme]:
            self.values[extreme], self.states[extreme], self.outputs[extreme] = value, state, outputs


class _Highest(Goal):
    """Every leaf that may hold a state of the scope stays in the frontier, with an upper bound for each extreme."""

    def __init__(
        self, witnesses: _Witnesses, wirings: list[Wiring], limits: Sequence[Fraction] | None, effort: float
    ) -> None:
        self.frame, self.wiring = Frame(witnesses.space), reduce(Wiring.beside, wirings)
        super().__init__(SplitTree(self.frame.whole), witnesses.oracles[0].budget)
        self._witnesses, (self._count, forms, width) = witnesses, witnesses.weights.shape
        signs = [oracle.policy.score_sign for oracle in witnesses.oracles]
        self._rules = rules_for(witnesses.weights, signs, np.zeros(self._count))
        self._forms = np.vstack([rule.forms for rule in self._rules])
        self._limits = None if limits is None else np.array([rounded_down(limit) for limit in limits])
        self._uppers = Growing(np.zeros(0))  # upper bounds, (tree nodes, extremes), flattened
        self._suspects: list[States] = []
        self._floors = np.full(self._count, -np.inf)  # upper bounds at single states: no split can go lower
        self._choices = _choices_for(wirings)
        self._batch = max(1, self.wiring.batch(2**17) * 8 // max(8, len(self._rules[0].forms)))
        self.most_cells = int(_MOST_WEIGHTS // self._rules[0].forms.size)
        products = sum(layer.input_width * len(layer.bias) for layer in self.wiring.network.layers)
        self._patience = effort * _DEFAULT_WORK / (products + 10**4) / (len(self.wiring.matrix) + 2 * len(self._forms))
        self._patience /= _BACKWARD_COST if self._choices.backward else 1
        self._timed = effort >= 1 and self.budget.seconds_left < math.inf
        self._by_extreme = -self._forms.reshape(self._count, forms, width)

    def threats(self, states: States, owners: Ints) -> Threats:
        """The threats for an attack whose box i seeks a high value of extreme i."""
        forms = self._by_extreme.shape[1]
        first = Threats.of((), [[form] for form in range(forms)], self._by_extreme[0], np.zeros(forms))
        return replace(first, weights=self._by_extreme[owners])

    def finish(self) -> tuple[Floats, list[Entry]]:
        """Each extreme's upper bound, and the cover that proves them. A split that was cut short is undone."""
        if not self.frontier:
            return np.full(self._count, -np.inf), self.tree.entries()
        for node in self.frontier.waiting().nodes.tolist():
            self.tree.close(node, bounded_entry(0, [[]], written(self._choices)))
        return self._waiting_uppers().max(axis=0), self.tree.entries()

    def choose(self) -> Splits | None:
        if not self.frontier:
            return None
        suspects, self._suspects = np.vstack([self.frame.whole.box[0][:0], *self._suspects]), []
        self._witnesses.look_at(suspects)
        found, uppers, limits = self._witnesses.values, self._waiting_uppers(), self._limits
        if limits is not None and ((found > limits).any() or (uppers <= limits).all()):
            return None
        self.budget.stage(f"narrowing the largest value, from {found.max():.3g} to {uppers.max():.3g}")
        self._raise_floors(uppers)
        floors = np.maximum(found, self._floors)
        provable = limits is not None and (floors <= limits).all()
        enough = limits if limits is not None and provable else _narrow_enough(found, floors)
        priority = np.where(uppers > enough, uppers, -np.inf).max(axis=1)
        wanted = np.flatnonzero((priority > -np.inf) & (self.frontier.waiting().columns >= 0))
        if not len(wanted) and (limits is not None or not np.isfinite(uppers).all()):
            floor = self._floors.max()
            raise Undecided(
                f"even in a single state, the rounding that a proof allows for gives up to {floor:.3g}"
                if floor < np.inf
                else "in some states the network has no finite bound"
            )
        if len(wanted) and not self._timed and self.examined > self._patience * (_FOR_A_LIMIT if provable else 1):
            raise Undecided("the default effort is spent; give --time to go on, or narrow the scope with --when")
        best = wanted[np.argsort(-priority[wanted], kind="stable")[: max(_LEAST_ROUND, len(wanted) // _ROUND)]]
        return self.frontier.take(best) if len(best) else None

    def examine(self, nodes: Ints, cells: Cells) -> Splits:
        may, columns = self._witnesses.scope.may_hold(*cells.box), np.zeros(len(nodes), np.int64)
        uppers = np.full((len(nodes), self._count), -np.inf)
        for rows in batches(np.flatnonzero(may), self._batch):
            self.budget.tick()
            with np.errstate(all="ignore"):
                uppers[rows], columns[rows] = self._bound(cells[rows])
        self._uppers.extend(uppers.ravel())
        for node in nodes[~may].tolist():
            self.tree.close(node, OUTSIDE)
        return Splits.halves(nodes, cells, columns)[may]

    def _waiting_uppers(self) -> Floats:
        return self._uppers.values.reshape(-1, self._count)[self.frontier.waiting().nodes]

    def _raise_floors(self, uppers: Floats) -> None:
        """Bound the witnesses and the middles of the highest cells, each as a cell of one state."""
        lo, hi = self.frontier.waiting().cells[uppers.argmax(axis=0)].box
        states = np.vstack([(lo + hi) // 2, *(state for state in self._witnesses.states if state is not None)])
        if len(states := states[self._witnesses.scope.over(states, states).must]):
            with np.errstate(all="ignore"):
                points = BoundedCells(Box.between(self.wiring, *self.frame.space.closure(states, states)))
                self._floors = np.maximum(self._floors, self._least(points)[2].max(axis=0))

    def _least(self, bounded: BoundedCells) -> tuple[Claims, Least, Floats]:
        """For each cell: the claim of its highest form, that claim's bound, and an upper bound on each extreme."""
        count = len(bounded.sets)
        bounds = np.hstack([bounded.least(rule.in_each(count)).bound.reshape(count, -1) for rule in self._rules])
        uppers = np.nextafter(-bounds, np.inf)
        claims = Claims(np.arange(count), -self._forms[uppers.argmax(axis=1)], np.zeros(count))
        return claims, bounded.least(claims), uppers.reshape(count, self._count, -1).max(axis=2)

    def _bound(self, cells: Cells) -> tuple[Floats, Ints]:
        """Each cell's upper bounds, and the factor in which to split it. That is -1 if it cannot be split."""
        bounded = BoundedCells(inputs_in(self.frame, self.wiring, cells), self._choices, self.budget.tick)
        (lo, hi), each, scope = cells.box, np.arange(len(cells)), self._witnesses.scope
        claims, found, uppers = self._least(bounded)
        for rule in self._rules:
            hints = [written(self._choices)] * len(cells)
            self._witnesses.oracles[0].ledger.record(bounded.enclosure, rule.in_each(len(cells)), hints)
        suspects, columns = bounded.advice(claims, found, each, hi - lo)
        self._suspects += [suspects := np.clip(suspects, lo, hi), (lo + hi) // 2]
        # The advice overlooks a factor that only widens later ranges, such as an angle whose cosine gets flat lines.
        shares = (hi - lo) / self.frame.space.sizes
        columns = np.where(_THINNEST * shares[each, columns] < shares.max(axis=1), shares.argmax(axis=1), columns)
        # Where a cell crosses the scope's edge, its bound may be that of states outside. Then it is split to follow
        # that edge, unless it is far thinner there than in the factor that loosens its bound.
        must, _, advice = scope.over(lo, hi)
        astray = ~must & ~scope.over(suspects, suspects).must & (advice.max(axis=1) > 0)
        crossing = advice.argmax(axis=1)
        columns = np.where(astray & (4 * shares[each, crossing] >= shares[each, columns]), crossing, columns)
        return uppers, np.where(hi[each, columns] > lo[each, columns], columns, -1)
