"""P9: validated integration of a plant's rates, while the policy's answer is held.

Time is cut into slices. For each slice we guess a box, and enclose the rates over that box by a linear function and a
remainder. That linear system is solved by its matrix exponential. If all that it can reach in the slice lies strictly
inside the box, no solution leaves the box, and so the enclosure holds. Otherwise what it reached is the next guess.
I1 to I5 are the steps of that argument in docs/internals/plants.md.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Mask
from ..language.formulas import Formulas
from ..network.rounding import own_rounding
from ..reading import require, whole_number
from .cases import Evaluation, Truth
from .forms import AffineForm, Number
from .zonotopes import Zonotopes

_ORDER = 10  # the order of the exponential's series. For a matrix of norm 0.26, what it omits is below 1e-15
_MOST_DOUBLINGS = 44
_GUESSES = 8
_ROOMY = 16  # if the rates are linear in a variable, a wide box loses nothing, so its box is this many times its size
_LEAST_ROOM = 1e-9  # added to the half width of a guessed box, as a share of the variable's size


class Stepping(NamedTuple):
    """Hints for the integration. A proof states them, and any values are sound."""

    substeps: int = 1  # equal parts of a period. Between them, the sets are reduced to fewer generators
    slices: int = 1  # equal parts of a substep
    halvings: int = 0  # how often the period's first slice is halved, to follow a fast transient after a decision

    @staticmethod
    def read(value: object) -> "Stepping":
        require(isinstance(value, list) and len(value) == 3, "`stepping` is not three numbers")
        assert isinstance(value, list)
        return Stepping(*map(whole_number, value, ["an entry of `stepping`"] * 3, Stepping(), FINEST))

    def shares(self, substep: int) -> Floats:
        """The length of each slice of a substep, as a share of the period."""
        halvings = 0 if substep else self.halvings
        powers = np.array([halvings, *range(halvings, 0, -1), *[0] * (self.slices - 1)])
        return np.asarray(0.5**powers / (self.substeps * self.slices))


FINEST = Stepping(256, 16, 40)  # limits the work that a short certificate can ask for


class Passage(NamedTuple):
    """Some sets on their way through the s slices of a substep. All is NaN for a set that could not be enclosed."""

    # The sets at the start and at the end of each slice are in `centre`, `generators` and `radius`.
    centre: Floats  # (s + 1, n, variables)
    generators: Floats
    radius: Floats
    bulge: Floats  # (s, n, variables): how far a solution may be from a straight line between its slice's two sets
    low: Floats  # (s, n, variables): the box that holds every solution throughout each slice
    high: Floats

    def at(self, ends: slice) -> Zonotopes:
        """The sets at these ends of slices (0 is the start) as one batch: all those of one end, then of the next."""
        return Zonotopes(*(part[ends].reshape(-1, *part.shape[2:]) for part in self[:3]))

    def throughout(self) -> Zonotopes:
        """I5. Sets that hold every instant of each slice. A further generator runs from its start to its end."""
        start, end = self.at(slice(-1)), self.at(slice(1, None))
        along = (end.centre - start.centre)[:, None]
        generators = np.concatenate([start.generators + end.generators, along], axis=1) / 2
        radius = np.einsum("igj->ij", np.abs(end.generators - start.generators)) / 2
        radius += np.maximum(start.radius, end.radius) + self.bulge.reshape(radius.shape)
        return Zonotopes((start.centre + end.centre) / 2, generators, radius)


class Rates(NamedTuple):
    """A plant's rates. A set's variables are the state, the time, and then any that are held, such as controls."""

    formulas: Formulas
    # Builds the formulas' variables from a list of a set's variables followed by the disturbances.
    given: Callable[[list[AffineForm]], Sequence[Number]]
    curved: Mask  # the variables of a set in which the rates may not be linear. It only guides the guessed boxes
    mean_push: Floats  # each disturbance stays within `push_reach` of this, and may change at any instant
    push_reach: Floats


def integrated(rates: Rates, sets: Zonotopes, lengths: Floats) -> Passage:
    """Follow every solution that starts in the sets through slices of these lengths."""
    shape, rows = (len(lengths), *sets.centre.shape), np.arange(len(sets))
    middle, half = np.broadcast_to(sets.centre, shape), np.broadcast_to(sets.reach, shape)
    for guess in range(_GUESSES):
        size = 1 + np.abs(middle)
        half = np.where(rates.curved, half * (1 + 2**guess / 32) + _LEAST_ROOM * size, _ROOMY * (half + size))
        found = _through_boxes(rates, sets[rows], lengths, middle, half)
        if len(rows) == len(sets):
            passage = found
        else:
            for whole, part in zip(passage, found, strict=True):
                whole[:, rows] = part
        if not len(rows := rows[leaves := _leaves(found, middle, half)]):
            break
        middle, half = (found.high + found.low)[:, leaves] / 2, (found.high - found.low)[:, leaves] / 2
    for part in passage:
        part[:, rows] = np.nan
    return passage


def _leaves(passage: Passage, middle: Floats, half: Floats) -> Mask:
    """Which sets are not shown to stay strictly inside their boxes. For those, the passage means nothing."""
    return np.asarray(~((middle - half < passage.low) & (passage.high < middle + half)).all(axis=(0, 2)))


def _through_boxes(rates: Rates, sets: Zonotopes, lengths: Floats, middle: Floats, half: Floats) -> Passage:
    """The passage of the solutions that stay in these boxes. Each array has a row for each slice and each set."""
    (slices, count, width), known = middle.shape, sets.generators.shape[1]
    drift, matrix, pushes, remainder = _linearised(rates, middle, half)
    steep, push, spans = np.abs(matrix), np.abs(pushes).sum(axis=2), lengths[:, None, None]
    # I2. `response` bounds the integral of |exp(matrix t)| over a slice. It comes from the comparison system, whose
    # matrix has the same diagonal and the absolute values of the other entries.
    solved, errors = exponentials(np.stack([matrix, np.where(np.eye(width), matrix, steep)]), lengths[:, None])
    flow, held, response = solved[0, ..., :width], solved[0, ..., width:], (solved[1] + errors[1])[..., width:]
    # I3. What each slice adds to the radius: the remainder, the disturbances' changes, and rounding.
    inputs, terms = np.concatenate([half, np.abs(drift) + push], axis=2), known + slices * pushes.shape[2] + 2 * width
    strayed, pushed = _times(response, remainder), 2 * _times(response, push)
    added = strayed + np.minimum(pushed, spans / 2 * _times(response, _times(steep, push))) + _times(errors[0], inputs)
    added += own_rounding(np.abs(middle) + _times(np.abs(solved[0]), inputs) + added, terms)
    moved, fresh, growth = middle + _times(held, drift), pushes @ held.mT, np.abs(flow)

    centre, radius = np.empty((2, slices + 1, count, width))
    generators = np.zeros((slices + 1, count, known + slices * pushes.shape[2], width))
    centre[0], generators[0, :, :known], radius[0] = sets.centre, sets.generators, sets.radius
    for s in range(slices):
        centre[s + 1] = moved[s] + _times(flow[s], centre[s] - middle[s])
        radius[s + 1] = added[s] + _times(growth[s], radius[s])
        np.matmul(generators[s], flow[s].mT.copy(), out=generators[s + 1])
        generators[s + 1, :, known : (known := known + pushes.shape[2])] = fresh[s]

    # I4. Bound how far a solution strays from the straight line between a slice's ends, by its speed or acceleration.
    reach = np.einsum("sigj->sij", np.abs(generators)) + radius
    velocity = drift + _times(matrix, centre[:-1] - middle)
    spread = _times(steep, reach[:-1]) + push + own_rounding(np.abs(drift) + _times(steep, half), terms)
    speed, acceleration = np.abs(velocity) + spread, np.abs(_times(matrix, velocity)) + _times(steep, spread)
    bulge = np.minimum(_times(response, speed), spans / 4 * _times(response, acceleration)) + strayed + pushed
    size = np.abs(centre) + reach
    bulge += own_rounding(size[:-1] + size[1:] + bulge + np.abs(middle) + half, terms)
    low, high = centre - reach, centre + reach
    least, most = np.minimum(low[:-1], low[1:]) - bulge, np.maximum(high[:-1], high[1:]) + bulge
    return Passage(centre, generators, radius, bulge, least, most)


def _linearised(rates: Rates, middle: Floats, half: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """I1. In each box, the rates at z are `drift + matrix @ (z - middle) + e @ pushes`, give or take `remainder`.

    Here e has an entry from -1 to 1 for each disturbance.
    """
    shape, moving = middle.shape, len(rates.formulas.results)
    middle, half = middle.reshape(-1, width := shape[2]), half.reshape(-1, width)
    boxes = Zonotopes(middle, half[:, None] * np.eye(width), np.zeros(middle.shape))
    boxes = boxes.extended(np.tile(rates.mean_push, (len(middle), 1)), np.zeros(1), rates.push_reach[None])
    evaluation = _BothBranches(boxes, {})
    found = evaluation.sets(evaluation.values(rates.formulas, rates.given(evaluation.variables)))
    (drift, remainder), slopes = np.zeros((2, *middle.shape)), np.zeros((*found.generators.shape[:2], width))
    drift[:, :moving], slopes[:, :, :moving], drift[:, moving] = found.centre, found.generators, 1  # the time's rate
    remainder[:, :moving] = found.radius + own_rounding(found.reach, 0)  # for the division below
    parts = drift, (slopes[:, :width] / half[:, :, None]).mT, slopes[:, width:], remainder
    drift, matrix, pushes, remainder = (part.reshape(*shape[:2], *part.shape[1:]) for part in parts)
    return drift, matrix, pushes, remainder


class _BothBranches(Evaluation):
    """Where the condition of an `if` is undecided, its value may be anything between those of its two branches.

    So a rate may jump, and the enclosure also holds the solutions that slide along the jump (Filippov's).
    """

    def _choose(self, condition: Truth, yes: Number, no: Number) -> Number:
        chosen = super()._choose(condition, yes, no)
        if not np.any(undecided := np.asarray(condition) >= 0):
            return chosen
        defined = np.isfinite(sum(comparison.size for comparison in self.comparisons))
        apart = np.where(defined, self._sum([(0.5, yes), (-0.5, no)]).size, np.nan)
        a, b = self._sum([(0.5, yes), (0.5, no)], error=apart), self._form(chosen)
        return AffineForm(np.where(undecided, a.terms, b.terms), np.where(undecided, a.radius, b.radius))


def exponentials(matrices: Floats, lengths: Floats) -> tuple[Floats, Floats]:
    """I2. For each matrix A and length h: exp(A h) beside the integral of exp(A t) up to h, and each entry's error.

    The series is summed for a short length, which is then doubled. The result is NaN if A h is too large for that.
    """
    width = matrices.shape[-1]
    doublings = np.ceil(np.log2(np.maximum(4 * np.abs(matrices).sum(axis=-1).max(axis=-1) * lengths, 1)))
    doublings = np.where(doublings <= _MOST_DOUBLINGS, doublings, np.nan)
    short, identity = (lengths / 2**doublings)[..., None, None], np.eye(width)
    scaled = matrices * short
    series = identity + scaled / (_ORDER + 1)
    for order in range(_ORDER, 1, -1):
        series = identity + scaled @ series / order
    both = np.concatenate([identity + scaled @ series, short * series], axis=-1)
    errors = own_rounding(np.where(np.arange(2 * width) < width, 1, short), width) + np.zeros(both.shape)
    for done in range(int(np.nanmax(doublings, initial=0))):
        old, error = both[rows := doublings > done], errors[rows]
        new, size = old[..., :width] @ old, np.abs(old)
        error += own_rounding(size + error, width)  # covers the rounding of each product and sum below
        grown = (size + error)[..., :width] @ error + error[..., :width] @ size
        new[..., width:] += old[..., width:]
        grown[..., width:] += error[..., width:]
        both[rows], errors[rows] = new, grown
    return both, errors


def curved_variables(formulas: Formulas) -> set[int]:
    """The variables in which the formulas may not be linear."""
    columns, found = formulas.columns(), set[int]()
    for (operation, operands, _), own in zip(formulas.terms, columns, strict=True):
        scaling = operation in ("multiply", "divide") and not columns[operands[1]]
        scaling |= operation == "multiply" and not columns[operands[0]]
        if not scaling and operation not in ("variable", "add", "subtract", "negate"):
            found |= own
    return found


def _times(matrices: Floats, vectors: Floats) -> Floats:
    return np.asarray(np.einsum("...ij,...j->...i", matrices, vectors))
