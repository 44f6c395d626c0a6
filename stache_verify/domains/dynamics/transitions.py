"""What follows an action. `terminated` belongs to a transition, not to a state. No successor is ever rounded."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from stache_verify.kernel.arrays import Floats, Ints, Mask, States


@dataclass(frozen=True)
class Transitions:
    """The outcomes of a batch of (state, action) pairs, ordered by `source`.

    Every pair has at least one outcome. Probabilities are positive and sum to 1 up to rounding. A pair's outcomes
    differ in (successor, terminated); where several were merged, the reward is their mean. Every successor is on the
    grid, and valid unless the transition terminates.
    """

    source: Ints  # (outcomes,) which (state, action) pair each outcome belongs to
    successors: States  # (outcomes, factors)
    probability: Floats
    reward: Floats
    terminated: Mask


class Dynamics(ABC):
    origin: str  # where the dynamics come from, as a sentence for a result's assumptions

    @abstractmethod
    def initial(self) -> tuple[States, Floats]:
        """The distinct, valid initial states, in rank order, and their positive probabilities."""

    @abstractmethod
    def step(self, states: States, actions: Ints) -> Transitions:
        """The outcomes of actions in valid states. Raises InputError if they break the rules of `Transitions`."""
