"""The choices that determine a run: its start, and at each step the disturbances and the sensors' errors.

A plan fixes them all, as a row of numbers from -1 to 1, so that a search can vary it and a replay repeat it. First
comes the start's place in the initial box. Then each channel (a disturbance, or a sensor with a tolerance) has a rule
that gives its value, or push, at each step. The rule is a weighted sum of the state, a constant and a fixed random
series. So it can express a steady push, a push in time with an oscillation, and noise.
"""

import itertools

import numpy as np

from stache_verify.domains.plant.plant import as_floats
from stache_verify.engines.closed_loop.plant.question import RunJudge
from stache_verify.kernel.arrays import Floats

_GAIN = 16  # multiplies a rule's weighted sum, so that most pushes are clipped to their full strength
_SERIES = 1021  # the random series repeats after this many steps
_OPTIONS = 24  # how many pushes are tried at each step by a greedy run, which takes the most harmful


class Adversary:
    def __init__(self, question: RunJudge) -> None:
        plant, random = question.plant, np.random.default_rng(0)
        self.width, self._sensors = len(plant.names), question.sensors
        self._initial, self._disturbance = as_floats(plant.initial), as_floats(list(plant.disturbance.values()))
        self.disturbances = len(plant.disturbance)
        self.channels = self.disturbances + len(self._sensors.columns)
        self.may_be_calm = all(low <= 0 <= high for low, high in plant.disturbance.values())
        self._series = random.uniform(-1, 1, (_SERIES, self.channels))
        pushes = _corners(self.channels, _OPTIONS - 8, random)
        self.options = np.vstack((pushes, np.zeros(self.channels), random.uniform(-1, 1, (7, self.channels))))
        low, high = self._initial
        self.centre, self.scale = (low + high) / 2, np.where(high > low, (high - low) / 2, 1)

    def plans(self, count: int, random: np.random.Generator) -> Floats:
        """Random plans. The first few start at the box's corners and middle. Rules use a random half of their terms."""
        starts = random.uniform(-1, 1, (count, self.width))
        corners = np.vstack((_corners(self.width, count // 4, random), np.zeros(self.width)))
        placed = np.tile(corners, (max(1, count // 4 // len(corners)) if self.channels else 1, 1))[:count]
        starts[: len(placed)] = placed
        rules = random.uniform(-1, 1, (count, self.channels, self.width + 2))
        rules *= random.random((count, 1, self.width + 2)) < 0.5
        return np.hstack((starts, rules.reshape(count, -1)))

    def places(self, starts: Floats) -> Floats:
        """The reverse of `starts`: where these states lie in the initial box, from -1 to 1."""
        low, high = self._initial
        return np.clip(2 * (starts - low) / np.where(high > low, high - low, 1) - 1, -1, 1)

    def starts(self, plans: Floats) -> Floats:
        return _between(*self._initial, plans[:, : self.width])

    def pushes(self, plans: Floats, states: Floats, step: int) -> Floats:
        """(n, channels): the value of each plan's rules in its state at this step, from -1 to 1."""
        if not self.channels:
            return np.zeros((len(plans), 0))
        rules = plans[:, self.width :].reshape(len(plans), self.channels, -1)
        feedback = np.einsum("nck,nk->nc", rules[:, :, :-2], (states - self.centre) / self.scale)
        return np.clip(_GAIN * (feedback + rules[:, :, -2]) + 2 * rules[:, :, -1] * self._series[step % _SERIES], -1, 1)

    def disturbance(self, pushes: Floats) -> Floats:
        return _between(*self._disturbance, pushes[:, : self.disturbances]) if self.disturbances else pushes[:, :0]

    def seen(self, states: Floats, pushes: Floats) -> Floats:
        return self._sensors.misread(states, pushes[:, self.disturbances :]) if self._sensors.columns else states


def _between(low: Floats, high: Floats, places: Floats) -> Floats:
    """Map places from -1 to 1 onto the range from `low` to `high`, hitting the ends exactly."""
    return np.clip(low * (1 - places) / 2 + high * (1 + places) / 2, low, high)


def _corners(width: int, most: int, random: np.random.Generator) -> Floats:
    if 2**width <= most:
        return np.array(list(itertools.product((-1.0, 1.0), repeat=width)))
    return random.choice((-1.0, 1.0), (most, width))
