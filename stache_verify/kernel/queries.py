"""What the policy and the dynamics are trusted to answer about single states, and how a certificate writes those."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Protocol

import numpy as np

from .arrays import Floats, Ints, Mask, States
from .factors import Dimension, Value, is_number
from .language.conditions import Condition
from .language.outputs import Outputs
from .network.wiring import Wiring
from .reading import About, Json, Rejected, fields, quoted_if_odd, require
from .space import FactorProduct, State
from .world import MOST_ACTIONS, TrustedGraph, World


class TrustedPolicy(TrustedGraph, Protocol):
    """States are (n, k) codes, and are always valid.

    To run a state alone is to run it as a batch of one. That defines the policy's answer, since a larger batch may
    round differently.
    """

    def act(self, states: States) -> Ints:
        """The index of the action that each state would get alone. With several heads, it is their joint code."""

    def act_alone(self, states: States) -> Ints:
        """As `act`, but by really running the states one by one."""

    def act_on_rows(self, readings: Floats, alone: bool) -> Ints:
        """As `act`, or as `act_alone`, for the rows of a log. Raises Rejected if a row cannot be encoded."""

    def outputs(self, states: States) -> tuple[Floats, Floats]:
        """Lower and upper bounds on the scores or controls that each state would get alone."""

    def outputs_alone(self, states: States) -> Floats:
        """The scores or controls in float64, by running the states one by one."""

    def outputs_on_rows(self, readings: Floats, alone: bool) -> tuple[Floats, Floats]:
        """As `outputs`, for the rows of a log. If the rows are run `alone`, the two bounds are equal."""

    def outputs_between(self, reading: Floats) -> Floats:
        """The scores or controls for one reading, which may lie between the points of the grid, run alone."""

    def run(self, states: States) -> tuple[Ints, Floats | None]:
        """As `TrustedGraph.run_between`, but it takes codes in place of readings."""

    def run_with_memory(self, readings: Floats, memory: Floats) -> tuple[Ints, Floats | None, Floats]:
        """As `run_between`, with a row of memory for each reading. It also gives the next memory."""

    def graph_with_memory(self, factors: Sequence[Dimension]) -> Wiring:
        """As `graph`, with the policy's memory as further inputs, and its next memory as further outputs."""

    def along(self, readings: Floats, episodes: list[list[int]]) -> "TrustedPolicy":
        """Replay a policy with memory along a log. `episodes` lists the rows of each episode, with every row once.

        The policy that is returned takes readings with one more column: the number, from 1, of the row whose memory it
        is to use.
        """


class TrustedDynamics(Protocol):
    def initial(self) -> tuple[States, Floats]:
        """The distinct initial states, and their positive probabilities."""

    def step(self, states: States, actions: Ints) -> tuple[Ints, States, Floats, Mask]:
        """Every outcome of taking each action in its state: (input rows, next states, probabilities, terminated).

        The probabilities are positive. Every input row has an outcome, and the outcomes come in the order of the rows.
        """


def outputs_of(policy: TrustedPolicy, states: States) -> Outputs:
    return Outputs(*policy.outputs(states), lambda rows: policy.outputs_alone(states[rows]))


def meets(world: World, condition: Condition, true: States, seen: States, actions: Ints) -> Mask:
    """Whether each true state meets the condition, given the action and the first policy's outputs in `seen`."""
    outputs = outputs_of(world.policies[0], seen) if condition.forms else None
    return condition.holds(true, actions, outputs)


def read_value(factor: Dimension, value: object, what: str) -> int:
    """The code of a value from a certificate. It must be written exactly as `Dimension.value` writes it."""
    code = -1
    if type(value) in (str, int, float) and not factor.on_grid:
        code = factor.codes.get(value, -1)
    elif isinstance(value, int | float) and is_number(value):
        code = round((Fraction(value) - factor.low) / factor.step)
    if not 0 <= code < factor.size or factor.value(code) != value:
        raise Rejected(f"in {what}, {str(value)[:80]!r} is not a value of {factor.name}")
    return code


def read_state(space: FactorProduct, value: object, what: str, valid: bool = True) -> States:
    pairs = zip(space.factors, fields(value, what, *space.names), strict=True)
    codes = np.array([read_value(factor, item, what) for factor, item in pairs], np.int64)
    require(not valid or space.valid.holds(codes[None])[0], f"{what} is not a valid state")
    return codes


def action_name(world: World, action: int) -> Value | State:
    if not world.named_heads:
        return _plain_action(world).value(int(action))
    parts = zip(world.heads, np.unravel_index(action, world.sizes), strict=True)
    return {head.name: head.value(int(own)) for head, own in parts}


def action_index(world: World, name: object, what: str) -> int:
    require(not world.controls, f"{what} names an action, and the policy has controls")
    if not world.named_heads:
        return read_value(_plain_action(world), name, what)
    parts = zip(world.heads, fields(name, what, *(h.name for h in world.heads)), strict=True)
    return int(np.ravel_multi_index([read_value(head, own, what) for head, own in parts], world.sizes))


def _plain_action(world: World) -> Dimension:
    return world.heads[0] if world.heads else Dimension("action", "categorical", MOST_ACTIONS)


def control_names(world: World, values: Floats) -> Json:
    return dict(zip(world.controls, map(About, values), strict=True))


def name_alone(world: World, policy: TrustedPolicy, state: States) -> Value | Json:
    """The action or the controls in one state, run alone, as a certificate writes them."""
    if world.controls:
        return control_names(world, policy.outputs_alone(state[None])[0])
    return action_name(world, policy.act_alone(state[None])[0])


def in_words(action: object) -> str:
    if not isinstance(action, dict):
        return quoted_if_odd(str(action))
    parts = (f"{k}={v:.6g}" if isinstance(v, float) else f"{k}={v}" for k, v in action.items())
    return ", ".join(parts)
