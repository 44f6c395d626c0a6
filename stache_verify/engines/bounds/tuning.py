"""Better slopes for the activations' linear relaxations, one claim at a time (alpha-CROWN, Xu et al. 2021).

A bound is least at one input. Following that input forward through the chosen lines shows, for each unit, whether a
steeper or a flatter line would have been closer there. So each round moves the slopes that way, by ever smaller steps.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from stache_verify.engines.bounds.geometry import minimiser
from stache_verify.kernel.arrays import Floats, Ints, aranges
from stache_verify.kernel.network.case_trees import bounds_in_cases
from stache_verify.kernel.network.enclosure import Claims, Enclosure, Least, Slopes
from stache_verify.kernel.network.graph import Node
from stache_verify.kernel.network.inputs import Box
from stache_verify.kernel.network.operations import Activation, Affine, Range, Relu
from stache_verify.kernel.network.slopes import hinted_line

_ROUNDS = 5
_FIRST_STEP, _DECAY = 0.5, 0.6  # the first step, as a share of the range of slopes; then each round's multiplier
_RECOVERED = 2.0  # a claim is tuned only if this many times its loss to the relaxation would be enough to prove it
_HOPE = 2.0  # tuning of a claim stops unless this many times the last round's estimated gain would prove it
_TUNED = ("relu", "leaky_relu", "clip", "tanh", "sigmoid", "elu")
_DIGITS = 3
_KINKS = 3  # the most ReLUs that are split into an on case and an off case for one claim
# ReLUs are split only if together they may cost the bound `_ENOUGH` times its shortfall. No more are added once they
# cost `_AMPLE` times the shortfall, and none that costs less than `_TRIFLE` times it.
_ENOUGH, _AMPLE, _TRIFLE = 1.2, 3.0, 0.05


def tune(enclosure: Enclosure, claims: Claims, found: Least, sets: Box) -> tuple[Floats, Slopes]:
    """The best bound that was reached for each claim, and the slopes that give it."""
    nodes = [node for node in enclosure.values if node.operation is not None and node.operation.name in _TUNED]
    best, kept = found.bound.copy(), {node: np.full((len(claims.rows), node.width), np.nan) for node in nodes}
    active = np.flatnonzero(found.bound + _RECOVERED * _losses(enclosure, claims.rows, found, nodes) > 0)
    slopes = {node: part[active] for node, part in kept.items()}
    found = taken(found, active)
    for step in _FIRST_STEP * _DECAY ** np.arange(_ROUNDS if len(active) else 0):
        rows = claims.rows[active]
        worst = sets.wiring.inputs(minimiser(sets, rows, np.nan_to_num(found.coefficients)))
        gain = _move_slopes(enclosure, rows, found, slopes, worst, step)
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


def taken(found: Least, claims: Ints) -> Least:
    """The part of a backward pass that belongs to these claims."""
    return Least(found.bound[claims], found.coefficients[claims], {n: w[claims] for n, w in found.weights.items()})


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
    old, offsets = hinted_line(enclosure, node, rows, weights > 0, slopes)
    heights, operand = old * z + offsets, enclosure.values[node.operands[0]]
    activation: Activation = node.operation  # type: ignore[assignment]
    claims, units = bent = np.nonzero(activation.bends(Range(operand.low, operand.high))[rows] & (weights != 0))
    activation, weights, old, z = activation.of_entries(units), weights[bent], old[bent], z[bent]
    span = Range(operand.low[rows[claims], units], operand.high[rows[claims], units])
    own = [activation.derivatives(x)[0] for x in (span.low, span.high, np.clip(0, *span))]
    flattest, steepest = np.min(own, axis=0), np.max(own, axis=0)
    # Aim for the tangent at z, which is the tightest line there if it need not be shifted to stay a bound.
    wanted, reach = activation.derivatives(np.clip(z, *span))[0], step * (steepest - flattest)
    new = np.clip(np.round(old + np.clip(wanted - old, -reach, reach), _DIGITS), 0, 1)
    below, above = activation.offsets(span, new)
    gains = weights * (new * z + np.where(weights > 0, below, above) - heights[bent])
    moved = (gains > 0) & (reach > 0)
    slopes[claims[moved], units[moved]] = new[moved]
    return heights, np.bincount(claims[moved], gains[moved], len(rows)).astype(float)


def fix_kinks(enclosure: Enclosure, claims: Claims, found: Least, numbers: Floats) -> dict[int, list[Any]]:
    """The claims that hold in every case of the few ReLUs that lose most, each with its tree of cases.

    A ReLU with a negative weight is bounded by its chord, which has no slope to tune. But its weighted value is the
    lesser of its two straight pieces, so the claim holds if it does with each piece throughout the cell. `found` has
    the bounds so far, and `numbers` the slopes for them, as `by_unit` gives them.
    """
    losses = np.zeros(numbers.shape)
    for node, units in enclosure.units.items():
        if isinstance(node.operation, Relu) and (lines := enclosure.values[node].lines):
            losses[:, units] = np.maximum(-found.weights[node], 0) * lines.above[claims.rows]
    worst = np.argsort(-losses, axis=1)[:, :_KINKS]
    regained = np.take_along_axis(losses, worst, axis=1).cumsum(axis=1) / -found.bound[:, None]
    counts = np.where(regained[:, -1] > _ENOUGH, np.minimum((regained < _AMPLE).sum(axis=1) + 1, worst.shape[1]), 0)
    counts = np.minimum(counts, np.count_nonzero(losses > -_TRIFLE * found.bound[:, None], axis=1))
    if not counts.any():
        return {}
    cases = np.where(counts > 0, 2**counts, 0)
    owners, codes = np.repeat(np.arange(len(cases)), cases), aranges(cases)  # a code's bits say which ReLUs are on
    signs = np.zeros((len(owners), numbers.shape[1]))
    for place, units in enumerate(worst[owners].T):
        signs[np.arange(len(owners)), units] = np.where(place < counts[owners], 2 * (codes >> place & 1) - 1, 0)
    least = bounds_in_cases(enclosure, claims.take(owners), signs, np.where(signs == 0, numbers[owners], np.nan))
    proved = np.flatnonzero((counts > 0) & (np.bincount(owners, least <= 0, len(counts)) == 0)).tolist()
    return {claim: as_tree(numbers[claim], worst[claim, : counts[claim]].tolist()) for claim in proved}


def by_unit(enclosure: Enclosure, slopes: Slopes, count: int) -> Floats:
    """The slopes of `count` claims in one table, with a column for each unit. NaN stands for the default."""
    parts = [slopes[node] if node in slopes else np.full((count, node.width), np.nan) for node in enclosure.units]
    return np.hstack([np.zeros((count, 0)), *parts])


def as_tree(numbers: Floats, fixed: Sequence[int] = ()) -> list[Any]:
    """The kernel's tree of all on/off cases of the `fixed` units. Each leaf lists unit, slope, ... for the others."""
    given = np.flatnonzero(~np.isnan(numbers))
    pairs = zip(given.tolist(), numbers[given].tolist(), strict=True)
    tree: list[Any] = [[part for pair in pairs if pair[0] not in fixed for part in pair]]
    for unit in fixed:
        tree = [unit, *tree, *tree]
    return tree
