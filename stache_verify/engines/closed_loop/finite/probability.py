"""`at_least`: bounds on the probability of reaching the goal, under the worst choice of misreadings.

The probabilities 0 and 1 are decided on the graph. Any other is bracketed in whole numbers over a denominator, and
solved exactly if the threshold falls inside the bracket. If that is too much work, the verdict is unknown.
"""

import math
from dataclasses import dataclass, field
from fractions import Fraction

import numpy as np

from stache_verify.claims.document import Json
from stache_verify.claims.property import Property
from stache_verify.engines.closed_loop.finite.check_time import repeated_by_check
from stache_verify.engines.closed_loop.finite.elimination import solve_exactly
from stache_verify.engines.closed_loop.finite.graph import Graph, Moves
from stache_verify.engines.closed_loop.finite.policy_iteration import DENOMINATOR, Refinement
from stache_verify.engines.closed_loop.finite.ranking import NEVER, beyond, ranking
from stache_verify.kernel.arrays import Array, Ints, Mask, Tick, distinct
from stache_verify.kernel.probabilities import DENOMINATOR_BITS, PRECISION, ROUNDS, whole_weights
from stache_verify.results.proof import Verdict
from stache_verify.results.status import Status
from stache_verify.runtime.budget import Budget

_EXACT_WORK = 10**11  # the limit on edges times rounds times bits, for value iteration at a higher precision
_SWEEPS, _SWEEP_WORK = 20_000, 3 * 10**8  # limits on value iteration's rounds, and on edges times rounds


@dataclass(frozen=True)
class _Bracket:
    low: Fraction
    high: Fraction
    proof: Json = field(default_factory=dict)

    def settles(self, threshold: Fraction) -> bool:
        """Whether the bracket shows on which side of the threshold the probability is, given that it is not 1."""
        return threshold == 1 or not self.low < threshold <= self.high

    @property
    def narrow(self) -> bool:
        return self.high - self.low <= PRECISION


def decide_probability(graph: Graph, moves: Moves, prop: Property, scope: str, budget: Budget) -> tuple[Verdict, Json]:
    """The verdict on `at_least`, and its proof. `moves` are the choices that avoid the goal.

    Two rankings decide the probabilities 0 and 1. `hope` is the steps to the goal with the best outcomes and the worst
    noise: NEVER means probability 0. `risk` is the fewest steps to such a node: NEVER means 1, if steps are unlimited.
    """
    threshold, starts, goal = prop.at_least or Fraction(0), len(graph.initial), ~moves.owners()
    hope = ranking(moves, goal, budget.tick, every_choice=True, every_outcome=False)
    proof = dict.fromkeys(("hope", "steps", "risk", "lower", "upper", "rounds")) | {"hope": graph.listed(hope)}
    risk = ranking(moves, hope == NEVER, budget.tick, every_choice=False, every_outcome=False)
    if prop.within is None:
        certain, proof["risk"] = (risk[:starts] == NEVER).all(), graph.listed(risk)
    else:
        steps = ranking(moves, goal, budget.tick, every_choice=True, every_outcome=True)
        certain, proof["steps"] = not beyond(steps[:starts], prop.within).any(), graph.listed(steps)

    probability: float | None
    if certain or beyond(hope[:starts], prop.within).all():
        bracket, probability = _Bracket(Fraction(int(certain)), Fraction(int(certain))), float(certain)
    else:
        solver = _Solver(graph, moves, risk, threshold, budget)
        bracket = solver.unbounded() if prop.within is None else solver.bounded(prop.within)
        probability = _shortest_decimal(bracket) if bracket.narrow else None
    status = Status.PROVED if bracket.low >= threshold else Status.VIOLATED
    reason = None
    if not bracket.settles(threshold):
        status, reason = Status.UNKNOWN, _too_close(bracket)
    return Verdict(prop.name, status, False, None, probability, None, reason, scope), proof | bracket.proof


def _too_close(bracket: _Bracket) -> str:
    if bracket.narrow:
        return "`at_least` is too near the probability to tell them apart in a system of this size; move it slightly"
    low, high = math.floor(bracket.low * 10**9) / 10**9, math.ceil(bracket.high * 10**9) / 10**9
    return f"the probability is from {low} to {high}, and episodes are too long to narrow that down"


def _shortest_decimal(bracket: _Bracket) -> float:
    """A short decimal in the bracket, but never 0 or 1: those are reported only when the graph proves them."""
    middle = float((bracket.low + bracket.high) / 2)
    rounded = (float(f"{middle:.{digits}g}") for digits in range(1, 18))
    found = next(value for value in rounded if float(bracket.low) <= value <= float(bracket.high))
    return min(max(found, math.ulp(0)), math.nextafter(1, 0))


class _Solver:
    def __init__(self, graph: Graph, moves: Moves, risk: Ints, threshold: Fraction, budget: Budget) -> None:
        self.graph, self.moves, self.risk, self.threshold, self.budget = graph, moves, risk, threshold, budget
        self.initial = whole_weights(graph.initial, np.zeros(1, np.int64)).astype(object)

    def mean(self, values: Array, denominator: int) -> Fraction:
        total = (self.initial * values[: len(self.initial)].astype(object)).sum()
        return Fraction(total, self.initial.sum() * denominator)

    def unbounded(self) -> _Bracket:
        """The bracket without a step limit.

        No noise can keep a path for ever among the nodes with a probability between 0 and 1, so the solution is unique.
        """
        moves, sure = self.moves.only(self.risk[self.moves.owner] > 0), self.risk == NEVER
        weights = whole_weights(moves.probability, moves.starts)
        refinement = Refinement(moves, weights.astype(object), self.risk, self.budget.tick)
        bracket = self._of_vectors(*refinement.bounds(), DENOMINATOR)
        if bracket.narrow and bracket.settles(self.threshold):
            return bracket
        if exact := solve_exactly(moves, weights.astype(object), sure, refinement.chosen, self.budget.tick):
            return self._of_vectors(exact[0], exact[0], exact[1])
        if bracket.narrow:
            return bracket
        # Noise can make paths so long that floats cannot solve the equations. Value iteration still gives loose bounds.
        denominator, most = _denominator(moves, weights, _SWEEPS), min(_SWEEPS, _SWEEP_WORK // len(weights))
        lower, upper, _ = _iterate(moves, weights, (sure, self.risk != 0), denominator, most, self.budget.tick)
        swept = self._of_vectors(lower, upper, denominator)
        below, above = max(bracket, swept, key=lambda b: b.low), min(bracket, swept, key=lambda b: b.high)
        return _Bracket(below.low, above.high, {"lower": below.proof["lower"], "upper": above.proof["upper"]})

    def _of_vectors(self, lower: Array, upper: Array, denominator: int) -> _Bracket:
        vectors = {"lower": lower, "upper": upper}
        proof = {key: {"denominator": denominator, "numerators": self.graph.listed(v)} for key, v in vectors.items()}
        return _Bracket(self.mean(lower, denominator), self.mean(upper, denominator), proof)

    def bounded(self, within: int) -> _Bracket:
        weights = whole_weights(self.moves.probability, self.moves.starts)
        bracket, finished = self._rounds(weights, within, _denominator(self.moves, weights, min(within, ROUNDS)))
        if not finished:
            above = self.unbounded()
            return _Bracket(bracket.low, above.high, bracket.proof | {"upper": above.proof["upper"]})
        return bracket if bracket.settles(self.threshold) else self._finer(bracket, weights, within)

    def _finer(self, bracket: _Bracket, weights: Array, within: int) -> _Bracket:
        """Retry with larger denominators. After n rounds all values are multiples of 1 / base^n, so base^n is exact."""
        starts, base = self.moves.starts, 1
        for total in distinct(np.add.reduceat(weights, starts) // np.gcd.reduceat(weights, starts)).tolist():
            base = math.lcm(base, total) if base.bit_length() <= DENOMINATOR_BITS else base
        for bits in (256, 1024, 4096, DENOMINATOR_BITS):
            last = bracket.proof["rounds"]
            rounds = min(within, last["count"] * bits // last["denominator"].bit_length())
            if bracket.settles(self.threshold) or len(weights) * rounds * bits > _EXACT_WORK:
                break
            power = min(within, (bits - DENOMINATOR.bit_length()) // base.bit_length())
            finer, finished = self._rounds(weights, within, DENOMINATOR * base**power)
            if not finished:
                break
            bracket = finer
        return bracket

    def _rounds(self, weights: Array, within: int, denominator: int) -> tuple[_Bracket, bool]:
        """The bracket, and whether it is finished: after `within` rounds, or once nothing changes."""
        goal, most = ~self.moves.owners(), min(within, ROUNDS)
        with repeated_by_check(self.budget) as tick:
            lower, upper, count = _iterate(self.moves, weights, (goal, goal), denominator, most, tick)
        proof = {"rounds": {"count": count, "denominator": denominator}}
        bracket = _Bracket(self.mean(lower, denominator), self.mean(upper, denominator), proof)
        return bracket, count == within or count < most


def _iterate(
    moves: Moves, weights: Array, ones: tuple[Mask, Mask], denominator: int, most: int, tick: Tick
) -> tuple[Array, Array, int]:
    """Value iteration, rounded down and up, from vectors that are 1 at `ones`. Returns (lower, upper, rounds run)."""
    totals, nodes = np.add.reduceat(weights, moves.starts), moves.owner[moves.firsts]
    kind = np.int64 if int(totals.max()) * denominator < 2**62 else object
    weights, totals = weights.astype(kind), totals.astype(kind)
    lower, upper = (mask.astype(np.int64).astype(kind) * denominator for mask in ones)
    count, moving = 0, True
    while moving and count < most:
        tick()
        count, moving = count + 1, False
        for values, carry in ((lower, 0), (upper, totals - 1)):
            expected = (np.add.reduceat(weights * values[moves.target], moves.starts) + carry) // totals
            least = np.minimum.reduceat(expected, moves.firsts)
            moving |= bool((least != values[nodes]).any())
            values[nodes] = least
    return lower, upper, count


def _denominator(moves: Moves, weights: Array, rounds: int) -> int:
    """A denominator large enough for `rounds` roundings of one unit each. It fits int64 if possible."""
    quick = 2 ** max(0, 62 - int(np.add.reduceat(weights, moves.starts).max()).bit_length())
    return quick if 2 * rounds <= quick * PRECISION else DENOMINATOR
