"""The search for a proof of a property of a plant. It never finds a violation: the falsifier does that.

The methods that could prove the property take turns, by the work that each has done, until one succeeds.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

import numpy as np

from stache_verify.claims.property import Property
from stache_verify.claims.subject import Subject
from stache_verify.engines.closed_loop.plant.attempt import Attempt
from stache_verify.engines.closed_loop.plant.batches import Follower
from stache_verify.engines.closed_loop.plant.closure import Invariant, LatticeSearch, Sweep
from stache_verify.engines.closed_loop.plant.flow import Fault, Settings
from stache_verify.engines.closed_loop.plant.loop import Loop
from stache_verify.engines.closed_loop.plant.search import Search, Setback
from stache_verify.engines.closed_loop.plant.splitting import Splitting
from stache_verify.engines.closed_loop.plant.survey import Survey, survey
from stache_verify.network.graph import Unreadable
from stache_verify.runtime.budget import STOPS, Undecided
from stache_verify.space.actions import Controls, head_sizes
from stache_verify.space.space import Space

_SURVEYED = 300  # steps, for `always`
_SURVEYED_FOR_GOAL = 10_000
_LONGEST_FLOW = 2000  # steps, unless the simulated runs take longer to end
_HEAD_START = 300_000  # of work, for the flow
_GLIMPSE = 30_000  # of work, for a flow that can only show how many steps are safe
_MOST_WORK = 10_000_000  # without a time limit
_REMEMBERED_STEPS = 6  # whose disturbances and controls' errors keep generators of their own
_MOST_KEPT = 24

_FAULTS = {
    Fault.FAILS: "the enclosure reaches states in which the property may fail",
    Fault.GREW: "the enclosure grows without bound, or reaches states in which an expression has no value",
    Fault.BRANCHED: "the enclosure branches too often, since more than one action stays possible",
    Fault.LATE: "part of the enclosure is still under way",
}


def find_proof(subject: Subject, prop: Property) -> Attempt:
    """A spent budget or Ctrl-C gives an unknown that says how far the search has come."""
    oracle, budget = subject.oracle, subject.budget
    try:
        loop = closed_loop(subject, prop)
        budget.stage(f"surveying the runs for {prop.name!r}")
        most = _SURVEYED_FOR_GOAL if loop.eventually else _SURVEYED
        with np.errstate(all="ignore"):
            runs = survey(loop, most if prop.within is None else min(most, prop.within + 1), budget)
    except Unreadable as why:
        return Attempt("flow", reason=f"a proof about a plant needs bounds, and they are not used because {why}")
    except STOPS as stop:
        return Attempt("flow", reason=budget.stopped_by(stop))
    disturbed = bool(loop.disturbance) or loop.tolerance.any()
    settings = Settings(runs.units, min(_REMEMBERED_STEPS * loop.uncertain, _MOST_KEPT) if disturbed else 0)
    checkpoint, team = oracle.checkpoint if oracle.pinned else None, oracle.parallel and oracle.parallel.team
    follower = Follower(loop, settings, budget, checkpoint, [oracle.policy.sha256, prop.describe()], team)
    flow, others = _searches(follower, prop.within, runs)
    try:
        return _take_turns(flow, others, runs)
    except STOPS as stop:
        return flow.unknown("; ".join([budget.stopped_by(stop), *_setbacks([flow, *others], subject.space.names)]))


def closed_loop(subject: Subject, prop: Property) -> Loop:
    """Raises Unreadable if the policy has no graph."""
    plant, space = subject.domain.plant, subject.space
    if plant is None:
        raise TypeError("The domain has no plant.")
    # A real axis has two codes for each step, so on these a code is the value itself.
    axes = (replace(f, size=3, low=Fraction(0), step=Fraction(2), numbers=None, real=True) for f in space.factors)
    wiring = subject.oracle.wiring(Space(axes))
    tolerance = np.zeros(len(space))
    for name, amount in prop.tolerance.items():
        tolerance[space.column(name)] = 0 if name in prop.freeze else amount
    return Loop(
        wiring,
        () if isinstance(plant.returns, Controls) else head_sizes(plant.returns) or (plant.returns.size,),
        plant.initial,
        tuple(plant.disturbance.values()),
        float(plant.slack),
        plant.next,
        plant.ends,
        tolerance,
        prop.eventually is not None,
        plant.condition(prop.eventually or prop.always, f"the property {prop.name!r}"),
        None if prop.when is None else plant.condition(prop.when, f"`when` of the property {prop.name!r}"),
    )


def _searches(follower: Follower, within: int | None, runs: Survey) -> tuple[Splitting, list[LatticeSearch]]:
    """A flow is followed as far as the property asks, but not much farther than any simulated run went."""
    loop = follower.loop
    steps = _LONGEST_FLOW if runs.last_step is None else 2 * runs.last_step + 100
    if within is not None and (runs.last_step is None or loop.eventually) and within <= _LONGEST_FLOW:
        steps = within + loop.uses_action
    elif within is not None:
        steps = min(steps, within + loop.uses_action)
    flow = Splitting(follower, within, steps)
    others: list[LatticeSearch] = [] if loop.eventually else [Invariant(follower, within, steps, runs)]
    if runs.last_step is not None or not flow.must_finish:
        others.append(Sweep(follower, within, steps, runs))
    return flow, others


def _take_turns(flow: Splitting, others: list[LatticeSearch], runs: Survey) -> Attempt:
    promising = flow.loop.eventually or runs.last_step is not None or not flow.must_finish
    waits = dict.fromkeys(others, _HEAD_START if promising and flow.steps <= _SURVEYED else 0)
    waiting: dict[Search, int] = {flow: 0 if promising else 10 * _GLIMPSE, **waits}
    rounds = {search: search.rounds() for search in waiting}
    most = _MOST_WORK if math.isinf(flow.follower.budget.seconds_left) else math.inf
    while waiting:
        search = min(waiting, key=lambda search: search.work + waiting[search])
        if next(rounds[search], True) or (search is flow and not promising and flow.work > _GLIMPSE):
            del waiting[search]
        if search.proved is not None:
            return search.proved
        if sum(search.work for search in rounds) > most:
            raise Undecided("the search has done all the work that it does without --time")
    raise Undecided("refining any further is of no use")


def _setbacks(searches: Sequence[Search], names: Sequence[str]) -> list[str]:
    found = []
    for search in searches:
        if search.setback is not None:
            tried = "following pieces of the initial box"
            if isinstance(search, LatticeSearch):
                tried = f"on the finest lattice that failed ({search.failed_size:,} cells)"
            found.append(f"{tried}, {_described(search.setback, names)}")
    return found


def _described(setback: Setback, names: Sequence[str]) -> str:
    ranges = zip(names, *np.split(setback.where, 2), strict=True)
    place = ", ".join(f"{name} {low:.4g} to {high:.4g}" for name, low, high in ranges)
    when = "" if setback.step is None else f"at step {setback.step:,} "
    return f"{when}{_FAULTS[setback.fault]} ({place})"
