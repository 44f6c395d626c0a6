"""The dynamics written out: the states that can be reached, and what each action does in them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from stache_verify.domains.dynamics.transitions import Dynamics
from stache_verify.space.arrays import BATCH, Array, Floats, Ints, States, locate
from stache_verify.space.listing import Tick
from stache_verify.space.space import Space
from stache_verify.space.statemap import ABSENT, StateMap

Choice = Callable[[States], Ints]  # (n, m): the actions to follow from each state


@dataclass(frozen=True)
class Model:
    """Pair i is the (i % m)th action of state i // m. Only the outcomes that do not terminate are listed."""

    states: States  # those in which an action is taken
    terminal: States  # those that are entered only by terminating
    reward: Floats  # (n, m), expected
    pair: Array
    successor: Array  # a row of `states`
    probability: Floats

    def transitions(self) -> Any:
        """The sparse (pairs, states) matrix of probabilities."""
        from scipy.sparse import csr_array

        starts = np.searchsorted(self.pair, np.arange(self.reward.size + 1))
        return csr_array((self.probability, self.successor, starts), shape=(self.reward.size, len(self.states)))


def every_action(count: int) -> Choice:
    return lambda states: np.broadcast_to(np.arange(count), (len(states), count))


def explore(space: Space, dynamics: Dynamics, start: States, choose: Choice, most: int, tick: Tick) -> Model | None:
    """Everything that follows from the distinct states `start`, or None if that is more than `most` pairs."""
    width = choose(start[:1]).shape[1]
    if len(start) * width > most:
        return None
    seen, ended = StateMap(space), StateMap(space)
    pending, known, done = [_unseen(space, seen, start)], len(start), 0
    states, terminal, rewards, pairs, keys, probabilities = [], [], [], [], [], []
    rows = max(1, min(BATCH, (1 << 22) // len(space)) // width)
    while pending:
        tick()
        batch = pending.pop()
        if len(batch) > rows:
            pending.append(batch[rows:])
            batch = batch[:rows]
        moves = dynamics.step(np.repeat(batch, width, axis=0), choose(batch).ravel())
        onward = moves.successors[~moves.terminated]
        states.append(batch)
        terminal.append(_unseen(space, ended, moves.successors[moves.terminated]))
        rewards.append(np.bincount(moves.source, moves.probability * moves.reward, len(batch) * width))
        pairs.append((done * width + moves.source[~moves.terminated]).astype(np.int32))
        keys.append(space.key(onward))
        probabilities.append(moves.probability[~moves.terminated])
        new = _unseen(space, seen, onward)
        done, known = done + len(batch), known + len(new)
        if known * width > most:
            return None
        pending += [new] * bool(len(new))

    listed, ends = np.concatenate(states), np.concatenate(terminal)
    order = np.argsort(space.key(listed))
    ordered = space.key(listed)[order]
    successors = [order[locate(ordered, part)[0]].astype(np.int32) for part in keys]
    return Model(
        listed,
        ends[seen.get(space.key(ends)) == ABSENT],
        np.concatenate(rewards, dtype=np.float64).reshape(-1, width),
        *map(np.concatenate, (pairs, successors, probabilities)),
    )


def _unseen(space: Space, seen: StateMap, states: States) -> States:
    """The distinct states that are not in `seen`, which takes them in."""
    keys, first = np.unique(space.key(states), return_index=True)
    new = seen.get(keys) == ABSENT
    if new.any():
        seen.add(keys[new], 0)
    return states[first[new]]
