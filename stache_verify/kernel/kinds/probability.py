"""Step 10: a property with `at_least`: the probability of meeting the goal, under the worst noise.

Rankings (see `Avoidance.ranking`) show that it is exactly 0 or 1. `hope` counts the steps to the goal with the luckiest
outcomes, and a node where that is `never` is hopeless. `risk` counts the steps to a hopeless node, and `steps` those to
the goal with the worst outcomes. Any other probability is bracketed by vectors that are checked in whole numbers.
"""

from fractions import Fraction
from typing import Any

import numpy as np

from ..arrays import Array, Mask
from ..probabilities import DENOMINATOR_BITS, PRECISION, ROUNDS, whole_weights
from ..reading import fields, require, vector, whole_number
from .closed_loop import Avoidance


def confirm_probability(
    game: Avoidance, at_least: Fraction, within: int | None, stated: object, proof: object
) -> tuple[str, str]:
    """Returns the status that the proof shows, and the bracket in words. The `stated` probability must lie in it."""
    keys = "hope", "steps", "risk", "lower", "upper", "rounds"
    hope, steps, risk, lower, upper, rounds = fields(proof, "the proof", *keys)
    hope = game.ranking(hope, "hope", game.goal, np.maximum, np.minimum)
    hopeless = hope == game.never
    if within is None:
        require(steps is None and rounds is None, "the proof counts steps, but there is no `within`")
        risk = game.ranking(risk, "risk", hopeless, np.minimum, np.minimum)
        certain = bool(game.late(risk, None).all())
    else:
        require(risk is None and lower is None, "the proof ignores `within`")
        certain = not game.late(game.steps(steps), within).any()
    if certain or game.late(hope, within).all():
        exactly = f"exactly {int(certain)}"
        require([lower, upper, rounds] == [None] * 3, "the proof brackets a probability of 0 or 1")
        require(type(stated) in (int, float) and stated == certain, f"the probability is {exactly}")
        return "proved" if int(certain) >= at_least else "violated", exactly

    bounds = _Bounds(game)
    if within is None:
        low, high = bounds.lower(lower, hopeless), Fraction(1)
    else:
        low, high = bounds.after(rounds, within)
    if upper is not None:
        high = min(high, bounds.upper(upper))
    bracket = _confirm_stated(stated, low, high)
    if at_least == 1 or high < at_least:
        return "violated", bracket
    return "proved" if low >= at_least else "unknown", bracket


def _confirm_stated(stated: Any, low: Fraction, high: Fraction) -> str:
    bracket = f"from {float(low)!r} to {float(high)!r}"
    if high - low <= PRECISION:
        inside = type(stated) is float and float(low) - 2**-53 <= stated <= float(high) + 2**-53
        require(inside and 0 < stated < 1, f"the probability is {bracket}, not {str(stated)[:40]}")
    else:
        require(stated is None, f"a probability is stated, but the proof shows only {bracket}")
    return bracket


class _Bounds:
    """Checks bounds on each node's probability. A vector of them holds numerators over a denominator called `one`."""

    def __init__(self, game: Avoidance) -> None:
        self.game, self.loop = game, game.loop
        self.weights = whole_weights(game.probability, game.starts)
        self.totals = np.add.reduceat(self.weights, game.starts)
        self.initial = whole_weights(self.loop.initial_probability, np.array([0])).astype(object)

    def lower(self, listed: object, hopeless: Mask) -> Fraction:
        """A vector that one step cannot lower is a lower bound, if it is 0 at the hopeless nodes.

        Without that condition, a cycle that never meets the goal could support any value. The noise can keep a run from
        the goal for ever only by way of hopeless nodes, so no other cycle can.
        """
        values, one = self._read(listed, "the lower vector")
        fault = "may never reach the goal, yet has a lower bound above 0"
        self.loop.require_each(~hopeless | (values == 0), fault)
        stepped = self._step(values, one, up=False)
        self.loop.require_each(values <= stepped, "has too high a lower bound")
        return self._mean(values, one)

    def upper(self, listed: object) -> Fraction:
        """A vector that one step cannot raise is an upper bound, since the probabilities are the least fixed point."""
        values, one = self._read(listed, "the upper vector")
        stepped = self._step(values, one, up=True)
        self.loop.require_each(values >= stepped, "has too low an upper bound")
        return self._mean(values, one)

    def after(self, rounds: object, within: int) -> tuple[Fraction, Fraction]:
        """Bounds on the probability of the goal `within` some steps, by value iteration rounded down and up.

        With fewer rounds than `within`, the upper values count only if they have reached a fixed point.
        """
        count, one = fields(rounds, "`rounds`", "count", "denominator")
        low = high = self._exact(self.game.goal.astype(int), _denominator(one)) * one
        for _ in range(whole_number(count, "the count of rounds", 0, min(within, ROUNDS))):
            self.loop.world.tick()
            before = low, high
            low, high = self._step(low, one, up=False), self._step(high, one, up=True)
            if all(map(np.array_equal, before, (low, high))):
                break  # no later round changes them
        complete = count == within or (high == self._step(high, one, up=True)).all()
        return self._mean(low, one), self._mean(high, one) if complete else Fraction(1)

    def _step(self, values: Array, one: int, up: bool) -> Array:
        """One Bellman step: probability 1 at a goal, and elsewhere the least expectation over the choices, rounded."""
        game, stepped = self.game, np.full_like(values, one)
        sums = np.add.reduceat(self.weights * values[game.target], game.starts)
        means = -(-sums // self.totals) if up else sums // self.totals
        stepped[game.open] = np.minimum.reduceat(means, game.firsts)
        return stepped

    def _read(self, listed: object, what: str) -> tuple[Array, int]:
        one, numerators = fields(listed, what, "denominator", "numerators")
        return self._exact(vector(numerators, what, self.loop.size, 0, _denominator(one)), one), one

    def _exact(self, values: Array, one: int) -> Array:
        """The values as int64 if no weighted sum of them can overflow, and otherwise as Python integers."""
        return values.astype(np.int64 if int(self.totals.max()) * one < 2**63 else object)

    def _mean(self, values: Array, one: int) -> Fraction:
        total = (self.initial * values[self.loop.initial].astype(object)).sum()
        return Fraction(total, self.initial.sum() * one)


def _denominator(one: Any) -> int:
    fits = type(one) is int and one > 0 and one.bit_length() <= DENOMINATOR_BITS
    require(fits, "a denominator is out of range")
    return int(one)
