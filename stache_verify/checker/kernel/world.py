"""What the kernel is given besides the certificate. It has to trust these, and nothing else."""

from collections.abc import Sequence
from typing import Any, Protocol

from .factors import Factor, read_factor
from .reading import Array, Json, Rejected, Tick
from .space import Space

MOST_ACTIONS = 1 << 15


class Policy(Protocol):
    """A policy together with its encoding. States are (n, k) codes, and are always valid.

    Readings are (n, k) floats in the factors' own units, with a label as its position.
    """

    sha256: str
    encoding: str
    pinned: bool  # whether the hash covers all that decides an action
    action_count: int | None

    def act(self, states: Array) -> Array:
        """The index of the action that each state would get alone."""

    def act_alone(self, states: Array) -> Array:
        """The same, by running the states one by one."""

    def act_on_rows(self, readings: Array, alone: bool) -> Array:
        """The same for the rows of a log. Raises Rejected if the policy cannot be shown one."""

    def run(self, states: Array) -> tuple[Array, Array | None]:
        """One batch through the user's own runtime: its actions, and its scores if it has any."""

    def run_between(self, readings: Array) -> tuple[Array, Array | None]:
        """The same for readings between the points of the grid."""

    def graph(self, factors: Sequence[Factor]) -> Json:
        """From the codes of these factors to the scores. Raises Rejected if there is none."""


class Dynamics(Protocol):
    def initial(self) -> tuple[Array, Array]:
        """The distinct initial states, and their positive probabilities."""

    def step(self, states: Array, actions: Array) -> tuple[Array, Array, Array, Array]:
        """For each outcome: the row that it comes from, its state, its positive probability, and
        whether it terminates. Every row has an outcome, and they come in the order of the rows.
        """


class World:
    """What a claim is about: the certificate's `domain`, read by the rules of its `version`."""

    def __init__(
        self,
        domain: Json,
        version: int,
        policies: Sequence[Policy],
        dynamics: Dynamics | None = None,
        tick: Tick = lambda: None,
    ) -> None:
        self.version, self.policies, self.tick, self._dynamics = version, policies, tick, dynamics
        factors = map(read_factor, domain["factors"])
        self.space = Space(factors, domain["valid"], domain["shorthands"])
        actions = domain["actions"] or policies[0].action_count
        labels = tuple(actions) if isinstance(actions, list) else ()
        self.action_count: int | None = len(labels) or actions
        self._action = Factor(
            "action", "categorical", self.action_count or MOST_ACTIONS, labels=labels
        )

    @property
    def action(self) -> Factor | None:
        """The action as one more factor, if it is known how many there are."""
        return self._action if self.action_count else None

    @property
    def dynamics(self) -> Dynamics:
        if self._dynamics is None:
            raise Rejected("it is about reachable states, and the domain has no dynamics")
        return self._dynamics

    def action_name(self, action: int) -> Any:
        return self._action.value(int(action))

    def action_index(self, name: Any, what: str) -> int:
        return self._action.code(name, what)
