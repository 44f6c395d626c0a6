"""A policy with memory, in the form that searches query: each observation comes with the memory to act on."""

from typing import Any

import numpy as np

from stache_verify.kernel.arrays import Floats
from stache_verify.kernel.network.graph import Network, Unreadable
from stache_verify.network.remembered import MEMORY, OBSERVED, freed, held_at
from stache_verify.policies.policy import Output, Policy
from stache_verify.policies.preprocessing.wrapper import Wrapper
from stache_verify.runtime.errors import PolicyError
from stache_verify.space.observation import Observations, ObservationSpec


def with_memory(observations: Observations, memory: Floats | None) -> Observations:
    """What a `RecurrentPolicy` takes: a batch with a row of memory for each observation. None adds nothing."""
    if memory is None:
        return observations
    return {**(observations if isinstance(observations, dict) else {OBSERVED: observations}), MEMORY: memory}


def first_memory(policy: Policy, rows: int = 1) -> Floats | None:
    """The memory at the start of an episode, repeated for `rows` episodes. None for a policy without memory."""
    return None if policy.first_memory is None else np.tile(policy.first_memory, (rows, 1))


class RecurrentPolicy(Wrapper):
    """A policy whose `evaluate` and `network` take the memory as a part of each observation (see `with_memory`).

    `inner` must already be fitted to its domain, by `bind`.
    """

    first_memory: Floats

    def __init__(self, inner: Policy, spec: ObservationSpec) -> None:
        super().__init__(inner, "memory", inner.first_memory)
        self.sizes = spec.numbers, len(self.first_memory)  # how many numbers the observation and the memory have
        self.network = inner.network and freed([inner.network], *self.sizes)

    def evaluate(self, observations: Observations) -> Output:
        if not isinstance(observations, dict) or MEMORY not in observations:
            raise PolicyError(
                "The policy has memory, so a state alone does not decide its action. Ask about the rows of a log, "
                "about rollouts, about one decision with --history, or about the runs of a [plant]."
            )
        parts: dict[str, Any] = dict(observations)
        return self.inner.at(parts.pop(MEMORY)).evaluate(parts.get(OBSERVED, parts))

    def networks(self, with_next: bool) -> list[Network]:
        """The network to its outputs and, if `with_next`, one to each part of its next memory.

        The current memory is a constant node in each.
        """
        if self.inner.network is None:
            raise Unreadable(self.unreadable)
        return [self.inner.network, *(self.inner.memory_networks() if with_next else [])]

    def after(self, history: dict[str, Any], memory: Floats) -> Policy:
        """This policy with its memory fixed at `memory`, the value that it has after the rows of `history`."""
        network = self.inner.network and held_at(self.inner.network, memory)
        held = self.inner.at(memory[None])
        return held.variant(kind=self.kind, sha256=self.sha256, first_memory=None, history=history, network=network)
