"""The base class of every loaded policy, and the form of its answers."""

import copy
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np

from stache_verify.kernel.arrays import Floats, Ints, Mask
from stache_verify.kernel.network.graph import Network, Unreadable
from stache_verify.runtime.errors import InternalError, PolicyError
from stache_verify.space.actions import Actions
from stache_verify.space.observation import Observations, ObservationSpec, count
from stache_verify.space.space import Space

LOWEST_ASSUMPTION = "The action is the first lowest score."


@dataclass(frozen=True)
class Output:
    """A policy's answers for a batch.

    With heads, an action is the row-major code of the heads' choices, and the scores have a column for each action of
    each head. `answers.binary_scores` converts one logit per head to that form.
    """

    actions: Ints  # (n,)
    scores: Floats | None = None  # (n, actions): Q-values or logits, before any mask or softmax
    allowed: Mask | None = None  # like the scores, for a masked policy
    controls: Floats | None = None  # (n, controls), as `predict` gives them: squashed, rescaled and clipped
    memory: Floats | None = None  # (n, size): what a policy with memory keeps for its next step

    @staticmethod
    def of_controls(controls: Floats) -> "Output":
        """A controller makes no choice, so its action is 0 everywhere."""
        return Output(np.zeros(len(controls), np.int64), controls=controls)


class Policy(ABC):
    """A loaded policy. Get one from `load_policy`; its attributes are not public.

    A policy can be sent to another process with cloudpickle, and needs no file there.
    """

    kind: str  # for display, such as "SB3 DQN"
    sha256: str  # of the weights and the preprocessing, whatever the file is called or however it was packed
    pinned = True  # False where the hash cannot cover everything that decides the action, as for a callable
    assumptions: tuple[str, ...] = ()  # what results must state about it, as sentences without file paths
    action_count: int | None = None  # with heads, the number of their combinations; None for a controller
    head_sizes: tuple[int, ...] = ()  # how many actions each head has, if it has heads
    control_count: int | None = None  # how many real numbers it returns, if it is a controller
    control_range: tuple[Floats, Floats] | None = None  # the lows and highs of its action space, if it declares one
    observation_range: tuple[Floats, Floats] | None = None  # the same for observations, if it declares a Box
    score_sign = 1  # -1 where `Output.scores` and `network` give the user's scores negated
    score_kind = "scores"  # or "Q-values", "logits"
    rowwise = False  # True where a batch is, by construction, evaluated exactly as its rows alone
    mixes_rows = False  # True where the rows of a batch would affect each other, so that each is run alone
    rebuilt = False  # True where `evaluate` is our own code on the weights of `network`, so they need no comparing
    by_rank = False  # True for a table: it takes the state's row-major rank, whatever the domain's encoding
    needs_mask = False  # True where its own runtime applies the mask, with its own rounding: see `within`
    vecnormalize_hint: Literal["used", "unused", "unknown"] = "unused"  # whether it was trained under VecNormalize
    takes: str | None = None  # the input that it needs, in words; None if it does not say, as for a callable
    network: Network | None = None  # from the observations that `evaluate` takes to the scores or controls it gives
    unreadable = "it is not a feed-forward network that we can read"  # why `network` is None
    first_memory: Floats | None = None  # its memory at the start of an episode, if it has any. Set by `bind`
    memory: Floats | None = None  # the memory with which it acts: see `at`
    allowed: Mask | None = None  # the actions among which its runtime chooses: see `within`
    history: dict[str, Any] | None = None  # if its memory is fixed for one decision: the rows that led to that memory

    @property
    def quick(self) -> bool:
        """Whether it is sure to answer fast: a table, or a network that could be read."""
        return self.by_rank or self.network is not None

    def accepts(self, spec: ObservationSpec) -> bool:
        """Whether such observations fit its input."""
        return True

    def bind(self, space: Space, action: Actions, spec: ObservationSpec) -> "Policy":
        """This policy, fitted to a domain and to observations that it accepts. Raises PolicyError if it does not fit.

        Here a table identifies its columns, and a network its image layout and its memory. The hash changes only where
        what was identified can affect the actions.
        """
        return self

    @abstractmethod
    def evaluate(self, observations: Observations) -> Output:
        """Deterministic actions for a batch. A batch of one is the reference: exactly the user's own runtime.

        Whatever the user's code raises comes out as a PolicyError. The oracle checks for NaN and unknown actions.
        """

    def at(self, memory: Floats) -> "Policy":
        """This policy, acting with a row of memory for each observation, or one for all. `network` is not changed."""
        return self.variant(memory=memory)

    def within(self, allowed: Mask) -> "Policy":
        """For a policy that `needs_mask`: this policy, with a row of allowed actions for each observation."""
        return self.variant(allowed=allowed)

    def expect_mask(self) -> None:  # noqa: B027
        """Called if the user gave a mask. A policy that can run with or without one then sets `needs_mask`."""

    def variant(self, **attributes: Any) -> Self:
        """A shallow copy with these attributes changed."""
        changed = copy.copy(self)
        vars(changed).update(attributes)
        return changed

    def memory_for(self, observations: Observations) -> Floats:
        """For a policy with memory: `memory`, broadcast to one row for each observation."""
        if self.memory is None:
            raise InternalError("A policy with memory was run without it. Please report this.")
        return np.broadcast_to(self.memory, (count(observations), self.memory.shape[1]))

    def memory_networks(self) -> list[Network]:
        """A graph from the observation and the current memory to each part of the next one. Raises Unreadable."""
        raise Unreadable(self.unreadable)

    def before_softmax(self) -> "Policy":
        """This policy or, if its runtime ends in a softmax, one whose scores are what goes into that."""
        return self

    def values(self, observations: Observations) -> Floats | None:
        """The critic's (n,) values, if there is a critic."""
        return None

    def assume(self, sentence: str) -> None:
        """Add one of the `assumptions`, unless it is there already."""
        self.assumptions = tuple(dict.fromkeys((*self.assumptions, sentence)))

    def identity(self) -> dict[str, Any]:
        own = {"kind": self.kind, "sha256": self.sha256, "pinned": self.pinned}
        return own if self.history is None else own | {"history": self.history}


def raised_by_policy(error: Exception) -> PolicyError:
    return PolicyError(
        f"The policy raised {type(error).__name__}: {error!s:.400}. Fix it, or give the domain it was made for."
    )


def wrong_input(policy: Policy, spec: ObservationSpec) -> PolicyError:
    return PolicyError(f"The policy's input is {policy.takes}, but the observation is {spec}. Give its own domain.")
