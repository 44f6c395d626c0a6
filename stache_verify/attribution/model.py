"""The dynamics as an explicit Markov decision process: the reachable states, and what each action does in them."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from stache_verify.domains.dynamics.transitions import Dynamics, Transitions
from stache_verify.domains.dynamics.walk import Walk
from stache_verify.kernel.arrays import BATCH, Array, Floats, Ints, States, Tick, locate
from stache_verify.space.space import Space
from stache_verify.space.statemap import ABSENT

Choice = Callable[[States], Ints]  # from n states to the m actions to follow from each, as an (n, m) array


@dataclass(frozen=True)
class TransitionModel:
    """A sparse table of transitions between n states, with m actions in each.

    `pair`, `successor` and `probability` have an entry for each outcome that does not end the episode. `pair` numbers
    the outcome's state and action: pair i is action i % m of state i // m.
    """

    states: States  # those in which an action is taken
    terminal: States  # those that are entered only by terminating
    reward: Floats  # (n, m): the expected reward of each state and action
    pair: Array
    successor: Array  # the next state, as an index into `states`
    probability: Floats

    def transitions(self) -> Any:
        """The sparse (pairs, states) matrix of probabilities."""
        from scipy.sparse import csr_array

        starts = np.searchsorted(self.pair, np.arange(self.reward.size + 1))
        return csr_array((self.probability, self.successor, starts), shape=(self.reward.size, len(self.states)))


def every_action(count: int) -> Choice:
    return lambda states: np.broadcast_to(np.arange(count), (len(states), count))


def explore(
    space: Space, dynamics: Dynamics, start: States, choose: Choice, most: int, tick: Tick
) -> TransitionModel | None:
    """The model of what is reachable from the distinct states `start`; None past `most` state-action pairs."""
    width = choose(start[:1]).shape[1]
    if len(start) * width > most:
        return None
    walk = _Listing(space, dynamics, choose, width, most, tick)
    try:
        walk.run(start[np.argsort(space.key(start), kind="stable")])
    except _TooLarge:
        return None
    return walk.model()


class _TooLarge(Exception):
    pass


class _Listing(Walk):
    def __init__(self, space: Space, dynamics: Dynamics, actions: Choice, width: int, most: int, tick: Tick) -> None:
        super().__init__(space, dynamics, tick)
        self.actions, self.width, self.most = actions, width, most
        self.batch = max(1, BATCH // width)
        self.pairs_done = 0
        self.parts: dict[str, list[Array]] = defaultdict(list)

    def begin_layer(self, acting: States, ended: States) -> None:
        self._add(states=acting, terminal=ended)

    def choose(self, states: States) -> tuple[Ints, Ints]:
        return np.repeat(np.arange(len(states)), self.width), self.actions(states).ravel()

    def record(self, step: Transitions, keys: Array) -> None:
        if self.found * self.width > self.most:
            raise _TooLarge
        onward, reward = ~step.terminated, np.bincount(step.source, step.probability * step.reward)
        pair = (self.pairs_done + step.source[onward]).astype(np.int32)
        self._add(reward=reward, pair=pair, key=keys[onward], probability=step.probability[onward])
        self.pairs_done += len(reward)

    def _add(self, **parts: Array) -> None:
        for name, values in parts.items():
            self.parts[name].append(values)

    def _joined(self, name: str) -> Array:
        return np.concatenate(self.parts.pop(name))

    def model(self) -> TransitionModel:
        states, ends = self._joined("states"), self._joined("terminal")
        order = np.argsort(keys := self.space.key(states))
        keys = keys[order]
        successor = np.concatenate([order[locate(keys, part)[0]].astype(np.int32) for part in self.parts.pop("key")])
        terminal = ends[self.acting.get(self.space.key(ends)) == ABSENT]
        reward = self._joined("reward").reshape(-1, self.width)
        return TransitionModel(states, terminal, reward, self._joined("pair"), successor, self._joined("probability"))
