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

_SURVEYED = 300  # steps, for `always`
_SURVEYED_FOR_GOAL = 10_000
_LONGEST_FLOW = 2000  # steps, unless the simulated runs take longer to end
_GLIMPSED_STEPS = 20  # of a short flow, so that an unknown verdict can say that the first steps are safe
_STRIDE = 5  # steps between two landings on the lattice
# Work is counted in steps of one set.
_HEAD_START = 200_000  # that the likeliest method gets before the others begin
_LAST = 1e15  # the wait of a method that begins only when the others have given up
_GLIMPSE = 30_000  # the most for that short flow
_MOST_WORK = 10_000_000  # without a time limit
_REMEMBERED_STEPS = 6  # whose disturbances and controls' errors keep generators of their own
# A control becomes the middle of two lines, which are nearest if parallel. Ranges drift from the third layer on.
_FOR_CONTROLS = PLAIN._replace(backward=2, lean=1.0)
_LARGEST = 16  # error generators that a flow keeps for each factor


class Turn(NamedTuple):
    search: ProofSearch
    wait: float = 0  # the work that the other searches do before this one begins
    most: float = math.inf  # the work after which this one is stopped


class Searches:
    """The searches for a proof of one property. They cannot go on after an exception."""

    def __init__(self, subject: Subject, prop: Property) -> None:
        follower, self.runs = prepared(subject, prop)
        self.turns, self._budget = _turns(follower, self.runs), subject.budget
        self._rounds = {turn: turn.search.rounds() for turn in self.turns}  # of the searches that have not given up
        self.proved: ProofAttempt | None = None

    def take_turn(self) -> None:
        """One round of the search that has done least."""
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
    """A spent budget or Ctrl-C gives an unknown that says how far the search has come."""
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
    """A survey of the runs, and a follower with the hints for a flow."""
    oracle, budget, loop = subject.oracle, subject.budget, closed_loop(subject, prop)
    budget.stage(f"surveying the runs for {prop.name!r}")
    most = _SURVEYED_FOR_GOAL if loop.prop.eventually else _SURVEYED + min(loop.prop.timeless_from or 0, MOST_STEPS)
    with np.errstate(all="ignore"):
        runs = survey(loop, most if prop.within is None else min(most, prop.within + 1), budget)
    plant = cast(Plant, loop.plant)
    stepping = first_stepping(plant, loop.prop, loop.wiring, runs, budget.tick) if plant.continuous else None
    loop = ClosedLoop(loop.prop, loop.wiring, stepping, choices=PLAIN if plant.heads else _FOR_CONTROLS)
    added = len(plant.disturbance) + (0 if plant.heads else len(plant.answer_names))  # generators, at each step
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
    if plant.continuous and not plant.heads:  # short periods contract too little to make up for a landing
        long = int(np.clip(halving_steps(runs, len(plant.equations.next)), _STRIDE, MOST_STRIDE))
        strides = [*strides, long] if loop.prop.disturbed else [long]
    # The sets of a few discrete steps have few generators, and a single box for them is quickest.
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
    if plant.continuous and not plant.heads:  # such a flow does not branch, so cells help only if halving does not
        last_resort = on_lattices(Sweep, _LAST) if loop.prop.disturbed else []
        return [Turn(flow), *last_resort]
    sweeps = on_lattices(Sweep, _HEAD_START)
    if loop.prop.eventually:
        return [Turn(flow), *sweeps]
    if min(steps, runs.last_step or steps) <= _SURVEYED or timeless > _STRIDE:
        return [Turn(flow), *on_lattices(Invariant, _HEAD_START), *sweeps]
    return [Turn(flow, _HEAD_START), *on_lattices(Invariant, 0), *sweeps]
