"""A real factor's grid: about 40 round steps over its bounds, or over what rollouts show if the bounds mislead."""

import logging
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from itertools import count
from typing import Any

import numpy as np

from stache_verify.kernel.arrays import Floats
from stache_verify.runtime.budget import Budget, Progress, Undecided
from stache_verify.runtime.errors import InputError
from stache_verify.runtime.pace import Pace
from stache_verify.space import named_states

ROLLOUT_STEPS = 5000
ROLLOUT_SECONDS = 30  # a slow environment gets fewer steps
UNBOUNDED = 1e15  # environments write "no bound" as infinity, or as the largest float

_STEPS = 40
# A step is one of these numbers times a power of ten. Each has a penalty for being less round than 1, 2 or 5.
_ROUND = {"1": 0.0, "2": 0.0, "5": 0.0, "2.5": 0.1, "4": 0.25, "1.5": 0.3}
_MARGIN = 0.25  # this share of the range seen is added on each side, since other episodes go further
_LOOSE = 20  # bounds this many times as wide as the runs are replaced: the runs would span only two grid steps


def round_grid(low: float, high: float) -> tuple[Fraction, Fraction, Fraction]:
    """(low, high, step) that covers the range. Each value is a multiple of the step, so 0, if in range, is a value."""
    first, last = (Fraction(f"{bound:.7g}") for bound in (low, high))  # the decimals behind float32 bounds
    if first == last:
        return first, last, Fraction(1)
    power = math.floor(math.log10((last - first) / _STEPS))

    def cost(digits: str, step: Fraction) -> float:
        steps = math.ceil(last / step) - math.floor(first / step)
        overhangs = (first / step).denominator != 1 or (last / step).denominator != 1
        whole = step.denominator == 1  # would make it a factor of whole numbers, with nothing between them
        return abs(math.log(steps / _STEPS)) + _ROUND[digits] + 0.3 * overhangs + 0.5 * whole

    steps = [(digits, Fraction(digits) * Fraction(10) ** p) for digits in _ROUND for p in (power, power + 1)]
    _, step = min(steps, key=lambda candidate: cost(*candidate))
    return math.floor(first / step) * step, math.ceil(last / step) * step, step


def widened(low: float, high: float, seen_low: float, seen_high: float) -> tuple[float, float]:
    """The declared bounds, with those that are missing taken from what was seen."""
    if low <= -UNBOUNDED and high >= UNBOUNDED and seen_low < 0 < seen_high:
        seen_high = max(-seen_low, seen_high)
        seen_low = -seen_high
    margin = _MARGIN * (seen_high - seen_low) or max(1.0, abs(seen_high))
    first = low if low > -UNBOUNDED else min(seen_low, high) - margin
    return first, high if high < UNBOUNDED else max(seen_high, first) + margin


def corrected(low: float, high: float, seen_low: float, seen_high: float, by_policy: bool) -> tuple[float, float]:
    """The declared bounds, widened where runs pass them, and narrowed if the policy's runs fill very little of them."""
    margin = _MARGIN * (seen_high - seen_low)
    first, last = seen_low - margin, seen_high + margin
    if not by_policy or not 0 < _LOOSE * (seen_high - seen_low) < high - low:
        first, last = min(first, low), max(last, high)
    rounding = 1e-6 * max(abs(low), abs(high))  # the bounds are float32 numbers, and an observation may not be
    return (
        first if seen_low < low - rounding else max(first, low),
        last if seen_high > high + rounding else min(last, high),
    )


# From a flat observation, and whether it is its episode's first, to what the environment's `step` takes.
Actor = Callable[[Floats, bool], Any]


@dataclass
class DraftRollouts:
    """Rollouts for a draft's ranges. `load_actor` loads the policy when needed, or gives None if it cannot be run."""

    env: Any
    progress: Progress | None
    load_actor: Callable[[], Actor | None] | None = None

    def observed(self, flatten: Any) -> tuple[Floats, bool]:
        """The flat observations of random runs and of the policy's own, and whether the policy could be run."""
        seen = _observed(self.env, flatten, None, self.progress)
        if self.load_actor is None or (actor := self.load_actor()) is None:
            return seen, False
        return np.vstack((seen, _observed(self.env, flatten, actor, self.progress))), True


def _observed(env: Any, flatten: Any, actor: Actor | None, progress: Progress | None) -> Floats:
    """The observations of seeded rollouts. Without an `actor`, actions are random, and some episodes repeat them."""
    random = np.random.default_rng(0)
    rows: list[Floats] = []
    budget, pace = Budget(ROLLOUT_SECONDS, progress=progress), Pace(ROLLOUT_STEPS, "steps")

    def run() -> Iterator[Floats]:
        env.action_space.seed(0)
        for episode in count():
            yield flatten(env.reset(seed=episode)[0])
            action, hold, over, start = env.action_space.sample(), (0.0, 0.5, 0.9)[episode % 3], False, len(rows)
            while not over:
                action = action if random.random() < hold else env.action_space.sample()
                move = action if actor is None else actor(rows[-1], len(rows) == start)
                observation, _, terminated, truncated, _ = env.step(move)
                yield flatten(observation)
                over = terminated or truncated

    steps = run()
    budget.stage("rollouts, for the ranges")
    try:
        with budget.following(pace):
            while len(rows) < ROLLOUT_STEPS:
                budget.tick()
                with budget.calling_policy():
                    rows.append(named_states.call(next, "environment", lambda: "in a rollout", steps))
                pace.advance()
    except Undecided:
        if budget.interrupted:
            raise
        if not rows:
            raise InputError(f"The environment gave no observation within {ROLLOUT_SECONDS} s. Fix it.") from None
        logging.getLogger("stache_verify").warning(
            f"The environment is slow, so its rollouts ended after {ROLLOUT_SECONDS} s, at {len(rows):,} of "
            f"{ROLLOUT_STEPS:,} steps. The ranges may be too narrow; --states LOG takes them from a log."
        )
    return np.array(rows, np.float64)
