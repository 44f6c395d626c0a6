"""Step 10: a witness in the closed loop is replayed, state by state. It needs no other proof."""

from typing import Any

import numpy as np

from ..arrays import Ints, Mask, States
from ..properties import StatedProperty
from ..queries import TrustedDynamics, action_index, meets, read_state
from ..reading import fields, require, require_same, whole_number
from ..sensors import Sensors
from ..world import World


def confirm_trace(world: World, prop: StatedProperty, witness: object) -> int:
    """Check that the witness's trace can happen and breaks the property. Returns its number of steps."""
    keys = "state", "action", "seen"
    *last, trace, loop, ended = fields(witness, "the witness", *keys, "trace", "loop", "terminated")
    require(isinstance(trace, list) and trace and type(ended) is bool, "the witness has no trace")
    steps = [fields(step, "a step of the trace", *keys) for step in trace]
    require_same(last, steps[-1], "the witness's state, action and misreading")
    require(not ended or (last[1:] == [None, None] and steps[1:]), "the trace acts after its end")
    states, seen, actions = _replay(world, prop.noise, steps[:-1] if ended else steps)
    if ended:
        final = read_state(world.space, last[0], "the trace's last state", valid=False)
        states, actions = np.vstack((states, final)), np.append(actions, 0)
        seen = np.vstack((seen, seen[-1]))  # the policy is not asked where a run ends
    following = states[1:]
    if loop is not None:
        require(not ended and prop.eventually, "the witness has a loop that shows nothing")
        start = whole_number(loop, "the start of the loop", 0, len(states) - 1)
        following = np.vstack((following, states[start]))
    _require_possible(world.dynamics, states, actions, following, ended)
    held = (meets(world, part, states, seen, actions) for part in (prop.premise, prop.condition))
    _require_broken(prop, *held, ended=ended, loops=loop is not None)
    return len(states) - 1


def _replay(world: World, noise: Sensors, steps: list[list[Any]]) -> tuple[States, States, Ints]:
    space = world.space
    states = np.array([read_state(space, state, "a state of the trace") for state, _, _ in steps])
    seen = states.copy()
    for row, (state, _, shown) in enumerate(steps):
        if shown is not None:
            require(shown != state, "a misreading in the trace is the true state")
            seen[row] = read_state(space, shown, "a misreading in the trace")
    require(noise.reaches(seen, states).all(), "a misreading exceeds the noise")
    actions = np.array([action_index(world, action, "the trace") for _, action, _ in steps])
    wrong = world.policies[0].act_alone(seen) != actions
    require(not wrong.any(), f"the policy takes another action at step {wrong.argmax()} of the trace")
    return states, seen, actions


def _require_possible(dynamics: TrustedDynamics, states: States, actions: Ints, following: States, ended: bool) -> None:
    starts = (dynamics.initial()[0] == states[0]).all(axis=1).any()
    require(starts, "the trace does not start in an initial state")
    if count := len(following):
        source, after, _, ends = dynamics.step(states[:count], actions[:count])
        right = (after == following[source]).all(axis=1) & (ends == (ended & (source == count - 1)))
        missed = np.bincount(source[right], minlength=count) == 0
        require(not missed.any(), f"the dynamics do not allow step {missed.argmax()} of the trace")


def _require_broken(prop: StatedProperty, premise: Mask, met: Mask, *, ended: bool, loops: bool) -> None:
    """Require that the trace breaks the property. One that mentions the policy skips the state in which a run ends."""
    skips = ended and (prop.condition.uses_action or prop.premise.uses_action)
    if prop.eventually:
        require(not (met[:-1] if skips else met).any(), "the witness reaches the goal")
        final = ended or loops or len(met) - 1 == prop.within
        require(final, "the witness could still reach the goal")
    else:
        relevant = not skips and premise[-1]
        require(relevant and not met[-1], "the witness meets the property")
