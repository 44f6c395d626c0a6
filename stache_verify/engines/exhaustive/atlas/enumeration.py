"""Queries the policy once in every valid state, and builds an atlas from the answers."""

import math
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import numpy as np

from stache_verify.claims.subject import Subject
from stache_verify.claims.tolerance import ActionTolerance
from stache_verify.engines.exhaustive.atlas.atlas import Atlas, ListedAtlas
from stache_verify.engines.exhaustive.atlas.dense import HOLE, DenseAtlas
from stache_verify.engines.exhaustive.atlas.moves import MoveAtlas
from stache_verify.engines.exhaustive.atlas.sparse import SparseAtlas
from stache_verify.kernel.arrays import Array, Ranks, States
from stache_verify.kernel.tolerance import UNMOVED
from stache_verify.policies.oracle.oracle import Oracle
from stache_verify.results.audit import UNDECIDED
from stache_verify.runtime import limits
from stache_verify.runtime.budget import HOPELESS_SECONDS, STOPS, Undecided
from stache_verify.runtime.errors import InternalError
from stache_verify.runtime.pace import Pace
from stache_verify.space.listing import valid_states
from stache_verify.space.space import Space

_SMALL_PRODUCT = 1 << 20
_SPARSE = 100  # from this many states for each valid one, a list is cheaper than an array
_BATCH_NUMBERS = 1 << 22
# The time to work out radii and regions: for each state and action of a dense atlas, and each state of a sparse one.
_CHART_SECONDS, _SPARSE_CHART_SECONDS = 3e-8, 1e-3
_QUICK_CHART_SECONDS = 8.0
_TRIAL_SECONDS = 0.5  # seconds of queries before their pace is judged


class TooSlow(Exception):
    """At this pace the enumeration would not finish."""


def enumerable(space: Space, count: int) -> bool:
    """Whether a space with `count` valid states is small enough to enumerate."""
    return space.size <= limits.AUDITED_PRODUCT or count <= limits.AUDITED_SPARSE


def by_enumeration(
    subject: Subject, count: int, ranks: Ranks | None, frozen: tuple[int, ...] = (), optional: bool = False
) -> tuple[Atlas, str | None]:
    """The atlas of the sorted `ranks`, or of all `count` valid states; and why it is incomplete, if it is.

    An `optional` enumeration raises TooSlow rather than spend the time in vain.
    """
    if subject.tolerance is not None:
        return _of_controller(subject, subject.tolerance, ranks, frozen, optional)
    space, budget, oracle = subject.space, subject.budget, subject.oracle
    sparse = space.size > max(_SMALL_PRODUCT, _SPARSE * count) and count <= limits.AUDITED_SPARSE
    dense = space.size <= limits.AUDITED_PRODUCT and not sparse
    charting = _CHART_SECONDS * space.size * (oracle.action_count or 2) if dense else _SPARSE_CHART_SECONDS * count
    try:
        budget.tick()
        if dense and 2 * _CHART_SECONDS * space.size > budget.seconds_left:  # too long even with only two actions
            if optional:
                raise TooSlow
            raise Undecided(f"the time limit is too short for the radii of a grid of {space.size:,} states")
        budget.stage("listing the valid states")
        with budget.sharing(max(0.5, 1 - charting / max(budget.seconds_left, 1e-9))):
            atlas, reason = (_dense if dense else _sparse)(oracle, count, ranks, frozen, optional)
    except STOPS as stop:
        return ListedAtlas(space, np.zeros(0, space.rank_type) if ranks is None else ranks), budget.stopped_by(stop)
    # If the radii are quick to work out, do so even after Ctrl-C or the time limit, so that no query is wasted.
    extra = math.inf if budget.interrupted else _QUICK_CHART_SECONDS
    try:
        with budget.overtime(extra) if charting <= _QUICK_CHART_SECONDS else nullcontext():
            budget.stage("radii and regions")
            atlas.chart(budget.tick)
    except STOPS as stop:
        reason = budget.stopped_by(stop)
    return atlas, reason


def _of_controller(
    subject: Subject, tolerance: ActionTolerance, ranks: Ranks | None, frozen: tuple[int, ...], optional: bool
) -> tuple[Atlas, str | None]:
    """`by_enumeration` for a controller. No radius is worked out unless every valid state has been queried."""
    space, budget = subject.space, subject.budget
    atlas: Atlas = ListedAtlas(space, np.zeros(0, space.rank_type) if ranks is None else ranks)

    def remember(states: States) -> int:
        subject.oracle.enclose(states)
        return UNMOVED

    try:
        budget.stage("listing the valid states")
        valid = np.sort(np.concatenate([space.rank(states) for states in valid_states(space, tick=budget.tick)]))
        reason = _answers(subject.oracle, valid, optional, remember)[1]
        if reason is None:
            budget.stage("radii")
            atlas = MoveAtlas(subject, tolerance, valid if ranks is None else ranks, valid, frozen)
            atlas.chart(budget.tick)
    except STOPS as stop:
        reason = budget.stopped_by(stop)
    return atlas, reason


def _dense(
    oracle: Oracle, count: int, ranks: Ranks | None, frozen: tuple[int, ...], optional: bool
) -> tuple[DenseAtlas, str | None]:
    space = oracle.space
    valid = np.full(space.size, space.valid.trivial)
    if not space.valid.trivial:
        for states in valid_states(space, tick=oracle.budget.tick):
            valid[space.rank(states)] = True
    listed = np.flatnonzero(valid)
    _require_all(len(listed), count)
    answers = np.full(space.size, HOLE, np.int16)
    answers[valid], reason = _answers(oracle, listed, optional, oracle.ask)
    return DenseAtlas(space, listed if ranks is None else ranks, answers, frozen), reason


def _sparse(
    oracle: Oracle, count: int, ranks: Ranks | None, frozen: tuple[int, ...], optional: bool
) -> tuple[SparseAtlas, str | None]:
    space = oracle.space
    states = np.concatenate([np.zeros((0, len(space)), np.int64), *valid_states(space, tick=oracle.budget.tick)])
    states = states[np.unique(space.key(states), return_index=True)[1]]
    _require_all(len(states), count)
    listed = space.rank(states)
    answers, reason = _answers(oracle, listed, optional, oracle.ask)
    return SparseAtlas(space, listed if ranks is None else ranks, states, answers, frozen), reason


def _require_all(listed: int, counted: int) -> None:
    if listed != counted:
        raise InternalError(f"{counted:,} valid states were counted, but {listed:,} listed. Please report this.")


def _answers(oracle: Oracle, ranks: Ranks, optional: bool, ask: Callable[[States], Any]) -> tuple[Array, str | None]:
    """What `ask` gives for each state. If the budget ends, the rest are UNDECIDED and the reason is returned."""
    budget, answers = oracle.budget, np.full(len(ranks), UNDECIDED, np.int16)
    budget.stage("asking the policy")
    try:
        with budget.following(Pace(len(ranks), "states", per_query=1)) as pace:
            while (done := int(pace.done)) < len(ranks):
                # Batches grow with the work done, so a stop in the middle of one loses little.
                rows = int(max(1, min(16 + done // 4, _BATCH_NUMBERS // len(oracle.space), budget.queries_left)))
                answers[done : done + rows] = ask(oracle.space.unrank(ranks[done : done + rows]))
                pace.advance(rows)
                most = min(budget.seconds_left, HOPELESS_SECONDS)
                if optional and pace.seconds > _TRIAL_SECONDS and (pace.seconds_left or 0) > most:
                    raise TooSlow
    except STOPS as stop:
        return answers, budget.stopped_by(stop)
    return answers, None
