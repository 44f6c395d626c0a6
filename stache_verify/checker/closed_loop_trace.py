"""A witness, replayed on the policy one state at a time and on the dynamics. It needs no other proof and no budget."""

from typing import Any

import numpy as np

from stache_verify.checker.closed_loop import fields
from stache_verify.checker.rejection import action_index, grid_state, require, require_same, whole_number
from stache_verify.claims.property import Property
from stache_verify.claims.subject import Subject
from stache_verify.domains.dynamics.transitions import Dynamics
from stache_verify.runtime.errors import InputError
from stache_verify.space.arrays import Ints, States
from stache_verify.space.noise import Noise
from stache_verify.space.space import Space
from stache_verify.space.typed import readings


def confirm_witness(subject: Subject, dynamics: Dynamics, prop: Property, witness: Any) -> int:
    """That the trace can happen and breaks the property. Returns how many steps it takes."""
    *last, trace, loop, ended = fields(witness, "the witness", "state", "action", "seen", "trace", "loop", "terminated")
    require(isinstance(trace, list) and trace and type(ended) is bool, "the witness has no trace")
    steps = [fields(step, "a step of the trace", "state", "action", "seen") for step in trace]
    require_same(last, steps[-1], "the witness's state, action and misreading")
    require(not ended or (last[1:] == [None, None] and len(steps) > 1), "the trace acts after its end")
    states, actions = _replay(subject, prop.noise_in(subject.space), steps[: len(steps) - ended])
    if ended:
        states = np.vstack((states, _final_state(subject.space, last[0])))
    following = states[1:]
    if loop is not None:
        require(not ended and prop.eventually is not None, "the witness has a loop that shows nothing")
        following = np.vstack((following, states[whole_number(loop, "the start of the loop", 0, len(states) - 1)]))
    _require_possible(dynamics, states, actions, following, ended)

    condition, premise = prop.condition(subject.space, subject.action), prop.premise(subject.space, subject.action)
    blind = ended and (condition.uses_action or premise.uses_action)  # such expressions skip the last state
    actions = np.append(actions, np.zeros(int(ended), np.int64))
    met = condition.holds(states, actions)
    if prop.eventually is None:
        require(not blind and premise.holds(states, actions)[-1] and not met[-1], "the witness meets the property")
    else:
        require(not met[: len(met) - blind].any(), "the witness reaches the goal")
        require(ended or loop is not None or len(states) - 1 == prop.within, "the witness could still reach the goal")
    return len(states) - 1


def _replay(subject: Subject, noise: Noise, steps: list[list[Any]]) -> tuple[States, Ints]:
    space = subject.space
    states = np.array([grid_state(space, state, "a state of the trace") for state, _, _ in steps])
    seen = states.copy()
    for row, (state, _, shown) in enumerate(steps):
        if shown is not None:
            require(shown != state, "a misreading in the trace is the true state")
            seen[row] = grid_state(space, shown, "a misreading in the trace")
    apart = np.column_stack([factor.distance(states[:, i], seen[:, i]) for i, factor in enumerate(space.factors)])
    require((apart <= noise.reach).all() and apart.sum(axis=1).max() <= noise.total, "a misreading exceeds the noise")
    actions = np.array([action_index(subject, action, "an action of the trace") for _, action, _ in steps])
    wrong = subject.oracle.replay(seen) != actions
    require(not wrong.any(), f"the policy takes another action at step {wrong.argmax()} of the trace")
    return states, actions


def _final_state(space: Space, value: Any) -> States:
    """It need not be valid."""
    require(isinstance(value, dict), "the trace's last state is not a state")
    try:
        codes = np.array([f.nearest(number) for f, number in zip(space.factors, readings(space, value), strict=True)])
    except InputError as error:
        require(False, f"the trace's last state is not on the grid: {error}")
    require_same(value, space.state(codes), "the trace's last state")
    return codes


def _require_possible(dynamics: Dynamics, states: States, actions: Ints, following: States, ended: bool) -> None:
    require((dynamics.initial()[0] == states[0]).all(axis=1).any(), "the trace does not start in an initial state")
    if count := len(following):
        step = dynamics.step(states[:count], actions[:count])
        right = (step.successors == following[step.source]).all(axis=1)
        right &= step.terminated == (ended & (step.source == count - 1))
        missed = np.bincount(step.source[right], minlength=count) == 0
        require(not missed.any(), f"the dynamics do not allow step {missed.argmax()} of the trace")
