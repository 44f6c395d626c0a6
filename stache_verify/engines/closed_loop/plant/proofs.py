"""The search for a proof of a property of a plant. It never finds a violation: the falsifier does that.

The methods that could prove the property take turns, by the work that each has done, until one succeeds.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from stache_verify.claims.property import Property
from stache_verify.claims.subject import Subject
from stache_verify.engines.closed_loop.plant.attempt import ProofAttempt
from stache_verify.engines.closed_loop.plant.batches import Follower
from stache_verify.engines.closed_loop.plant.closure import Invariant, Sweep
from stache_verify.engines.closed_loop.plant.search import ProofSearch, Setback
from stache_verify.engines.closed_loop.plant.splitting import Splitting
from stache_verify.engines.closed_loop.plant.survey import RunSurvey, survey
from stache_verify.kernel.arrays import Floats
from stache_verify.kernel.network.graph import Unreadable
from stache_verify.kernel.plant.flow import FlowFault
from stache_verify.kernel.plant.loop import ClosedLoop
from stache_verify.kernel.plant.proofs import MOST_KEPT, MOST_LARGEST
from stache_verify.kernel.plant.zonotopes import Folding
from stache_verify.runtime.budget import STOPS, Budget, Undecided

_SURVEYED = 300  # steps, for `always`
_SURVEYED_FOR_GOAL = 10_000
_LONGEST_FLOW = 2000  # steps, unless the simulated runs take longer to end
_GLIMPSED_STEPS = 20  # of a short flow, so that an unknown verdict can say that the first steps are safe
_STRIDE = 5  # steps between two landings on the lattice
# Work is counted in steps of one set.
_HEAD_START = 200_000  # that the likeliest method gets before the others begin
_GLIMPSE = 30_000  # the most for that short flow
_MOST_WORK = 10_000_000  # without a time limit
_REMEMBERED_STEPS = 6  # whose disturbances and controls' errors keep generators of their own
_LARGEST = 16  # error generators that a flow keeps for each factor

_FAULTS = {
    FlowFault.FAILS: "the enclosure reaches states in which the property may fail",
    FlowFault.GREW: "the enclosure grows without bound, or reaches states in which an expression has no value",
    FlowFault.BRANCHED: "the enclosure branches too often, since more than one action stays possible",
    FlowFault.LATE: "part of the enclosure is still under way",
    FlowFault.SPREAD: "the enclosure covers more cells than can be listed",
}


class Turn(NamedTuple):
    search: ProofSearch
    wait: int = 0  # the work that the other searches do before this one begins
    most: float = math.inf  # the work after which this one is stopped


def find_proof(subject: Subject, prop: Property) -> ProofAttempt:
    """A spent budget or Ctrl-C gives an unknown that says how far the search has come."""
    oracle, budget = subject.oracle, subject.budget
    try:
        loop = closed_loop(subject, prop)
        budget.stage(f"surveying the runs for {prop.name!r}")
        most = _SURVEYED_FOR_GOAL if loop.prop.eventually else _SURVEYED
        with np.errstate(all="ignore"):
            runs = survey(loop, most if prop.within is None else min(most, prop.within + 1), budget)
    except Unreadable as why:
        return ProofAttempt("flow", reason=f"a proof about a plant needs bounds, and they are not used because {why}")
    except STOPS as stop:
        return ProofAttempt("flow", reason=budget.stopped_by(stop))
    plant = loop.plant
    added = len(plant.disturbance) + (0 if plant.heads else len(plant.answer_names))  # generators, at each step
    folding = Folding(runs.units, min(_REMEMBERED_STEPS * added, MOST_KEPT) if _is_disturbed(loop) else 0)
    checkpoint, about = oracle.checkpoint if oracle.pinned else None, [oracle.policy.sha256, prop.describe()]
    turns = _turns(Follower(loop, folding, budget, checkpoint, about, oracle.team, oracle.ledger), runs)
    try:
        return _take_turns(turns, budget)
    except STOPS as stop:
        setbacks = _setbacks([turn.search for turn in turns], subject.space.names)
        return cast(Splitting, turns[0].search).unknown("; ".join([budget.stopped_by(stop), *setbacks]))


def closed_loop(subject: Subject, prop: Property) -> ClosedLoop:
    """Raises Unreadable if the policy has no graph."""
    if subject.domain.plant is None:
        raise TypeError("The domain has no plant.")
    return ClosedLoop(prop.on_plant(subject.domain.plant), subject.oracle.wiring(subject.space.unrounded(every=True)))


def _is_disturbed(loop: ClosedLoop) -> bool:
    return bool(loop.plant.disturbance or loop.prop.tolerance.any())


def _turns(follower: Follower, runs: RunSurvey) -> list[Turn]:
    """The searches to try, with the flow first. It goes as far as the property asks, or as any run is likely to go."""
    loop, steps = follower.loop, _LONGEST_FLOW if runs.last_step is None else 2 * runs.last_step + 100
    within, largest = loop.prop.within, min(_LARGEST * loop.width, MOST_LARGEST)
    precise = replace(follower, folding=follower.folding._replace(largest=largest))

    def on_lattices(kind: type[Invariant | Sweep], wait: int) -> list[Turn]:
        """A disturbance widens the sets within a stride, however fine the cells. So a stride of 1 is tried too."""
        strides = (_STRIDE, 1) if _is_disturbed(loop) else (_STRIDE,)
        return [Turn(kind(follower, steps, runs, stride), wait) for stride in strides]

    if within is not None and within <= max(steps, _LONGEST_FLOW):
        steps = within + loop.prop.uses_action
    elif runs.last_step is None and not loop.prop.eventually:
        # No flow would be long enough for a proof, but a short one shows that the first steps are safe.
        return [Turn(Splitting(precise, _GLIMPSED_STEPS), most=_GLIMPSE), *on_lattices(Invariant, 0)]
    flow, sweeps = Splitting(precise, steps), on_lattices(Sweep, _HEAD_START)
    if loop.prop.eventually:
        return [Turn(flow), *sweeps]
    if min(steps, runs.last_step or steps) <= _SURVEYED:
        return [Turn(flow), *on_lattices(Invariant, _HEAD_START), *sweeps]
    return [Turn(flow, _HEAD_START), *on_lattices(Invariant, 0), *sweeps]


def _take_turns(turns: list[Turn], budget: Budget) -> ProofAttempt:
    rounds = {turn: turn.search.rounds() for turn in turns}
    while rounds:
        turn = min(rounds, key=lambda turn: turn.search.work + turn.wait)
        if next(rounds[turn], True) or turn.search.work > turn.most:
            del rounds[turn]
        if turn.search.proved is not None:
            return turn.search.proved
        if math.isinf(budget.seconds_left) and sum(turn.search.work for turn in turns) > _MOST_WORK:
            raise Undecided("the search has done all the work that it does without --time")
    raise Undecided("refining any further is of no use")


def _setbacks(searches: Sequence[ProofSearch], names: Sequence[str]) -> list[str]:
    """Why there is no proof: how the flow and the finest lattice failed, and how far an open invariant had grown."""
    found = []
    if setback := searches[0].setback:
        found.append(f"following pieces of the initial box, {_described(setback, names)}")
    finest = max(searches[1:], key=lambda search: search.setback.size if search.setback else -1)
    if setback := finest.setback:
        found.append(f"on the finest lattice that failed ({setback.size:,} cells), {_described(setback, names)}")
    largest = max(searches[1:], key=lambda search: search.size)
    if isinstance(largest, Invariant) and largest.tube is not None and largest.size:
        spread = _ranges(np.concatenate(largest.tube).ravel(), names)
        found.append(f"an invariant had grown to {largest.size:,} cells without closing ({spread})")
    return found


def _described(setback: Setback, names: Sequence[str]) -> str:
    when = "" if setback.step is None else f"at step {setback.step:,} "
    return f"{when}{_FAULTS[setback.fault]} ({_ranges(setback.where, names)})"


def _ranges(box: Floats, names: Sequence[str]) -> str:
    ranges = zip(names, *np.split(box, 2), strict=True)
    return ", ".join(f"{name} {low:.4g} to {high:.4g}" for name, low, high in ranges)
