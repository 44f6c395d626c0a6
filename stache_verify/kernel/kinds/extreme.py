"""Lower and upper bounds on the greatest value of `weights · outputs` over a scope, for the first policy.

A witness state shows that the greatest value is `at_least` the one. A cover, all of whose cells are bounded or outside
the scope, shows that it is `at_most` the other.
"""

from fractions import Fraction
from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Ints, States
from ..cells import SpaceCells
from ..covers.claims import Listed, Obligations
from ..covers.cover import Cover
from ..language.conditions import Condition
from ..network.enclosure import Claims
from ..network.wiring import Wiring
from ..reading import Rejected, require
from ..space import FactorProduct
from ..world import World


class Extreme(NamedTuple):
    at_least: float
    witness: States | None  # None if no state of the scope was found. Then `at_least` is minus infinity
    at_most: float


class NoHigher:
    """The `cover.CoverRule` that the value stays below a limit. A bounded cell has one list, which is empty."""

    lists = 1

    def __init__(self, weights: Floats, limit: float) -> None:
        self.weights, self.limit = weights, limit

    def claims(self, cells: SpaceCells, listed: list[Listed], graphs: list[Wiring]) -> list[Obligations]:
        rows = np.arange(len(cells))
        claims = Claims(rows, np.tile(-self.weights, (len(rows), 1)), np.full(len(rows), self.limit))
        return [Obligations.linear(graphs[0], claims)]

    def bounded(self, cells: SpaceCells, listed: list[Listed], graphs: list[Wiring]) -> None:
        """There is nothing more to check: the linear claims are the whole rule."""

    def outcomes(self, states: States) -> Ints:
        raise Rejected("a cell of an extreme is queried")

    def queried(self, states: States, outcomes: Ints) -> None:
        raise Rejected("a cell of an extreme is queried")


def confirm_extreme(
    world: World, space: FactorProduct, scope: Condition, weights: Floats, found: Extreme, tree: object
) -> None:
    """`space` is the world's own, or its version over the reals. Only its true states that meet `scope` count."""
    scope, policy = space.true_states() & scope, world.policies[0]
    if found.at_most != np.inf:
        Cover(world, tree, SpaceCells.whole(space), scope).confirm(NoHigher(weights * policy.score_sign, found.at_most))
    if found.witness is None:
        require(found.at_least == -np.inf, "the extreme has no witness")
        return
    state = found.witness[None]
    inside = ((state >= 0) & (state < space.sizes)).all() and scope.over(state, state).must[0]
    require(inside, "the witness of the extreme is not in its scope")
    outputs = policy.outputs_between(space.floats(state)[0]) if space.has_reals else policy.outputs_alone(state)[0]
    require(found.at_least <= value_of(weights, outputs), "the witness of the extreme does not get so high")


def value_of(weights: Floats, outputs: Floats) -> Fraction:
    """`weights · outputs`, in exact arithmetic."""
    pairs = zip(weights.tolist(), outputs.tolist(), strict=True)
    return sum((Fraction(w) * Fraction(y) for w, y in pairs), Fraction(0))
