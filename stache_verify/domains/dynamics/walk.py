"""The breadth-first walk through a domain's dynamics. Closed-loop proofs, attributions and audits all use it."""

from abc import ABC, abstractmethod

import numpy as np

from stache_verify.domains.dynamics.transitions import Dynamics, Transitions
from stache_verify.kernel.arrays import BATCH, Array, Ints, States, Tick
from stache_verify.space.space import Space
from stache_verify.space.statemap import ABSENT, StateMap

_PAIRS = 1 << 14  # (state, action) pairs stepped at a time; each may have many outcomes


class Walk(ABC):
    """A breadth-first search. A subclass says which actions to follow, and keeps what it needs of the outcomes.

    A layer holds the states first found at one depth: "acting" ones, in which an action is taken, and "ended" ones,
    in which an episode terminates. A state can be found once as each.
    """

    batch = BATCH  # the most states that `choose` is given

    def __init__(self, space: Space, dynamics: Dynamics, tick: Tick) -> None:
        self.space, self.dynamics, self.tick = space, dynamics, tick
        self.acting, self.ended = StateMap(space), StateMap(space)
        self.found = 0  # acting states so far

    @abstractmethod
    def begin_layer(self, acting: States, ended: States) -> None:
        """Called with each new layer, once all earlier ones are finished. The last layer is empty."""

    @abstractmethod
    def choose(self, states: States) -> tuple[Ints, Ints]:
        """The pairs to follow from this batch of the layer's acting states, as (indices into `states`, actions)."""

    @abstractmethod
    def record(self, step: Transitions, keys: Array) -> None:
        """Called with the outcomes of the next batch of pairs, and the `Space.key` of each successor."""

    def run(self, start: States) -> None:
        """Walk from the distinct states `start`, which are the first layer."""
        self.acting.add(self.space.key(start), 0)
        self.found, acting, ended = len(start), start, start[:0]
        self.begin_layer(acting, ended)
        while len(acting) or len(ended):
            following = ([start[:0]], [start[:0]])
            for first in range(0, len(acting), self.batch):
                self._expand(acting[first : first + self.batch], *following)
            acting, ended = map(np.concatenate, following)
            self.begin_layer(acting, ended)

    def _expand(self, states: States, acting: list[States], ended: list[States]) -> None:
        rows, actions = self.choose(states)
        for first in range(0, len(rows), _PAIRS):
            self.tick()
            step = self.dynamics.step(states[rows[first : first + _PAIRS]], actions[first : first + _PAIRS])
            keys = self.space.key(step.successors)
            if len(edges := (~step.terminated).nonzero()[0]):
                acting.append(step.successors[edges[_take_new(self.acting, keys[edges])]])
                self.found += len(acting[-1])
            if len(edges := step.terminated.nonzero()[0]):
                ended.append(step.successors[edges[_take_new(self.ended, keys[edges])]])
            self.record(step, keys)


def _take_new(known: StateMap, keys: Array) -> Ints:
    """Add the new keys to `known`. Returns one index into `keys` for each new key, sorted by key."""
    new = (known.get(keys) == ABSENT).nonzero()[0]
    if len(new) > 1:
        new = new[np.argsort(keys[new], kind="stable")]
        new = new[np.append(True, keys[new[1:]] != keys[new[:-1]])]
    if len(new):
        known.add(keys[new], 0)
    return new
