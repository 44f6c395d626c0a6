"""P7: the closed loop over sets of states. Whatever might break the property is a fault."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np

from ..agreement import agrees
from ..bounds import outputs
from ..properties import tolerance_of
from ..reading import Json, Mismatch, Rejected, require
from ..world import World
from .cases import NO, YES, Case, Evaluation, Truth, all_of, cases, opposite
from .equations import Plant
from .forms import Form, Number, known_as
from .policy import enclosed
from .zonotopes import Array, Zonotopes, folded, joined, rounding, with_variables

BATCH = 4096  # sets
_BRANCHES, _MORE_BRANCHES = 128, 1 << 18  # at one step: for each first set, and in all
_COMPARED = 1024  # states at which the runtime is compared with the graph
_ALONE = 4  # of those, also run one by one


class Loop:
    def __init__(self, world: World, plant: Plant, stated: Json, units: Array, kept: int) -> None:
        self.world, self.plant, self.units, self.kept = world, plant, units, kept
        self.eventually = stated["eventually"] is not None
        self.condition = plant.condition(stated["eventually" if self.eventually else "always"])
        self.premise = plant.condition(stated["when"] or "true")
        self.uses_action = self.condition.uses_action or self.premise.uses_action
        self.tolerance = np.zeros(len(plant.names))
        for column, amount in tolerance_of(world.space, stated).items():
            self.tolerance[column] = amount
        # A real axis has two codes for each step, so on these a code is the value itself.
        zero, two = Fraction(0), Fraction(2)
        axes = [
            replace(f, size=3, low=zero, step=two, limits=(zero, two)) for f in world.space.factors
        ]
        self.graph = world.policies[0].graph(axes)
        due = sum(plant.heads) or len(plant.answers)
        require(self.graph["width"] == due and not self.graph["tabled"], "the policy does not fit")
        self.relevant = False  # whether `when` may hold anywhere
        self._random, self._seen = np.random.default_rng(0), np.zeros((0, 1 + len(plant.names)))

    def start(self, pieces: Zonotopes) -> Zonotopes:
        """Step 0. A property of the action is asked as a state is left, any other on arrival."""
        if self.uses_action:
            return pieces

        def question(evaluation: Evaluation) -> Any:
            pairs = zip(evaluation.variables, self.plant.initial, strict=True)
            state = [_between(x, *limits) for x, limits in pairs]
            return evaluation.variables, self._judge(evaluation, state, NO)

        return self._going_on(list(cases(pieces, question, self.world.tick)))

    def follow(self, sets: Zonotopes, steps: int) -> Iterator[Zonotopes]:
        """In batches, sets that hold every run which is still under way after so many steps."""
        waiting, most = [(sets, steps)], _BRANCHES * sets.rows + _MORE_BRANCHES
        stepped = Counter[int]()  # sets, by the steps that they have left
        while waiting:
            sets, left = waiting.pop()
            if sets.rows > 2 * BATCH:
                waiting += [(sets.at(half), left) for half in (np.s_[BATCH:], np.s_[:BATCH])]
            elif sets.rows and left:
                stepped[left] += sets.rows
                require(stepped[left] <= most, "its sets branch too often")
                waiting.append((self._step(sets), left - 1))
            elif sets.rows:
                yield sets

    def compare_with_runtime(self) -> None:
        """Step 7, on states of the sets in which the policy was bounded."""
        seen = self._seen[:, 1:]
        for readings in (seen, *seen[:_ALONE, None]) if len(seen) else ():
            answers = self.world.policies[0].run_between(readings)
            fits = agrees(self.world, self.graph, *outputs(self.graph, readings), *answers)
            if not fits.all():
                state = self._text(readings[fits.argmin()])
                raise Mismatch(f"at {state} the policy does not run as its weights say")

    def _text(self, state: Array) -> str:
        return ",".join(f"{n}={x:.6g}" for n, x in zip(self.plant.names, state, strict=True))

    def _step(self, sets: Zonotopes) -> Zonotopes:
        self._sample(sets)
        low, high = np.array([*self.plant.disturbance.values()], float).reshape(-1, 2).T
        half = (high - low) / 2 + rounding(np.abs(low) + np.abs(high), 0)
        found: list[Case] = []
        for action, acted in self._answers(sets):
            pushed = with_variables(acted, (low + high) / 2, 0, half) if len(half) else acted
            found += cases(pushed, partial(self._advance, action), self.world.tick)
        return self._going_on(found)

    def _answers(self, sets: Zonotopes) -> Iterator[tuple[Sequence[int], Zonotopes]]:
        batches = enclosed(self.graph, sets, self.tolerance)
        if not self.plant.heads:
            yield (), joined([lines.with_controls() for lines in batches])
            return
        taken, parts = zip(*(lines.branches(self.plant.heads) for lines in batches), strict=True)
        actions, branches = np.concatenate(taken), joined(parts)
        for action in sorted(set(map(tuple, actions.tolist()))):
            yield action, branches.at((actions == action).all(axis=1))

    def _advance(self, action: Sequence[int], evaluation: Evaluation) -> Any:
        given = self.plant.given(evaluation, action)
        after, ended = self.plant.step(evaluation, given)
        return after, self._judge(evaluation, given if self.uses_action else after, ended)

    def _judge(self, evaluation: Evaluation, given: list[Number], ended: Truth) -> list[Truth]:
        """Whether the property fails, whether the run goes on, and whether `when` may hold."""
        unmet = opposite(self.condition.at(evaluation, given))
        if self.eventually:
            return [all_of(unmet, ended), unmet, YES]
        premise = self.premise.at(evaluation, given)
        return [all_of(premise, unmet), opposite(ended), np.where(premise == NO, NO, YES)]

    def _going_on(self, found: list[Case]) -> Zonotopes:
        sets = joined([case.results for case in found])
        fails, goes_on, relevant = np.concatenate([case.may_hold for case in found]).T
        require(np.isfinite(sets.centre + sets.reach).all(), "a set has no bounds")
        if fails.any():
            raise Rejected(f"the property may fail near {self._text(sets.centre[fails.argmax()])}")
        self.relevant |= bool(relevant.any())
        return folded(sets.at(goes_on), self.units, self.kept)

    def _sample(self, sets: Zonotopes) -> None:
        """Each set draws a lot, and the lowest lots so far stay, with a corner of their set.

        A lot grows with its batch, so that a step with few sets is not crowded out.
        """
        lots = self._random.random(sets.rows) * sets.rows**0.5
        best = np.argsort(lots)[:_COMPARED]
        signs = partial(self._random.choice, (-1, 1))
        corners = np.einsum(
            "ig,igk->ik", signs(sets.generators[best].shape[:2]), sets.generators[best]
        )
        readings = sets.centre[best] + corners + signs(corners.shape) * self.tolerance
        seen = np.vstack((self._seen, np.column_stack((lots[best], readings))))
        self._seen = seen[np.argsort(seen[:, 0])[:_COMPARED]]


def _between(x: Form, least: Fraction, most: Fraction) -> Number:
    """An initial value is its own clip, so its comparison with a limit is exact."""
    return least if least == most else known_as(x, "min", known_as(x, "max", x, least), most)
