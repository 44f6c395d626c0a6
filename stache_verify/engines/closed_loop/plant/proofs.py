"""The search for a proof of a property of a plant. It never finds a violation: the falsifier does that.

The methods that could prove the property take turns, by the work that each has done, until one succeeds.
"""

import math
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from stache_verify.claims.property import Property
from stache_verify.claims.subject import Subject
from stache_verify.domains.plant.plant import Plant
from stache_verify.engines.closed_loop.plant.advice import advice, why_no_invariant
from stache_verify.engines.closed_loop.plant.batches import Follower
from stache_verify.engines.closed_loop.plant.closure import Invariant, Sweep
from stache_verify.engines.closed_loop.plant.coordinates import halving_steps
from stache_verify.engines.closed_loop.plant.search import ProofAttempt, ProofSearch
from stache_verify.engines.closed_loop.plant.splitting import Splitting
from stache_verify.engines.closed_loop.plant.stepping import first_stepping
from stache_verify.engines.closed_loop.plant.survey import RunSurvey, survey
from stache_verify.kernel.network.enclosure import PLAIN
from stache_verify.kernel.network.graph import Unreadable
from stache_verify.kernel.plant.loop import ClosedLoop
from stache_verify.kernel.plant.proofs import MOST_KEPT, MOST_LARGEST, MOST_STEPS, MOST_STRIDE
from stache_verify.kernel.plant.zonotopes import Folding
from stache_verify.runtime.budget import STOPS, Undecided

_SURVEYED = 300  # steps simulated before a proof of `always` is sought (see `survey.py`)
_SURVEYED_FOR_GOAL = 10_000
_LONGEST_FLOW = 2000  # the most steps of a flow, unless the simulated runs take longer to end
_GLIMPSED_STEPS = 20  # steps of a short flow, which lets an unknown verdict say that the first steps are safe
_STRIDE = 5  # a sweep or an invariant replaces its sets by lattice cells after this many steps
# The next four are amounts of work, where one step of one set costs 1.
_HEAD_START = 200_000  # the work that the likeliest method does before the others begin
_LAST = 1e15  # a `Turn.wait` so long that the method begins only when the others have given up
_GLIMPSE = 30_000  # the most work for the short flow of `_GLIMPSED_STEPS`
_MOST_WORK = 10_000_000  # the most work for all methods together, if there is no time limit
_REMEMBERED_STEPS = 6  # the disturbances and control errors of this many recent steps keep their own generators
# A control is taken midway between its lower and upper linear bounds, which are closest if parallel (`lean`). Forward
# ranges get loose from the third layer on, so those are also bounded backward.
_FOR_CONTROLS = PLAIN._replace(backward=2, lean=1.0)
_LARGEST = 16  # for each factor, a flow keeps this many of a set's largest error generators


class Turn(NamedTuple):
    search: ProofSearch
    wait: float = 0  # the work that the other searches do before this one begins
    most: float = math.inf  # the work after which this one is stopped


class Searches:
    """The searches for a proof of one property. They cannot go on after an exception."""

    def __init__(self, subject: Subject, prop: Property) -> None:
        follower, self.runs = prepared(subject, prop)
        self.turns, self._budget = _turns(follower, self.runs), subject.budget
        # An iterator of rounds for each search that has not given up.
        self._rounds = {turn: turn.search.rounds() for turn in self.turns}
        self.proved: ProofAttempt | None = None

    def take_turn(self) -> None:
        """Run one round of the search that has done the least work, counting its `wait`."""
        turn = min(self._rounds, key=lambda turn: turn.search.work + turn.wait)
        if next(self._rounds[turn], True) or turn.search.work > turn.most:
            del self._rounds[turn]
        self.proved = turn.search.proved

    def finish(self) -> ProofAttempt | None:
        """The first proof that is found, or None if every search gives up."""
        while self.proved is None and self._rounds:
            if math.isinf(self._budget.seconds_left) and sum(turn.search.work for turn in self.turns) > _MOST_WORK:
                raise Undecided("the search has done all the work that it does without --time")
            self.take_turn()
        return self.proved


def find_proof(subject: Subject, prop: Property, begun: Searches | None = None) -> ProofAttempt:
    """Search for a proof. If the budget ends, or on Ctrl-C, the result is unknown and says how far the search came."""
    budget = subject.budget
    try:
        searches = begun or Searches(subject, prop)
    except Unreadable as why:
        return ProofAttempt("flow", reason=f"a proof about a plant needs bounds, and they are not used because {why}")
    except STOPS as stop:
        return ProofAttempt("flow", reason=budget.stopped_by(stop))
    flow, *others = (turn.search for turn in searches.turns)
    assert isinstance(flow, Splitting)
    try:
        if (proved := searches.finish()) is not None:
            return proved
        reason, cut_short = "no proof was found, and refining further is of no use", False
    except STOPS as stop:
        reason, cut_short = budget.stopped_by(stop), True
    return replace(flow.unknown(reason), advice=advice(flow, others, searches.runs, cut_short))


def closed_loop(subject: Subject, prop: Property) -> ClosedLoop:
    """Raises Unreadable if the policy has no graph."""
    if (plant := subject.domain.plant) is None:
        raise TypeError("The domain has no plant.")
    return ClosedLoop(prop.on_plant(plant), subject.oracle.loop_wiring(plant.state_space))


def prepared(subject: Subject, prop: Property) -> tuple[Follower, RunSurvey]:
    """Simulate some runs, and choose a flow's hints from them. Returns a follower with those hints, and the runs."""
    oracle, budget, loop = subject.oracle, subject.budget, closed_loop(subject, prop)
    budget.stage(f"surveying the runs for {prop.name!r}")
    most = _SURVEYED_FOR_GOAL if loop.prop.eventually else _SURVEYED + min(loop.prop.timeless_from or 0, MOST_STEPS)
    with np.errstate(all="ignore"):
        runs = survey(loop, most if prop.within is None else min(most, prop.within + 1), budget)
    plant = cast(Plant, loop.plant)
    stepping = first_stepping(plant, loop.prop, loop.wiring, runs, budget.tick) if plant.continuous else None
    loop = ClosedLoop(loop.prop, loop.wiring, stepping, choices=PLAIN if plant.heads else _FOR_CONTROLS)
    # How many generators each step adds to a set.
    added = len(plant.disturbance) + (0 if plant.heads else len(plant.answer_names))
    kept = min(_REMEMBERED_STEPS * added, MOST_KEPT) if loop.prop.disturbed else 0
    folding = Folding(runs.units, kept, min(_LARGEST * (loop.width + loop.memory), MOST_LARGEST))
    checkpoint, about = oracle.checkpoint if oracle.pinned else None, [oracle.policy.sha256, prop.describe()]
    return Follower(loop, folding, budget, checkpoint, about, oracle.team, oracle.ledger), runs


def flow_steps(loop: ClosedLoop, runs: RunSurvey) -> int | None:
    """How far a flow goes: as far as the property asks, or as any run is likely to. None if no flow is long enough."""
    within, steps = loop.prop.within, _LONGEST_FLOW if runs.last_step is None else 2 * runs.last_step + 100
    if within is not None and within <= (MOST_STEPS - 1 if loop.plant.continuous else max(steps, _LONGEST_FLOW)):
        return within + loop.prop.uses_action
    return None if runs.last_step is None and not loop.prop.eventually else min(steps, MOST_STEPS)


def _turns(follower: Follower, runs: RunSurvey) -> list[Turn]:
    """The searches to try, with a flow first."""
    loop, plant, steps = follower.loop, follower.loop.plant, flow_steps(follower.loop, runs)
    # Where no flow is long enough for a proof, a short one still shows that the first steps are safe.
    glimpse = Turn(Splitting(follower, _GLIMPSED_STEPS), most=_GLIMPSE)
    if loop.memory:  # a lattice over the memory too would have far too many cells
        return [glimpse if steps is None else Turn(Splitting(follower, steps))]
    timeless, strides = loop.prop.timeless_from or 0, [_STRIDE]
    if loop.prop.disturbed:  # a disturbance widens the sets within a stride, however fine the cells
        strides.append(1)
    # With rates, a few short periods shrink a set less than replacing it by cells widens it, so strides are longer.
    if plant.continuous and not plant.heads:
        long = int(np.clip(halving_steps(runs, len(plant.equations.next)), _STRIDE, MOST_STRIDE))
        strides = [*strides, long] if loop.prop.disturbed else [long]
    # The sets of a few discrete steps have few generators, so the plain fold (`largest=0`) is quickest on a lattice.
    plain = replace(follower, loop=ClosedLoop(loop.prop, loop.wiring), folding=follower.folding._replace(largest=0))
    plain = follower if plant.continuous else plain

    def on_lattices(kind: type[Invariant | Sweep], wait: float, lead: Splitting | None = None) -> list[Turn]:
        if kind is Invariant and why_no_invariant(loop.prop, runs):
            return []
        usable = (stride for stride in dict.fromkeys(strides) if kind is Sweep or lead or timeless <= stride)
        return [Turn(kind(plain, steps or 0, runs, stride, lead), wait) for stride in usable]

    if steps is None:
        settling = max(timeless, runs.settling if plant.continuous and not plant.heads else 0)
        if 0 < settling <= MOST_STEPS and not why_no_invariant(loop.prop, runs):
            lead = Splitting(follower, settling, lead=True)
            return [Turn(lead), *on_lattices(Invariant, 0, lead), *on_lattices(Invariant, _HEAD_START)]
        return [glimpse, *on_lattices(Invariant, 0)]
    flow = Splitting(follower, steps)
    # A controller's flow does not branch, so a sweep helps only if halving the pieces does not.
    if plant.continuous and not plant.heads:
        last_resort = on_lattices(Sweep, _LAST) if loop.prop.disturbed else []
        return [Turn(flow), *last_resort]
    sweeps = on_lattices(Sweep, _HEAD_START)
    if loop.prop.eventually:
        return [Turn(flow), *sweeps]
    if min(steps, runs.last_step or steps) <= _SURVEYED or timeless > _STRIDE:
        return [Turn(flow), *on_lattices(Invariant, _HEAD_START), *sweeps]
    return [Turn(flow, _HEAD_START), *on_lattices(Invariant, 0), *sweeps]
