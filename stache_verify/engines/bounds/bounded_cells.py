"""Bounds on a network over some cells: whether linear claims hold there and, if not, where to look and to split."""

import numpy as np

from stache_verify.engines.bounds.geometry import columns_of, minimiser, spread
from stache_verify.kernel.arrays import Array, Floats, Ints, Mask, States, Tick, no_limit
from stache_verify.kernel.network.ball import Ball
from stache_verify.kernel.network.enclosure import PLAIN, Choices, Claims, Enclosure, Least
from stache_verify.kernel.network.functions.gaps import Added
from stache_verify.kernel.network.inputs import Box
from stache_verify.kernel.network.operations import Half, Offset, Operation, Quantise
from stache_verify.network.readers.softmax import Float16Ties

_EFFECT = 0.1  # in choosing a split: the weight of a factor's direct effect, against the relaxation error it causes
_MEMORY = 0.6  # in sharing out blame: the weight of one layer's relaxation error, against the next layer's
# A claim must hold by this share of the outputs' scale, since a check on another machine may round differently.
_SPARE = 2.0**-34


class BoundedCells:
    def __init__(self, sets: Box, choices: Choices = PLAIN, tick: Tick = no_limit) -> None:
        self.sets, self.enclosure = sets, Enclosure(sets.wiring.network, sets, choices, tick)

    def typical_outputs(self) -> Floats:
        """Estimated outputs in each cell: the middle of their bounds or, in a ball, at the state nearest the centre."""
        output = self.enclosure.output
        return np.nan_to_num(output.base if isinstance(self.sets, Ball) else (output.low + output.high) / 2)

    def least(self, claims: Claims) -> Least:
        """A lower bound on each claim, less a margin for rounding. The kernel will confirm each that is positive."""
        found = self.enclosure.least(claims)
        return found._replace(bound=np.nan_to_num(found.bound - self.spare(claims), nan=-np.inf, neginf=-np.inf))

    def spare(self, claims: Claims) -> Floats:
        return _SPARE * (np.abs(claims.weights) * self.enclosure.output.scale[claims.rows]).sum(axis=1)

    def advice(self, claims: Claims, found: Least, failed: Ints, spans: Array) -> tuple[States, Ints]:
        """For each `failed` claim: the state where its bound is least, and the most promising factor to split."""
        suspects = minimiser(self.sets, claims.rows[failed], np.nan_to_num(found.coefficients[failed]))
        return suspects, self.blame(claims, found, failed, spans).argmax(axis=1)

    def blame(self, claims: Claims, found: Least, failed: Ints, spans: Array, loose: Floats | None = None) -> Floats:
        """(failed, factors): how much of what each claim's bound loses is due to each factor's range.

        A neuron is bounded by two lines, whose gap grows with the width of its input's range. Part of that width is
        each factor's direct effect. The rest comes from earlier neurons' gaps, and is shared out as their blame was.

        `spans` is the last code minus the first, for each cell and factor. A factor with a span of 0 cannot be split,
        and gets -1. `loose` is as in `Threats`.
        """
        rows, columns = claims.rows[failed], columns_of(self.sets.wiring)
        blame = _EFFECT * spread(self.sets, rows, np.nan_to_num(found.coefficients[failed])[:, :, None])[:, :, 0]
        if loose is not None:
            blame += loose[rows][:, columns]
        earlier = np.zeros(blame.shape)  # each factor's part in the gaps between the lines so far
        for node, value in self.enclosure.values.items():
            if value.lines is None:
                continue
            gap = np.maximum((value.lines.above - value.lines.below)[rows] - rounding_band(node.operation), 0)
            losses = np.stack((np.abs(found.weights[node][failed]) * gap, gap), axis=1)
            for operand in (self.enclosure.values[operand] for operand in node.operands):
                moved = spread(self.sets, rows, operand.forms[rows] if len(operand.forms) > 1 else operand.forms)
                width = np.maximum((operand.high - operand.low)[rows], np.einsum("nku->nu", moved) + 1e-300)
                direct = moved @ (losses / width[:, None]).transpose(0, 2, 1)
                parts = direct + _shares(earlier)[:, :, None] * (losses.sum(axis=2) - direct.sum(axis=1))[:, None]
                blame, earlier = blame + parts[:, :, 0], _MEMORY * earlier + _shares(np.nan_to_num(parts[:, :, 1]))
        scores = np.full((len(rows), spans.shape[1]), -1.0)
        scores[:, columns] = np.maximum(np.nan_to_num(blame), 0) + 1e-300 * spans[rows][:, columns]
        return np.where(spans[rows] > 0, scores, -1)

    def blurred(self, claims: Claims, found: Least, failed: Ints) -> Mask:
        """Whether each `failed` claim fails by a rounding to int8 or float16, which no split would make up for.

        That is so if rounding costs the bound more than splits could gain, and the claim would fail even with that
        gain. It is also so once no quantised value depends on where in the cell the state is.
        """
        if not any(rounding_band(node.operation) for node in self.enclosure.units):
            return np.zeros(len(failed), bool)
        rows, coefficients = claims.rows[failed], found.coefficients[failed]
        gain, rounding = spread(self.sets, rows, coefficients[:, :, None]).sum(axis=(1, 2)), np.zeros(len(rows))
        level, still = [], gain == 0
        for node, value in self.enclosure.values.items():
            if value.lines is not None:
                weights, gap = np.abs(found.weights[node][failed]), (value.lines.above - value.lines.below)[rows]
                sloped = value.lines.slopes[0][rows] != 0
                band = np.where(sloped, np.minimum(gap, rounding_band(node.operation)), 0)
                gain, rounding = gain + (weights * (gap - band)).sum(axis=1), rounding + (weights * band).sum(axis=1)
                if isinstance(node.operation, Quantise):
                    level.append(~value.forms[rows].any(axis=(1, 2)))
        settled = still & np.all(level, axis=0) & bool(level)
        return np.asarray(settled | ((gain < rounding) & (found.bound[failed] + gain < 0)))


def second_split(blame: Floats, first: Ints) -> Ints:
    """For each row of `BoundedCells.blame`, the factor most to blame once the `first` is halved. -1 if none is."""
    left = blame.copy()
    left[np.arange(len(left)), first] /= 2
    return np.where(left.max(axis=1) > 0, left.argmax(axis=1), -1)


def _shares(parts: Floats) -> Floats:
    return parts / (parts.sum(axis=1, keepdims=True) + 1e-300)


def rounding_band(step: Operation | None) -> float:
    """How much of the gap between an operation's two lines is rounding to int8 or float16, which no split removes."""
    step = step.step if isinstance(step, Added) else step
    if isinstance(step, Quantise):
        return step.band
    return np.inf if isinstance(step, Half | Offset | Float16Ties) else 0.0
