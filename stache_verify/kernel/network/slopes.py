"""Step B6 of soundness.md: the backward pass through an activation whose slopes or cases are given by hints."""

from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Ints, Mask
from .enclosure import Enclosure
from .functions.base import Activation, Range
from .graph import Node
from .rounding import OWN_ROUNDING


class Case(NamedTuple):
    """B6. The ranges assumed for one ReLU node's inputs z, and how the backward pass uses them, with a row per claim.

    A neuron with an entry in `pulls`, which acts as a Lagrange multiplier, is not bounded by a line. Its term w *
    relu(z) becomes (w * slope + pull) * z, and the difference between the two is bounded over z from `low` to `high`.
    That is sound for any slope and pull.
    """

    low: Floats
    high: Floats
    pulls: Floats  # NaN for a neuron that is bounded by its line as usual
    added: Floats | float = 0.0  # multiples of z that are added to the claim, for neurons with a pull
    lifts: Floats | float = 0.0  # B7. Nonnegative weights on relu(z) that are bounded by `Hull.upper` instead


def hinted_line(enclosure: Enclosure, node: Node, rows: Ints, rising: Mask, slopes: Floats) -> tuple[Floats, Floats]:
    """The slopes and offsets of an activation's lower lines where `rising`, and of its upper lines elsewhere.

    An entry of `slopes` that is NaN or negative stands for the default. Any other is sound, since its offset is
    computed here so that the line never crosses the function.
    """
    step, lines, operand = node.operation, enclosure.values[node].lines, enclosure.values[node.operands[0]]
    if lines is None or not isinstance(step, Activation):
        raise ValueError("only an activation takes a slope")
    found = np.where(rising, lines.floors[0][rows], lines.slopes[0][rows])
    offsets = np.where(rising, lines.below[rows], lines.above[rows])
    claims, units = given = np.nonzero(slopes >= 0)
    if len(units):
        place, step, found[given] = (rows[claims], units), step.of_entries(units), slopes[given]
        below, above = step.offsets(span := Range(operand.low[place], operand.high[place]), slopes[given])
        own = 16 * OWN_ROUNDING * (operand.scale[place] * slopes[given] + np.abs(below) + np.abs(above))
        error = step.error(span) + own
        offsets[given] = np.where(rising[given], below - error, above + error)
    return found, offsets


def through_hints(
    enclosure: Enclosure,
    node: Node,
    rows: Ints,
    weights: Floats,
    chosen: Floats,
    case: Case | None,
    planes: list[Floats],
) -> tuple[Floats, Floats]:
    """One hinted step of the backward pass: (weights on the activation's input, a constant to add to the bound)."""
    if enclosure.hull:  # B7. `taken` is the part of the weights that is bounded by the hull's upper planes
        taken = np.fmax(-chosen, 0) * np.minimum(weights, 0) - (case.lifts if case else 0)
        if taken.any():
            planes.append(enclosure.hull.ceilings(node, rows, taken))
            weights = weights - taken
    on_lines = chosen if case is None else np.where(np.isnan(case.pulls), chosen, np.nan)
    slopes, offsets = hinted_line(enclosure, node, rows, weights > 0, on_lines)
    part, offsets = weights * slopes, weights * offsets
    if case is None:
        return part, offsets.sum(axis=1)
    claims, units = pulled = np.nonzero(~np.isnan(case.pulls))
    on_output, low, high = weights[pulled], case.low[pulled], case.high[pulled]
    part[pulled] = on_input = on_output * chosen[pulled] + case.pulls[pulled]
    gaps = [on_output * np.maximum(z, 0) - on_input * z for z in (low, high, np.clip(0, low, high))]
    part += case.added
    sizes = np.abs(on_output) + np.abs(on_input) + np.abs(part[pulled])
    scales = enclosure.values[node.operands[0]].scale[rows[claims], units]
    offsets[pulled] = np.min(gaps, axis=0) - 16 * OWN_ROUNDING * sizes * scales
    return part, offsets.sum(axis=1)
