"""Looking for bad outputs in a box, ahead of any splitting: corners, samples, gradient steps and local search.

It only suggests states. The oracle decides.
"""

from collections.abc import Callable, Iterator

import numpy as np

from stache_verify.engines.bounds.descent import margins
from stache_verify.engines.bounds.threats import Threats
from stache_verify.network.wiring import Wiring
from stache_verify.space.arrays import Floats, Ints, States

_SAMPLES = 1024
_STARTS = 32
_GRADIENT_STEPS = 10
_NEIGHBOURS, _LOCAL_STEPS = 8, 16


def samples(lo: Ints, hi: Ints, count: int, random: np.random.Generator) -> States:
    """Inside, on the faces and at the corners: a network is often most extreme where its inputs are."""
    states = random.integers(lo, hi, (count, len(lo)), endpoint=True)
    at_end = random.random(states.shape) < random.choice([0, 0, 0.4, 1], (count, 1))
    return np.where(at_end, np.where(random.random(states.shape) < 0.5, lo, hi), states)


class Falsifier:
    def __init__(self, wiring: Wiring, threats: Callable[[States], Threats]) -> None:
        self.wiring, self.threats, self._random = wiring, threats, np.random.default_rng(0)

    def in_box(self, lo: Ints, hi: Ints, guesses: States) -> Iterator[States]:
        """States at which a threat seems to come true, from ever longer searches. `guesses` are tried as well."""
        states = np.concatenate((guesses, samples(lo, hi, _SAMPLES, self._random)))
        margin = self._margins(states)
        yield states[margin <= 0]
        best = np.argsort(margin, kind="stable")[:_STARTS]
        states, margin = states[best], margin[best]
        for improve in (self._descend, self._wander) if np.isfinite(margin).any() else ():
            states, margin = improve(states, margin, lo, hi)
            yield states[margin <= 0]

    def _margins(self, states: States) -> Floats:
        network = self.wiring.network
        with np.errstate(all="ignore"):
            margin = self.threats(states).margins(network.values(self.wiring.inputs(states))[network.output])[0]
        return np.where(np.isnan(margin), np.inf, margin)

    def _descend(self, states: States, least: Floats, lo: Ints, hi: Ints) -> tuple[States, Floats]:
        """Ever shorter steps against the sign of the gradient. Keeps the best state of each path."""
        best, least, linear = states.copy(), least.copy(), self.wiring.linear
        for share in np.geomspace(0.3, 0.003, _GRADIENT_STEPS):
            margin, gradient = margins(self.wiring, states, self.threats(states))
            better = margin < least
            best[better], least[better] = states[better], margin[better]
            steps = np.zeros(states.shape, np.int64)
            steps[:, linear] = np.ceil(share * (hi - lo))[linear] * np.sign(gradient[:, : len(linear)])
            states = np.clip(states - steps, lo, hi)
        return best, least

    def _wander(self, states: States, margin: Floats, lo: Ints, hi: Ints) -> tuple[States, Floats]:
        """Random neighbours at many scales. They follow a narrow valley, across which a gradient only zigzags."""
        rows = np.arange(len(states))
        for largest in np.geomspace(0.3, 0.01, _LOCAL_STEPS):
            shape = len(states), _NEIGHBOURS, len(lo)
            scales = largest * 10 ** self._random.uniform(-2, 0, (*shape[:2], 1)) * (hi - lo + 1)
            near = np.clip(states[:, None] + np.rint(self._random.normal(size=shape) * scales).astype(np.int64), lo, hi)
            found = self._margins(near.reshape(-1, len(lo))).reshape(shape[:2])
            best = found.argmin(axis=1)
            better = found[rows, best] < margin
            states, margin = np.where(better[:, None], near[rows, best], states), np.minimum(margin, found[rows, best])
        return states, margin
