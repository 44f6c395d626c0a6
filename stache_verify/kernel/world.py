"""What the kernel is given besides the certificate. It has to trust these, and nothing else."""

import math
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from .arrays import Each, Floats, Ints, Mask, States, Tick
from .factors import Dimension, Value, read_factor
from .language.conditions import Condition
from .language.outputs import Outputs
from .network.ledger import Ledger
from .network.wiring import Wiring
from .reading import About, Json, Rejected, fields, list_of, require
from .space import FactorProduct, State

MOST_ACTIONS = 1 << 15


class TrustedPolicy(Protocol):
    """A policy together with its encoding. States are (n, k) codes, and are always valid.

    Readings are (n, k) floats in the factors' own units, with a label as its position. To run a state alone is to run
    it as a batch of one. That defines the policy's answer, since a larger batch may round differently.
    """

    sha256: str
    encoding: str
    pinned: bool  # whether the hash covers all that decides an action
    action_count: int | None
    score_sign: int  # -1 if the policy's own scores are the negatives of its graph's outputs
    history: Json | None  # for a policy with memory: the rows after which that is held, a column for each factor
    first_memory: Floats | None  # for one whose memory is not held. The methods that take no memory then raise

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
        """One batch through the user's own runtime: its actions, and the graph's outputs."""

    def run_between(self, readings: Floats) -> tuple[Ints, Floats | None]:
        """As `run`, for readings that may lie between the points of the grid."""

    def run_with_memory(self, readings: Floats, memory: Floats) -> tuple[Ints, Floats | None, Floats]:
        """As `run_between`, with a row of memory for each reading. It also gives the next memory."""

    def graph_with_memory(self, factors: Sequence[Dimension]) -> Wiring:
        """As `graph`, for a policy with memory. That is more features, and its next value is more outputs."""

    def along(self, readings: Floats, episodes: list[list[int]]) -> "TrustedPolicy":
        """The policy with its memory replayed along these rows, of which `episodes` lists each once.

        It takes readings with one more column: the number, from 1, of the row whose memory it is to have.
        """

    def graph(self, factors: Sequence[Dimension]) -> Wiring:
        """The policy as a graph from the codes of these factors to the outputs. Raises Rejected if it has none.

        The action is the one with the highest output, and in a tie the first of those. For a plant with parameters,
        those follow the factors, both here and in readings.
        """


class TrustedDynamics(Protocol):
    def initial(self) -> tuple[States, Floats]:
        """The distinct initial states, and their positive probabilities."""

    def step(self, states: States, actions: Ints) -> tuple[Ints, States, Floats, Mask]:
        """Every outcome of taking each action in its state: (input rows, next states, probabilities, terminated).

        The probabilities are positive. Every input row has an outcome, and the outcomes come in the order of the rows.
        """


class World:
    """What a claim is about: the certificate's `domain`, read by the rules of its `version`."""

    def __init__(
        self,
        domain: Json,
        version: int,
        policies: Sequence[TrustedPolicy],
        dynamics: TrustedDynamics | None = None,
        tick: Tick = lambda: None,
        each: Each = map,
        patient: bool = True,
        ledger: Ledger | None = None,
    ) -> None:
        self.version, self.policies, self.tick, self._dynamics = version, policies, tick, dynamics
        self.domain, self.each, self.patient, self.ledger = domain, each, patient, ledger
        factors = map(read_factor, domain["factors"])
        self.space = FactorProduct(factors, domain["valid"], domain["shorthands"])
        self.controls: list[str] = domain.get("controls", [])
        actions = None if self.controls else domain["actions"] or policies[0].action_count
        self.named_heads = list_of(actions, dict)
        heads: Any = actions if self.named_heads else [{"head": "action", "actions": actions}]
        # A plain action is one head. There is none if it is not known how many actions there are.
        self.heads = [_head(head["head"], head["actions"]) for head in heads if actions]
        self.sizes = [head.size for head in self.heads]
        self.action_count = math.prod(self.sizes) if self.heads else None

    @property
    def dynamics(self) -> TrustedDynamics:
        if self._dynamics is None:
            raise Rejected("it is about reachable states, and the domain has no dynamics")
        return self._dynamics

    def graphs(self, factors: Sequence[Dimension]) -> list[Wiring]:
        """Each policy's graph, which must have an output for each score or control."""
        graphs = [policy.graph(factors) for policy in self.policies]
        width = len(self.controls) or sum(self.sizes) or graphs[0].network.width
        require(all(graph.network.width == width for graph in graphs), "a policy has other outputs")
        return graphs

    def action_name(self, action: int) -> Value | State:
        if not self.named_heads:
            return self._action.value(int(action))
        parts = zip(self.heads, np.unravel_index(action, self.sizes), strict=True)
        return {head.name: head.value(int(own)) for head, own in parts}

    def action_index(self, name: object, what: str) -> int:
        require(not self.controls, f"{what} names an action, and the policy has controls")
        if not self.named_heads:
            return self._action.code(name, what)
        parts = zip(self.heads, fields(name, what, *(h.name for h in self.heads)), strict=True)
        return int(np.ravel_multi_index([head.code(own, what) for head, own in parts], self.sizes))

    @property
    def _action(self) -> Dimension:
        return self.heads[0] if self.heads else _head("action", MOST_ACTIONS)

    def control_names(self, values: Floats) -> Json:
        return dict(zip(self.controls, map(About, values), strict=True))

    def name_alone(self, policy: TrustedPolicy, state: States) -> Value | Json:
        """The action or the controls in one state, run alone, as a certificate writes them."""
        if self.controls:
            return self.control_names(policy.outputs_alone(state[None])[0])
        return self.action_name(policy.act_alone(state[None])[0])

    def meets(self, condition: Condition, true: States, seen: States, actions: Ints) -> Mask:
        """Whether each true state meets the condition, given the action and the first policy's outputs in `seen`."""
        outputs = outputs_of(self.policies[0], seen) if condition.forms else None
        return condition.holds(true, actions, outputs)


def outputs_of(policy: TrustedPolicy, states: States) -> Outputs:
    return Outputs(*policy.outputs(states), lambda rows: policy.outputs_alone(states[rows]))


def _head(name: str, actions: list[str] | int) -> Dimension:
    if isinstance(actions, list):
        return Dimension(name, "categorical", len(actions), labels=tuple(actions))
    return Dimension(name, "categorical", actions)
