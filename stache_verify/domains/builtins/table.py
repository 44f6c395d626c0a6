"""Dynamics from the table `P` of a toy-text environment, whose state numbers are our ranks."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from stache_verify.domains.dynamics import outcomes
from stache_verify.domains.dynamics.transitions import Dynamics, Transitions
from stache_verify.kernel.arrays import Floats, Ints, States
from stache_verify.space.space import Space


class TableDynamics(Dynamics):
    def __init__(self, env_id: str, space: Space, action_count: int, make_env: Callable[[], Any]) -> None:
        self.origin = f"The dynamics are the transition table of Gymnasium's {env_id}, without its time limit."
        self.space, self._action_count, self._make_env = space, action_count, make_env

    @cached_property
    def _table(self) -> tuple[Transitions, Ints, Floats]:
        """(The outcomes of all state-action pairs, the index of each pair's first outcome, the start probabilities)."""
        env, count = self._make_env().unwrapped, self._action_count
        pairs = range(self.space.size * count)
        rows = np.array([(pair, *outcome) for pair in pairs for outcome in env.P[pair // count][pair % count]], float)
        source, probability, successor, reward, terminated = rows.T
        successors = self.space.unrank(successor.astype(np.int64))
        listed = Transitions(source.astype(np.int64), successors, probability, reward, terminated == 1)
        table = outcomes.tidy(self.space, listed, lambda pair: f"state {pair // count} under action {pair % count}")
        return table, np.searchsorted(table.source, np.arange(len(pairs) + 1)), env.initial_state_distrib

    def initial(self) -> tuple[States, Floats]:
        _, _, weights = self._table
        ranks = np.flatnonzero(weights)
        return self.space.unrank(ranks), weights[ranks]

    def step(self, states: States, actions: Ints) -> Transitions:
        table, starts, _ = self._table
        pairs = self.space.rank(states) * self._action_count + actions
        counts = starts[pairs + 1] - starts[pairs]
        source = np.repeat(np.arange(len(pairs)), counts)
        rows = np.arange(len(source)) + (starts[pairs] - (np.cumsum(counts) - counts))[source]
        found = outcomes.select(table, rows)
        return Transitions(source, found.successors, found.probability, found.reward, found.terminated)
