"""`at_least`: 0 and 1 from rankings, anything else from a bracket. All arithmetic is on exact whole numbers."""

from fractions import Fraction
from typing import Any

import numpy as np

from stache_verify.checker.closed_loop import Avoidance, fields, vector
from stache_verify.checker.rejection import require, whole_number
from stache_verify.claims.probability import DENOMINATOR_BITS, PRECISION, ROUNDS, whole_weights
from stache_verify.space.arrays import Array, Mask


def confirm_probability(
    game: Avoidance, at_least: Fraction, within: int | None, stated: Any, proof: Any
) -> tuple[str, str]:
    """The status that the proof shows, and the bracket in words. Rejects a `stated` probability outside it."""
    hope, steps, risk, lower, upper, rounds = fields(
        proof, "the proof", "hope", "steps", "risk", "lower", "upper", "rounds"
    )
    hope = game.ranking(hope, "hope", game.goal, np.maximum, np.minimum)
    if within is None:
        require(steps is None and rounds is None, "the proof counts steps, but the property has no `within`")
        certain = all(game.late(game.ranking(risk, "risk", hope == game.never, np.minimum, np.minimum), None))
    else:
        require(risk is None and lower is None, "the proof ignores `within`")
        certain = not game.late(game.ranking(steps, "steps", game.goal, np.maximum, np.maximum), within).any()
    if certain or game.late(hope, within).all():
        require(lower is None and upper is None and rounds is None, "the proof brackets a probability of 0 or 1")
        require(type(stated) in (int, float) and stated == int(certain), f"the probability is exactly {int(certain)}")
        return "proved" if int(certain) >= at_least else "violated", f"exactly {int(certain)}"

    bounds = _Bounds(game)
    low, high = (bounds.lower(lower, hope == game.never), Fraction(1)) if within is None else bounds.of(rounds, within)
    if upper is not None:
        high = min(high, bounds.upper(upper))
    bracket = f"from {float(low)!r} to {float(high)!r}"
    if high - low <= PRECISION:
        inside = type(stated) is float and 0 < stated < 1 and float(low) - 2**-53 <= stated <= float(high) + 2**-53
        require(inside, f"the probability is {bracket}, not {str(stated)[:40]}")
    else:
        require(stated is None, f"a probability is stated, but the proof shows only that it is {bracket}")
    return "violated" if at_least == 1 or high < at_least else "proved" if low >= at_least else "unknown", bracket


class _Bounds:
    def __init__(self, game: Avoidance) -> None:
        self.game, self.weights = game, whole_weights(game.probability, game.starts)
        self.totals = np.add.reduceat(self.weights, game.starts)
        self.initial = whole_weights(game.loop.initial_probability, np.array([0])).astype(object)

    def lower(self, listed: Any, hopeless: Mask) -> Fraction:
        """Noise can hold a path for ever only among hopeless nodes, so a vector that is 0 there cannot cheat."""
        values, one = self._read(listed, "the lower vector")
        self.game.loop.require_each(
            ~hopeless | (values == 0), "may never reach the goal, yet has a lower bound above 0"
        )
        self.game.loop.require_each(values <= self._step(values, one, up=False), "has too high a lower bound")
        return self._mean(values, one)

    def upper(self, listed: Any) -> Fraction:
        values, one = self._read(listed, "the upper vector")
        self.game.loop.require_each(values >= self._step(values, one, up=True), "has too low an upper bound")
        return self._mean(values, one)

    def of(self, rounds: Any, within: int) -> tuple[Fraction, Fraction]:
        """So many steps of the definition, rounded down and up. Fewer than `within` bound it above only if at rest."""
        count, one = fields(rounds, "`rounds`", "count", "denominator")
        low = high = self._exact(self.game.goal.astype(int), self._denominator(one)) * one
        for _ in range(whole_number(count, "the count of rounds", 0, min(within, ROUNDS))):
            self.game.loop.subject.budget.tick()
            low, high = self._step(low, one, up=False), self._step(high, one, up=True)
        complete = count == within or (high == self._step(high, one, up=True)).all()
        return self._mean(low, one), self._mean(high, one) if complete else Fraction(1)

    def _step(self, values: Array, one: int, up: bool) -> Array:
        """One at the goal; elsewhere the least expectation over the choices, rounded."""
        game, stepped = self.game, np.full_like(values, one)
        sums = np.add.reduceat(self.weights * values[game.target], game.starts)
        stepped[game.open] = np.minimum.reduceat(-(-sums // self.totals) if up else sums // self.totals, game.firsts)
        return stepped

    def _read(self, listed: Any, what: str) -> tuple[Array, int]:
        one, numerators = fields(listed, what, "denominator", "numerators")
        return self._exact(vector(numerators, what, self.game.loop.size, 0, self._denominator(one)), one), one

    def _denominator(self, one: Any) -> int:
        require(type(one) is int and one > 0 and one.bit_length() <= DENOMINATOR_BITS, "a denominator is out of range")
        return int(one)

    def _exact(self, values: Array, one: int) -> Array:
        """In machine integers only where no sum can overflow."""
        return values.astype(np.int64 if int(self.totals.max()) * one < 2**63 else object)

    def _mean(self, values: Array, one: int) -> Fraction:
        return Fraction((self.initial * values[self.game.loop.initial].astype(object)).sum(), self.initial.sum() * one)
