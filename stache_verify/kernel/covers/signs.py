"""Step 9: the linear claims that fix the sign of one of a property's linear forms throughout a cell.

A form (see `language/linear_forms.py`) depends on the true state and on the outputs in the seen one, so its claim must
hold for every pair of a true and a seen state. Forms are numbered from 1. A bounded cell lists i if form i is positive
throughout, and -i if it is negative. Each 0 in that list starts a clause, which runs to the next 0: at every such pair,
at least one of its signs holds.
"""

import numpy as np

from .. import extras
from ..arrays import Array, Floats, Ints, Mask, aranges, grouped
from ..language.conditions import Condition
from ..language.linear_forms import LinearForm
from ..language.logic import Signs
from ..network.enclosure import Claims
from ..network.rounding import LARGEST
from ..network.wiring import Wiring
from ..reading import require
from .bad_states import BadStates
from .claims import Listed, flattened

Boxes = tuple[Ints, Ints]

_MOST_COPIES = 4096  # the most copies of a cell, on average, that `allow` may make to try out its clauses' signs
_DECISIVE = 2**200  # a claim's constant is clipped to this, which outweighs all its other terms, as no weight exceeds 1


class SignClaims:
    """Builds the claims about signs. They are about `wiring`: the policy's graph, with some outputs added.

    Each factor that enters both a form and the network linearly gets an output: its code divided by its entry in
    `divisors`. A bound can then use how the factor and the policy's outputs vary together, instead of taking each at
    its worst.
    """

    def __init__(self, scope: BadStates, graph: Wiring, score_sign: int) -> None:
        self.scope, self.forms, self._network, self._score_sign = scope, scope.bad.forms, graph.network, score_sign
        sloped = {column for form in self.forms for column in form.slopes}
        self.divisors = {c: 2 ** scope.space.factors[c].size.bit_length() for c in graph.linear.tolist() if c in sloped}
        self.wiring = extras.factor_terms.with_codes(graph, self.divisors) if self.divisors else graph

    def listed(self, lo: Ints, hi: Ints, listed: Listed) -> tuple[Claims, Mask]:
        """The claims that boxes of seen states list, and a mask of those that share a clause with the claim before."""
        (rows, numbers, clauses), (first, last) = self._read(listed), self.scope.true_boxes(lo, hi)
        weights, constants = np.zeros((len(rows), self.wiring.network.width)), np.zeros(len(rows))
        for number, places in grouped(numbers):
            own, form, sign = rows[places], self.forms[abs(number) - 1], 1 if number > 0 else -1
            found = self.claim(form, sign, (lo[own], hi[own]), (first[own], last[own]))
            weights[places], constants[places] = found
        same = (np.diff(rows, prepend=-1) == 0) & (np.diff(clauses, prepend=0) == 0)
        return Claims(rows, weights, constants), same & (clauses > 0)

    def allow(self, bad: Condition, lo: Ints, hi: Ints, listed: Listed) -> bool:
        """Whether `bad` may still hold within reach of one of these boxes, once the claims that they list are proved.

        A box is copied once for each sign of its first clause. The copies in which `bad` may hold are copied once for
        each sign of their second clause, and so on.
        """
        (rows, numbers, clauses), true, near = (
            self._read(listed),
            self.scope.true_boxes(lo, hi),
            self.scope.near(lo, hi),
        )
        alone, owners = clauses == 0, rows[clauses == 0]
        shown = {number: owners[places] for number, places in grouped(numbers[alone])}
        number_of = {form: number for number, form in enumerate(self.forms, 1)}
        # For each copy: its box, and the sign that it takes from each clause so far.
        copies, taken = np.arange(len(lo)), np.zeros((len(lo), 0), np.int64)

        def signs(form: LinearForm) -> Signs:
            ends = np.array(self.by_clip(form, true))
            for sign in (-1, 1):
                ends[:, shown.get(sign * number_of[form], [])] = sign
            ends = ends[:, copies]
            for sign in (-1, 1) if taken.size else ():
                ends[:, (taken == sign * number_of[form]).any(axis=1)] = sign
            return ends[0], ends[1]

        while len(left := np.flatnonzero(bad.truth(near[0][copies], near[1][copies], signs)[1])):
            following = clauses == taken.shape[1] + 1
            first, last = (np.searchsorted(rows[following], copies[left], side) for side in ("left", "right"))
            if (first == last).any():
                return True
            require((counts := last - first).sum() <= _MOST_COPIES * len(lo), "a cell's clauses leave too many cases")
            left, own = np.repeat(left, counts), numbers[following][np.repeat(first, counts) + aranges(counts)]
            copies, taken = copies[left], np.column_stack((taken[left], own))
        return False

    def by_clip(self, form: LinearForm, true: Boxes) -> Signs:
        """The least and greatest sign that the form can have, given only the limits of the network's final clip.

        This can show that an output never passes a limit which it does reach. A bound cannot, since its claims are
        strict.
        """
        count, last = len(true[0]), self._network.output.operation
        if last is None or last.limits is None or self._score_sign < 0:
            return np.full(count, -1), np.full(count, 1)
        # Any claim that holds in the cell shows that no output passes LARGEST.
        least, most = (np.tile(end.clip(-2 * LARGEST, 2 * LARGEST), (count, 1)) for end in self._network.limits)
        outputs = extras.outputs.Outputs(least, most, least.__getitem__)
        return outputs.signs(form.weights, extras.intervals.span(form.offset, *true)[:2])

    def scale(self, form: LinearForm) -> int:
        """The number by which the form is divided, so that no weight of its claims exceeds 1."""
        sizes = (abs(slope) * self.divisors.get(column, 0) for column, slope in form.slopes.items())
        return max([*map(abs, form.weights.values()), *sizes])

    def claim(self, form: LinearForm, sign: int, seen: Boxes, true: Boxes) -> tuple[Floats, Floats]:
        """For each box, the weights and the constant of a lower bound on sign * form / scale."""
        scale, width = self.scale(form), self._network.width
        weights = np.zeros((len(seen[0]), self.wiring.network.width))
        for output, weight in form.weights.items():
            require(output < width, "a form has an unknown output")
            weights[:, output] = self._score_sign * sign * weight / scale
        if form.offset.operation == "constant":
            least = np.full(len(weights), sign * form.offset.value, object)
        else:
            weights[:, width:], least = extras.factor_terms.state_terms(self, form, sign, seen, true)
        return weights, divided(least, scale)

    def _read(self, listed: Listed) -> tuple[Ints, Ints, Ints]:
        """For each listed sign: (its cell, its signed form number, its clause in that cell or 0 if it is in none)."""
        rows, numbers = flattened(listed)
        known = (-len(self.forms) <= numbers) & (numbers <= len(self.forms))
        require(known.all(), "a cell lists the sign of an unknown form")
        zeros = np.append(0, np.cumsum(numbers == 0))
        clauses, kept = zeros[1:] - zeros[np.searchsorted(rows, rows)], numbers != 0
        return rows[kept], numbers[kept], clauses[kept]


def divided(whole: Array, scale: int) -> Floats:
    """Python integers of any size, divided by `scale` with a single rounding."""
    return np.asarray(np.clip(whole, -_DECISIVE * scale, _DECISIVE * scale) / scale, np.float64)
