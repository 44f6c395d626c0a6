"""`at_least`: a bracket on the least probability of the goal that any noise can bring about.

The probabilities 0 and 1 are decided on the graph. Any other is bracketed in whole numbers over a denominator, and
solved exactly if the threshold falls inside the bracket. If that is out of reach, the verdict is unknown.
"""

import math
from dataclasses import dataclass, field
from fractions import Fraction

import numpy as np

from stache_verify.certificate.document import Json
from stache_verify.certificate.probability import DENOMINATOR_BITS, PRECISION, ROUNDS, whole_weights
from stache_verify.certificate.property import Property
from stache_verify.engines.closed_loop.elimination import solve_exactly
from stache_verify.engines.closed_loop.graph import Graph, Moves
from stache_verify.engines.closed_loop.ranking import NEVER, beyond, ranking
from stache_verify.engines.closed_loop.refinement import DENOMINATOR, Refinement
from stache_verify.results.proof import Verdict
from stache_verify.results.status import Status
from stache_verify.space.arrays import Array, Ints, distinct
from stache_verify.space.listing import Tick

_EXACT_WORK = 10**11  # edges times rounds times bits


@dataclass(frozen=True)
class _Bracket:
    low: Fraction
    high: Fraction
    proof: Json = field(default_factory=dict)

    def settles(self, threshold: Fraction) -> bool:
        """For a probability that is known not to be 1."""
        return threshold == 1 or not self.low < threshold <= self.high

    @property
    def narrow(self) -> bool:
        return self.high - self.low <= PRECISION


def decide_probability(graph: Graph, moves: Moves, prop: Property, scope: str, tick: Tick) -> tuple[Verdict, Json]:
    """`moves` are those that avoid the goal."""
    threshold, starts, goal = prop.at_least or Fraction(0), len(graph.initial), ~moves.owners()
    hope = ranking(moves, goal, tick, every_choice=True, every_outcome=False)
    proof = dict.fromkeys(("hope", "steps", "risk", "lower", "upper", "rounds")) | {"hope": graph.listed(hope)}
    risk = ranking(moves, hope == NEVER, tick, every_choice=False, every_outcome=False)
    if prop.within is None:
        certain, proof["risk"] = (risk[:starts] == NEVER).all(), graph.listed(risk)
    else:
        steps = ranking(moves, goal, tick, every_choice=True, every_outcome=True)
        certain, proof["steps"] = not beyond(steps[:starts], prop.within).any(), graph.listed(steps)

    probability: float | None
    if certain or beyond(hope[:starts], prop.within).all():
        bracket, probability = _Bracket(Fraction(int(certain)), Fraction(int(certain))), float(certain)
    else:
        solver = _Solver(graph, moves, risk, threshold, tick)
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
    """A float in the bracket, but never 0 or 1: those are kept for what the graph decides."""
    middle = float((bracket.low + bracket.high) / 2)
    rounded = (float(f"{middle:.{digits}g}") for digits in range(1, 18))
    found = next(value for value in rounded if float(bracket.low) <= value <= float(bracket.high))
    return min(max(found, math.ulp(0)), math.nextafter(1, 0))


class _Solver:
    def __init__(self, graph: Graph, moves: Moves, risk: Ints, threshold: Fraction, tick: Tick) -> None:
        self.graph, self.moves, self.risk, self.threshold, self.tick = graph, moves, risk, threshold, tick
        self.initial = whole_weights(graph.initial, np.zeros(1, np.int64)).astype(object)

    def mean(self, values: Array, denominator: int) -> Fraction:
        total = (self.initial * values[: len(self.initial)].astype(object)).sum()
        return Fraction(total, self.initial.sum() * denominator)

    def unbounded(self) -> _Bracket:
        """No noise can hold a path for ever among the nodes between 0 and 1, so their equations have one solution."""
        open_moves, sure = self.moves.only(self.risk[self.moves.owner] > 0), self.risk == NEVER
        weights = whole_weights(open_moves.probability, open_moves.starts).astype(object)
        refinement = Refinement(open_moves, weights, self.risk, self.tick)
        bracket = self._of_vectors(*refinement.bounds(), DENOMINATOR)
        if not (bracket.narrow and bracket.settles(self.threshold)) and (
            exact := solve_exactly(open_moves, weights, sure, refinement.chosen, self.tick)
        ):
            return self._of_vectors(exact[0], exact[0], exact[1])
        return bracket

    def _of_vectors(self, lower: Array, upper: Array, denominator: int) -> _Bracket:
        vectors = {"lower": lower, "upper": upper}
        proof = {key: {"denominator": denominator, "numerators": self.graph.listed(v)} for key, v in vectors.items()}
        return _Bracket(self.mean(lower, denominator), self.mean(upper, denominator), proof)

    def bounded(self, within: int) -> _Bracket:
        moves = self.moves
        weights = whole_weights(moves.probability, moves.starts)
        totals = np.add.reduceat(weights, moves.starts)
        # Each round loses at most one unit on either side. Machine integers are many times quicker, if they suffice.
        denominator = 2 ** max(0, 62 - int(totals.max()).bit_length())
        if 2 * min(within, ROUNDS) > denominator * PRECISION:
            denominator = DENOMINATOR
        bracket, finished = self._rounds(weights, within, denominator)
        if not finished:
            above = self.unbounded()
            return _Bracket(bracket.low, above.high, bracket.proof | {"upper": above.proof["upper"]})
        return bracket if bracket.settles(self.threshold) else self._finer(bracket, weights, within)

    def _finer(self, bracket: _Bracket, weights: Array, within: int) -> _Bracket:
        """After n rounds every value is a multiple of 1 / base^n, so a high enough power leaves nothing to round."""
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
        """Value iteration, rounded down and up. It is finished after `within` rounds, or once nothing changes."""
        moves = self.moves
        totals, nodes = np.add.reduceat(weights, moves.starts), moves.owner[moves.firsts]
        kind = np.int64 if int(totals.max()) * denominator < 2**62 else object
        weights, totals = weights.astype(kind), totals.astype(kind)
        vectors = [(~moves.owners()).astype(np.int64).astype(kind) * denominator for _ in range(2)]
        count, moving = 0, True
        while moving and count < min(within, ROUNDS):
            self.tick()
            count, moving = count + 1, False
            for values, carry in zip(vectors, (0, totals - 1), strict=True):
                expected = (np.add.reduceat(weights * values[moves.target], moves.starts) + carry) // totals
                least = np.minimum.reduceat(expected, moves.firsts)
                moving |= bool((least != values[nodes]).any())
                values[nodes] = least
        low, high = (self.mean(values, denominator) for values in vectors)
        proof = {"rounds": {"count": count, "denominator": denominator}}
        return _Bracket(low, high, proof), count == within or not moving
