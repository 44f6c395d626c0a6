"""Lower and upper bounds on greatest values over a scope, for the outputs of one policy or of two.

`weights` has the shape (extremes, forms, outputs), with the outputs of the world's policies concatenated. An extreme is
the greatest value that any of its linear forms takes in the scope. A witness state shows its lower bound, `at_least`.
One cover, whose cells are all bounded or outside the scope, shows the upper bounds, `at_most`, of all.
"""

from collections.abc import Sequence
from fractions import Fraction
from functools import reduce
from typing import NamedTuple

import numpy as np

from ..arrays import Floats, States, batches
from ..cells import SpaceCells
from ..covers.claims import Listed, Obligations
from ..covers.cover import Cover
from ..language.conditions import Condition
from ..network.enclosure import Claims
from ..network.graph import Unreadable
from ..network.wiring import Wiring
from ..reading import Rejected, require
from ..space import FactorProduct
from ..world import World

FORMS_AT_ONCE = 32  # a cover is checked for this many forms at a time, so that their claims fit in memory


class Extreme(NamedTuple):
    at_least: float
    witness: States | None  # None if no state of the scope was found. Then `at_least` is minus infinity
    at_most: float


class NoHigher:
    """The `cover.CoverRule` that each form stays below its limit. A bounded cell's entry holds just one empty list."""

    lists = 1

    def __init__(self, forms: Floats, limits: Floats) -> None:
        self.forms, self.limits = forms, limits

    def in_each(self, cells: int) -> Claims:
        rows = np.repeat(np.arange(cells), len(self.forms))
        return Claims(rows, np.tile(-self.forms, (cells, 1)), np.tile(self.limits, cells))

    def claims(self, cells: SpaceCells, listed: list[Listed], graphs: list[Wiring]) -> list[Obligations]:
        require(not any(listed[0]), "a cell of an extreme lists something")
        try:
            return [Obligations.linear(reduce(Wiring.beside, graphs), self.in_each(len(cells)))]
        except Unreadable as why:
            raise Rejected(f"a cell is marked bounded, but {why}") from None

    def bounded(self, cells: SpaceCells, listed: list[Listed], graphs: list[Wiring]) -> None:
        """There is nothing more to check: the linear claims are the whole rule."""


def rules_for(weights: Floats, signs: Sequence[int], limits: Floats) -> list[NoHigher]:
    """Rules that keep each extreme below its limit, in terms of the graphs' outputs. `signs` are the `score_sign`s."""
    limits = np.repeat(limits, weights.shape[1])
    forms = weights.reshape(len(limits), -1) * np.repeat(signs, weights.shape[2] // len(signs))
    return [NoHigher(forms[some], limits[some]) for some in batches(np.flatnonzero(limits != np.inf), FORMS_AT_ONCE)]


def confirm_extremes(
    world: World, space: FactorProduct, scope: Condition, weights: Floats, found: Sequence[Extreme], tree: object
) -> None:
    """Check the bounds in `found`, over the true states of `space` (the world's own, or over the reals) in `scope`."""
    scope, signs = space.true_states() & scope, [policy.score_sign for policy in world.policies]
    cover = Cover(world, tree, SpaceCells.whole(space), scope)
    for rule in rules_for(weights, signs, np.array([extreme.at_most for extreme in found])):
        cover.confirm(rule)
    for forms, (at_least, witness, _) in zip(weights, found, strict=True):
        if witness is None:
            require(at_least == -np.inf, "an extreme has no witness")
            continue
        state = witness[None]
        inside = ((state >= 0) & (state < space.sizes)).all() and scope.over(state, state).must[0]
        require(inside, "the witness of an extreme is not in its scope")
        outputs = [
            policy.outputs_between(space.floats(state)[0]) if space.has_reals else policy.outputs_alone(state)[0]
            for policy in world.policies
        ]
        require(at_least <= highest(forms, np.concatenate(outputs)), "the witness of an extreme does not get so high")


def highest(forms: Floats, outputs: Floats) -> Fraction:
    """The greatest `form · outputs`, in exact arithmetic."""
    exact = list(map(Fraction, outputs.tolist()))
    return max(sum((Fraction(form[i]) * exact[i] for i in np.flatnonzero(form)), Fraction(0)) for form in forms)
