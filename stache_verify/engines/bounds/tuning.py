"""Better slopes for the activations' linear relaxations, one claim at a time (alpha-CROWN, Xu et al. 2021).

A bound is least at one input. Following that input forward through the chosen lines shows, for each unit, whether a
steeper or a flatter line would have been closer there. So each round moves the slopes that way, by ever smaller steps.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from stache_verify.kernel.arrays import Floats, Ints
from stache_verify.kernel.network.enclosure import Claims, Enclosure, Least, Slopes
from stache_verify.kernel.network.graph import Node
from stache_verify.kernel.network.operations import Activation, Affine, Range

Worst = Callable[[Ints, Floats], Floats]  # the input at which each linear form is least in the set of its row

_ROUNDS = 5
_FIRST_STEP, _DECAY = 0.5, 0.6  # as a share of the range of the activation's own slope
_RECOVERED = 0.6  # a claim is tuned only if winning back this share of its relaxation error would prove it
_HOPE = 2.0  # tuning of a claim stops unless this many times the last round's estimated gain would prove it
_TUNED = ("relu", "leaky_relu", "clip", "tanh", "sigmoid", "elu")
_DIGITS = 3


def tune(enclosure: Enclosure, claims: Claims, found: Least, worst: Worst) -> tuple[Floats, Slopes]:
    """The best bound that was reached for each claim, and the slopes that give it."""
    nodes = [node for node in enclosure.values if node.operation is not None and node.operation.name in _TUNED]
    best, kept = found.bound.copy(), {node: np.full((len(claims.rows), node.width), np.nan) for node in nodes}
    active = np.flatnonzero(found.bound + _RECOVERED * _losses(enclosure, claims.rows, found, nodes) > 0)
    slopes = {node: part[active] for node, part in kept.items()}
    found = Least(found.bound[active], found.coefficients[active], {n: w[active] for n, w in found.weights.items()})
    for step in _FIRST_STEP * _DECAY ** np.arange(_ROUNDS if len(active) else 0):
        rows = claims.rows[active]
        gain = _move_slopes(enclosure, rows, found, slopes, worst(rows, np.nan_to_num(found.coefficients)), step)
        hopeful = (best[active] <= 0) & (found.bound + _HOPE * gain > 0)
        if not hopeful.any():
            break
        active, slopes = active[hopeful], {node: part[hopeful] for node, part in slopes.items()}
        found = enclosure.least(claims.take(active), slopes)
        better = found.bound > best[active]
        best[active[better]] = found.bound[better]
        for node in nodes:
            kept[node][active[better]] = slopes[node][better]
    return best, kept


def _losses(enclosure: Enclosure, rows: Ints, found: Least, nodes: list[Node]) -> Floats:
    """The most that each claim loses to the gaps between lines."""
    lines: dict[Node, Any] = {node: enclosure.values[node].lines for node in nodes}
    parts = ((np.abs(found.weights[n]) * (lines[n].above - lines[n].below)[rows]).sum(axis=1) for n in nodes)
    return sum(parts, np.zeros(len(rows)))


def _move_slopes(enclosure: Enclosure, rows: Ints, found: Least, slopes: Slopes, inputs: Floats, step: float) -> Floats:
    """Adjust the slopes in place. Returns what each bound would gain, if its worst input stayed where it is."""
    at, gain = {enclosure.network.nodes[0]: inputs}, np.zeros(len(rows))
    for node, value in enclosure.values.items():
        operands = [at[operand] for operand in node.operands]
        if isinstance(node.operation, Affine):
            at[node] = node.operation.evaluate(*operands)
        elif node in slopes:
            at[node], gains = _move_node(enclosure, node, rows, found.weights[node], slopes[node], operands[0], step)
            gain += gains
        elif (lines := value.lines) is not None:
            offsets = np.where(found.weights[node] > 0, lines.below[rows], lines.above[rows])
            at[node] = sum((x * slope[rows] for x, slope in zip(operands, lines.slopes, strict=True)), offsets)
    return gain


def _move_node(
    enclosure: Enclosure, node: Node, rows: Ints, weights: Floats, slopes: Floats, z: Floats, step: float
) -> tuple[Floats, Floats]:
    """Adjust one node's slopes. Returns the old lines' values at its input z, and each claim's gain from the new."""
    activation: Activation = node.operation  # type: ignore[assignment]
    operand, rising = enclosure.values[node.operands[0]], weights > 0
    span = Range(operand.low[rows], operand.high[rows])
    old, offsets = enclosure.line(node, rows, rising, slopes)
    own = [activation.derivatives(x)[0] for x in (span.low, span.high, np.clip(0, *span))]
    flattest, steepest = np.min(own, axis=0), np.max(own, axis=0)
    # Aim for the tangent at z, which is the tightest line there if it need not be shifted to stay a bound.
    wanted, reach = activation.derivatives(np.clip(z, *span))[0], step * (steepest - flattest)
    new = np.clip(np.round(old + np.clip(wanted - old, -reach, reach), _DIGITS), 0, 1)
    below, above = activation.offsets(span, new)
    heights = old * z + offsets
    gains = weights * (new * z + np.where(rising, below, above) - heights)
    moved = (gains > 0) & (reach > 0)
    slopes[moved] = new[moved]
    return heights, np.where(moved, gains, 0).sum(axis=1)


def as_cases(enclosure: Enclosure, slopes: Slopes) -> list[list[Any]]:
    """For each claim, the kernel's tree of cases: one leaf, with each slope after its unit's number."""
    count = len(next(iter(slopes.values())))
    bent = [node for node, value in enclosure.values.items() if value.lines is not None]
    table = np.hstack([slopes.get(node, np.full((count, node.width), np.nan)) for node in bent])
    given = (np.flatnonzero(~np.isnan(row)).tolist() for row in table)
    return [[[x for unit in units for x in (unit, float(row[unit]))]] for row, units in zip(table, given, strict=True)]
