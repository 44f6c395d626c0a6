"""Step 9: the true states that could break a property, if the policy sees each state as it is."""

import numpy as np

from ..arrays import Ints
from ..factors import Dimension
from ..language.conditions import Condition
from ..space import FactorProduct


class BadStates:
    """`bad` says that a true state and the policy's answer break the property. `seen_states.py` adds sensor error."""

    def __init__(self, space: FactorProduct, bad: Condition) -> None:
        self.space, self.bad = space, space.true_states() & bad
        self.possible = space.true_states() & bad.for_some_answer()  # the true states that some answer could make bad
        self.by_action = {action: self.bad.given(action) for action in self.bad.cases}
        self.true_ranges: Ints = np.array([_true_codes(factor) for factor in space.factors]).T
        self.reach = (0,) * len(space)  # how many codes each sensor may be off

    def near(self, lo: Ints, hi: Ints) -> tuple[Ints, Ints]:
        """For each box of seen states, a box that holds every true state which may be seen as one of them."""
        return lo.clip(*self.true_ranges), hi.clip(*self.true_ranges)

    def true_boxes(self, lo: Ints, hi: Ints) -> tuple[Ints, Ints]:
        """As `near`, but the boxes need hold only the true states that could be bad."""
        return self.near(lo, hi)


def _true_codes(factor: Dimension) -> list[int]:
    """The codes that hold the least and the greatest true value."""
    if factor.limits in (None, factor.ends):
        return [0, factor.size - 1]
    return [factor.axis.code((limit - factor.low) / factor.step) for limit in factor.limits or ()]
