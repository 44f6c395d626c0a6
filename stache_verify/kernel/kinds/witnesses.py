"""Step 9: a witness that an `always` property fails, and the evidence on whether its `when` holds anywhere."""

import re
from fractions import Fraction
from itertools import chain
from typing import Any

import numpy as np

from .. import extras
from ..arrays import Array
from ..covers.seen_states import SeenStates, premise_noise
from ..factors import Dimension, is_number
from ..properties import StatedProperty
from ..queries import action_index, control_names, read_state, read_value
from ..reading import Rejected, fields, require, require_same
from ..space import FactorProduct
from ..world import World


def confirm_violation(world: World, prop: StatedProperty, witness: object) -> None:
    _confirm_witness(world, prop, SeenStates(prop.premise & ~prop.condition, prop.noise), witness, "the witness")


def is_vacuous(world: World, prop: StatedProperty, example: object, vacuity: object) -> bool:
    """Whether `when` holds nowhere: False by an `example`, or True by the cover `vacuity`."""
    noise = premise_noise(prop.premise, prop.noise, prop.over)
    if example is not None:
        require(vacuity is None, "`when` is said both to hold somewhere and to hold nowhere")
        _confirm_witness(world, prop, SeenStates(prop.premise, noise), example, "the example of `when`")
        return False
    # A "violation" of this rule is a state in which `when` holds.
    premise = extras.violations.Violations(world, prop.premise, noise)
    premise.confirm(vacuity)
    require(premise.violations() == 0, "it is not vacuous")
    return True


def _confirm_witness(world: World, prop: StatedProperty, rule: SeenStates, witness: object, what: str) -> None:
    keys = "state", "seen", "action", "trace", "loop", "terminated"
    state, seen, name, *rest = fields(witness, what, *keys)
    require_same(rest, [None, None, False], f"{what}'s trace, loop and end")
    policy, space = world.policies[0], rule.space
    states, fault = (state, state if seen is None else seen), f"{what} is not what it claims to be"
    action = 0 if world.controls else action_index(world, name, what)
    compared = bool(world.controls or rule.bad.forms)
    if space.has_reals:
        # A JSON number may mean its exact binary value or the decimal as written. Either will do, since both round to
        # the same float, and so the policy sees the same.
        pairs = (_readings(world, space, states, decimal, what) for decimal in (False, True))
        close = (pair for pair in pairs if rule.may_be_misread(pair[0], pair[1], prop.tolerance))
        if (first := next(close, None)) is None:
            raise Rejected(fault)
        shown = first[1:].astype(float)
        outputs = policy.outputs_between(shown[0]) if compared else np.zeros(0)
        bad, taken = rule.given(action, outputs.tolist()), policy.run_between(shown)[0][0]
        require(any(bad.holds_between(pair[:1])[0] for pair in chain([first], close)), fault)
    else:
        true, shown = (read_state(space, state, what)[None] for state in states)
        outputs = policy.outputs_alone(shown)[0] if compared else np.zeros(0)
        bad, taken = rule.given(action, outputs.tolist()), policy.act_alone(shown)[0]
        require(rule.noise.reaches(shown, true)[0] and bad.holds(true)[0], fault)
    require(taken == action, f"in {what} the policy takes another action")
    if world.controls:
        require_same(name, control_names(world, outputs), f"{what}'s action")


def _readings(world: World, space: FactorProduct, states: tuple[Any, Any], decimal: bool, what: str) -> Array:
    def exact(factor: Dimension, value: Any) -> Fraction:
        if not factor.real:
            return factor.number(read_value(factor, value, what))
        # A fixed factor's value, rounded to a float, stands for the exact value.
        if factor.fixed and is_number(value) and value == float(factor.low):
            return factor.low
        if isinstance(value, str) and world.version > 1:  # a value that no JSON number holds
            require(re.fullmatch(r"-?\d+([./]\d+)?", value), f"in {what}, {factor.name} is no number")
            return Fraction(value)
        require(is_number(value), f"in {what}, {factor.name} is no number")
        return Fraction(str(value) if decimal else value)

    def reading(state: Any) -> list[Fraction]:
        return list(map(exact, space.factors, fields(state, what, *space.names)))

    true = reading(states[0])
    return np.array([true, true if states[1] is states[0] else reading(states[1])], object)
