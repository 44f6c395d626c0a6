"""What the kernel is given besides the certificate: the policies and the dynamics. It trusts only these."""

import math
from collections.abc import Sequence
from typing import Any, Protocol

from . import extras
from .arrays import Each, Floats, Ints, Tick, no_limit
from .factors import Dimension, read_factor
from .network.wiring import Wiring
from .reading import Json, Rejected, list_of, require
from .space import FactorProduct

MOST_ACTIONS = 1 << 15


class TrustedGraph(Protocol):
    """What bounds need of a policy, together with its encoding. `queries.TrustedPolicy` adds what other proofs ask.

    Readings are (n, k) floats in the factors' own units, with a label as its position. They are always valid.
    """

    sha256: str
    encoding: str
    pinned: bool  # whether the hash covers all that decides an action
    action_count: int | None
    score_sign: int  # -1 if the policy's own scores are the negatives of its graph's outputs
    # For a policy whose memory is held fixed: the readings that led to that memory, with a column for each factor.
    history: Json | None
    # For a policy whose memory is not held fixed: its initial memory. Methods that are given no memory then raise.
    first_memory: Floats | None

    def run_between(self, readings: Floats) -> tuple[Ints, Floats | None]:
        """Run one batch in the user's own runtime: (its actions, its values for the graph's outputs, if any)."""

    def graph(self, factors: Sequence[Dimension]) -> Wiring:
        """The policy as a graph from the codes of these factors to the outputs. Raises Rejected if it has none.

        The action is the one with the highest output, and in a tie the first of those. If a plant has parameters, they
        come after the factors, both here and in readings.
        """


class World:
    """What a claim is about: the certificate's `domain`, read by the rules of its `version`."""

    def __init__(
        self,
        domain: Json,
        version: int,
        policies: Sequence["extras.queries.TrustedPolicy"],
        dynamics: "extras.queries.TrustedDynamics | None" = None,
        tick: Tick = no_limit,
        each: Each = map,
        patient: bool = True,
        ledger: "extras.ledger.Ledger | None" = None,
    ) -> None:
        self.version, self.policies, self.tick, self._dynamics = version, policies, tick, dynamics
        self.domain, self.each, self.patient, self.ledger = domain, each, patient, ledger
        factors = map(read_factor, domain["factors"])
        self.space = FactorProduct(factors, domain["valid"], domain["shorthands"])
        self.controls: list[str] = domain.get("controls", [])
        actions = None if self.controls else domain["actions"] or policies[0].action_count
        self.named_heads = list_of(actions, dict)
        heads: Any = actions if self.named_heads else [{"head": "action", "actions": actions}]
        # A plain action is one head. `heads` is empty for a controller, or if the number of actions is not known.
        self.heads = [_head(head["head"], head["actions"]) for head in heads if actions]
        self.sizes = [head.size for head in self.heads]
        self.action_count = math.prod(self.sizes) if self.heads else None

    @property
    def dynamics(self) -> "extras.queries.TrustedDynamics":
        if self._dynamics is None:
            raise Rejected("it is about reachable states, and the domain has no dynamics")
        return self._dynamics

    def graphs(self, factors: Sequence[Dimension]) -> list[Wiring]:
        """Each policy's graph, which must have an output for each score or control."""
        graphs = [policy.graph(factors) for policy in self.policies]
        width = len(self.controls) or sum(self.sizes) or graphs[0].network.width
        require(all(graph.network.width == width for graph in graphs), "a policy has other outputs")
        return graphs


def _head(name: str, actions: list[str] | int) -> Dimension:
    if isinstance(actions, list):
        return Dimension(name, "categorical", len(actions), labels=tuple(actions))
    return Dimension(name, "categorical", actions)
