"""For `prove --violations`: the states that violate each property, as a training loop needs them."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np

from stache_verify.claims.property import Property
from stache_verify.claims.subject import Subject
from stache_verify.engines.closed_loop.plant.question import RunJudge
from stache_verify.engines.closed_loop.plant.samples import SampledRuns
from stache_verify.engines.closed_loop.plant.witness import Replayer
from stache_verify.engines.cover.rule import Rule
from stache_verify.engines.goals.readings import codes_of, values_of
from stache_verify.engines.goals.true_states import TrueStates
from stache_verify.kernel.arrays import Mask, States
from stache_verify.kernel.reading import counted
from stache_verify.results.proof import Proof, Step, Verdict, ViolatingState, Witness
from stache_verify.runtime.budget import STOPS
from stache_verify.space.observation import Observations, take

log = logging.getLogger("stache_verify")

# The most violating states that are listed for one property:
_LISTED = 10_000  # where the proof has counted the violations
_DRAWN = 1_000  # where they must be searched for
_RUNS = 32  # for a plant, where each takes a replayed run

_EXTRA_SECONDS = 10.0  # the most for each property, after the search has ended


def violating_states(subject: Subject, proof: Proof) -> Iterator[ViolatingState]:
    for prop, verdict in zip(proof.context.spec, proof.properties, strict=True):
        if verdict.status == "proved":
            continue
        if verdict.witness is None:
            why = "it is undecided" if verdict.status == "unknown" else "a probability fails in no single state"
            log.warning(f"No violating states are listed for {prop.name!r}: {why}.")
            continue
        subject.budget.stage(f"listing the violations of {prop.name!r}")
        steps: list[Step] = []
        with suppress(*STOPS), subject.budget.overtime(_EXTRA_SECONDS):
            steps.extend(_steps(subject, prop, verdict, verdict.witness))  # keeps those found before a stop
        steps = list({str(step.state): step for step in steps or [_failing_step(prop, verdict.witness)]}.values())
        total = "an unknown number" if verdict.violations is None else f"{verdict.violations:,}"
        sample = "" if len(steps) == verdict.violations else f", a sample of {total}"
        log.info(f"For {prop.name!r}, the list has {counted(len(steps), 'violating state')}{sample}.")
        yield from _described(subject, prop, steps)


def _steps(subject: Subject, prop: Property, verdict: Verdict, witness: Witness) -> Iterator[Step]:
    if verdict.failing is not None:
        chosen = np.random.default_rng(0).permutation(len(verdict.failing))[:_LISTED]
        yield from _listed(subject, prop, subject.space.unrank(verdict.failing[np.sort(chosen)]))
        return
    yield _failing_step(prop, witness)
    if prop.is_about_plant(subject):
        sample = SampledRuns(subject, prop, witness)
        plans = sample.plans[sample.broken()]
        replayer = Replayer(subject, sample.runs)
        replays = (replayer.replay(plan, sample.manner) for plan in plans[:: len(plans) // _RUNS + 1])
        yield from (_failing_step(prop, found.witness) for found in replays if found)
    else:
        yield from islice(_drawn(TrueStates(Rule.of(subject, prop)[0]), witness), _DRAWN - 1)


def _failing_step(prop: Property, witness: Witness) -> Step:
    """The step at which the witness fails. For `eventually`, that is its initial state."""
    if prop.eventually is not None and witness.trace:
        return Step(witness.trace[0].state, None)
    return Step(witness.state, witness.action, witness.seen)


def _listed(subject: Subject, prop: Property, states: States) -> Iterator[Step]:
    rule, space = None if prop.eventually is not None else Rule.of(subject, prop)[0], subject.space
    if rule is None or not rule.bad.uses_action:
        yield from (Step(space.state(state), None) for state in states)
        return
    for true, seen in zip(states, TrueStates(rule).failures(states, thorough=True)[1], strict=True):
        action = subject.answer_name(subject.oracle.answer(seen))
        yield Step(space.state(true), action, None if (seen == true).all() else space.state(seen))


def _drawn(states: TrueStates, witness: Witness) -> Iterator[Step]:
    known = set[bytes]()
    for true in states.draws(witness):
        failed, seen = states.failures(true)
        for state, shown in zip(true[failed], seen[failed], strict=True):
            if state.tobytes() not in known and (found := states.witness(state, shown)):
                known.add(state.tobytes())
                yield Step(found.state, found.action, found.seen)


def _described(subject: Subject, prop: Property, steps: list[Step]) -> Iterator[ViolatingState]:
    space, encoder, seen = prop.space_of(subject.space), subject.oracle.encoder, [s.seen or s.state for s in steps]
    if prop.is_about_plant(subject):  # a plant's states also hold its parameters
        observations = encoder.encode_between(np.array([list(state.values()) for state in seen], float))
    elif space.has_reals:
        observations = encoder.encode_between(np.array([values_of(space, state) for state in seen], float))
    else:
        observations = encoder.encode(np.array([codes_of(space, state) for state in seen]))
    assert observations is not None
    allowed = _allowed(subject, prop, steps)
    for row, step in enumerate(steps):
        indices = None if allowed is None else tuple(np.flatnonzero(allowed[row]).tolist())
        names = None if indices is None else tuple(map(subject.action_name, indices))
        observation = _as_lists(take(observations, row))
        yield ViolatingState(prop.name, step.state, step.seen, observation, step.action, names, indices)


def _allowed(subject: Subject, prop: Property, steps: list[Step]) -> Mask | None:
    """Which actions would satisfy the property, as (states, actions). None unless the action alone decides that."""
    actions = np.arange(subject.oracle.action_count or 0)
    if prop.eventually is not None or subject.domain.controls is not None:
        return None
    if (plant := subject.domain.plant) is not None and prop.is_about_plant(subject):
        question, values = RunJudge(plant, prop), np.array([list(step.state.values()) for step in steps], float)
        each = (question.judge(values, plant.answers(np.full(len(steps), action))).fails for action in actions)
        return ~np.column_stack(list(each)) if question.uses_action and question.timeless_from == 0 else None
    rule = Rule.of(subject, prop)[0]
    if rule.bad.forms or not rule.bad.spoken_heads:
        return None
    states = np.array([codes_of(rule.space, step.state) for step in steps])
    bad = {case: rule.given(case).holds(states) for case in rule.bad.cases}
    return ~np.column_stack([bad[case] for case in rule.bad.case_of(actions).tolist()])


def _as_lists(observation: Observations) -> Any:
    if isinstance(observation, dict):
        return {key: _as_lists(part) for key, part in observation.items()}
    return np.asarray(observation).tolist()
