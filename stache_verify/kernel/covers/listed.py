"""Step 5: the leaves of a cover whose states are listed one by one, by step 4."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Protocol, runtime_checkable

import numpy as np

from ..arrays import Ints, States, Tick, locate
from ..cells import SpaceCells
from ..listing import Scope, states_in
from ..reading import Rejected, require
from ..world import MOST_ACTIONS
from .agreement import DRAWS, showable
from .cover import Cover, CoverRule

_PATIENCE = 64  # the most batches spent on listing the scope, if too few random draws land in it


@runtime_checkable
class QueryRule(CoverRule, Protocol):
    """The rule of a claim that allows queried cells."""

    def outcomes(self, states: States) -> Ints:
        """What each policy does in each state, as small whole numbers such as actions, of shape (states, policies)."""

    def queried(self, states: States, outcomes: Ints) -> None:
        """Record or check the outcomes of a batch. Each state of the scope in a queried cell is passed exactly once."""


def _states_in(cover: Cover, cells: SpaceCells) -> Iterator[tuple[Ints, States]]:
    return states_in(cells.within(cover.limit), cover.scope, cover.world.tick, cover.world.patient)


def confirm_outside(cover: Cover, cells: SpaceCells) -> None:
    for _, states in _states_in(cover, cells):
        raise Rejected(f"a cell is marked outside, but the claim covers its state {cover.space.text(states[0])}")


def confirm_queried(cover: Cover, rule: CoverRule) -> None:
    require(not cover.space.has_reals, "a cell of real numbers cannot be queried")
    if not isinstance(rule, QueryRule):
        raise Rejected("a cell is queried, and only bounds can show this claim")
    (cells, entries), policies = cover.leaves["queried"], cover.world.policies
    listed = [
        np.sort([row * MOST_ACTIONS + a for row, e in enumerate(entries) for a in e.lists[i]])
        for i in range(len(policies))
    ]
    for rows, states in _states_in(cover, cells):
        outcomes = rule.outcomes(states)
        for allowed, taken in zip(listed, outcomes.T, strict=True):
            if not (known := locate(allowed, rows * MOST_ACTIONS + taken)[1]).all():
                where = f"at {cover.space.text(states[known.argmin()])}"
                raise Rejected(f"{where} the policy takes an action that its cell does not list")
        rule.queried(states, outcomes)


def some_states(cells: SpaceCells, scope: Scope, tick: Tick) -> States:
    """For step 7: some states of the scope, found by listing the cells for at most `_PATIENCE` batches."""
    found, patience = [cells.lo[:0]], iter(range(_PATIENCE))

    def counting() -> None:
        tick()
        if next(patience, None) is None:
            raise TimeoutError

    with suppress(TimeoutError):
        for _, states in states_in(cells, scope, counting):
            found.append(showable(cells.space, scope, states[:: 1 + len(states) // DRAWS]))
            if sum(map(len, found)) >= DRAWS:
                break
    return np.concatenate(found)
