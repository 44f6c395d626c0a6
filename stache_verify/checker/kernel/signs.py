"""Step 9: the signs that a bounded cell gives to a property's forms.

It lists i if form i is positive throughout, and -i if it is negative. A form speaks of the true
state and of the outputs in the seen one, so its claim must hold for every such pair.
"""

import numpy as np

from .bounds import LARGEST, Claims
from .cells import Cells
from .claims import Listed, flattened, with_codes
from .forms import Form
from .intervals import span
from .noise import Noise
from .outputs import Signs, exactly
from .reading import Array, Json, require

_DECISIVE = 2**200  # a constant past this, with no weight past 1, decides a claim on its own


class ListedSigns:
    """`true` holds, for each cell, the true states within its reach that could be bad."""

    def __init__(
        self, forms: list[Form], listed: Listed, cells: Cells, true: Signs, noise: Noise
    ) -> None:
        self.forms, self.cells, self.true, self.noise = forms, cells, true, noise
        self.rows, self.numbers = flattened(listed)
        known = (self.numbers != 0) & (-len(forms) <= self.numbers) & (self.numbers <= len(forms))
        require(known.all(), "a cell lists the sign of an unknown form")

    def ranges(self, graph: Json) -> dict[Form, Signs]:
        """What each sign can be in each cell. A final clip says more than a strict bound can."""
        found, clipped = {}, _clip_limits(graph, len(self.cells))
        for number, form in enumerate(self.forms, 1):
            least, most = np.full(len(self.cells), -1), np.full(len(self.cells), 1)
            if clipped is not None:
                within = exactly(clipped[0])._replace(high=clipped[1])
                least, most = within.signs(dict(form.weights), *span(form.offset(), *self.true)[:2])
            for sign in (-1, 1):
                rows = self.rows[self.numbers == sign * number]
                least[rows] = most[rows] = sign
            found[form] = least, most
        return found

    def claims(self, graph: Json) -> tuple[Json, Claims]:
        """On the graph with more outputs: the code of each linear factor that has a slope."""
        sloped = {column for form in self.forms for _, column, _, _ in form.slopes}
        columns = [int(column) for column in graph["linear"] if column in sloped]
        divisors = {c: 2 ** self.cells.space.factors[c].size.bit_length() for c in columns}
        weights = np.zeros((len(self.rows), graph["width"] + len(divisors)))
        constants = np.zeros(len(self.rows))
        for number in np.unique(self.numbers).tolist():
            own, form = self.numbers == number, self.forms[abs(number) - 1]
            sign = 1 if number > 0 else -1
            weights[own], constants[own] = self._claim(form, sign, self.rows[own], graph, divisors)
        claims = Claims(self.rows, weights, constants, np.zeros(len(constants), bool))
        return with_codes(graph, divisors), claims

    def _claim(
        self, form: Form, sign: int, rows: Array, graph: Json, divisors: dict[int, int]
    ) -> tuple[Array, Array]:
        """A lower bound on sign * form, exactly, then scaled so that no weight passes 1."""
        sizes = [abs(slope) * divisors.get(column, 0) for _, column, _, slope in form.slopes]
        scale = max([abs(weight) for _, weight in form.weights] + sizes)
        weights = np.zeros((len(rows), graph["width"] + len(divisors)))
        for output, weight in form.weights:
            require(output < graph["width"], "a form has an unknown output")
            weights[:, output] = graph["score_sign"] * sign * weight / scale
        rest = span(form.rest(), *(ends[rows] for ends in self.true))
        least = sign * (rest.low if sign > 0 else rest.high).astype(object)
        for leaf, column, _, slope in form.slopes:
            per_step = 2 if leaf == "real" else 1
            follows, codes = self._true_code(column, rows, sign * slope > 0, column in divisors)
            steps = codes // per_step if sign * slope > 0 else -(-codes // per_step)
            least = least + sign * slope * steps.astype(object)
            if column in divisors:
                share = sign * slope * divisors[column] / (scale * per_step)
                weights[:, graph["width"] + list(divisors).index(column)] = follows * share
        return weights, np.clip(least, -_DECISIVE * scale, _DECISIVE * scale) / scale

    def _true_code(
        self, column: int, rows: Array, at_least: bool, is_output: bool
    ) -> tuple[Array, Array]:
        """A true code is at least (or at most) this, plus the seen one where it follows that.

        The seen code, less the reach, is always such a bound, unless a misreading can wrap round.
        """
        reach, side = self.noise.reach[column], 0 if at_least else 1
        shift, end = -reach if at_least else reach, self.true[side][rows, column]
        seen = (self.cells.lo, self.cells.hi)[side][rows, column]
        straight = is_output and (self.cells.space.numerical[column] or not reach)
        follows = straight & (end == seen + shift)
        return follows, np.where(follows, shift, end)


def _clip_limits(graph: Json, cells: int) -> tuple[Array, Array] | None:
    """The runtime may hold a limit in float32. Any claim shows that no output passes LARGEST."""
    last = graph["nodes"][-1]
    if last["operation"] != "clip" or graph["score_sign"] < 0:
        return None
    least, most = (
        np.full((cells, graph["width"]), last[key], float).clip(-2 * LARGEST, 2 * LARGEST)
        for key in ("least", "most")
    )
    return np.minimum(least, least.astype(np.float32)), np.maximum(most, most.astype(np.float32))
