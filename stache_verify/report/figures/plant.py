"""A plant's runs in the plane of two factors, and each factor over time: the proved set, the limits and a witness."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.patches import PathPatch, Rectangle

from stache_verify.kernel.arrays import Floats
from stache_verify.report.figures.board import SQUARE, copies, runs
from stache_verify.report.figures.charts import Legend, panels
from stache_verify.report.figures.palette import colour
from stache_verify.report.markup import clip
from stache_verify.results.plant import Scene

MOST_FACTORS = 6
_PLANE_SIZE, _TIME_SIZE, _GAP = (340, 260), (340, 150), (90, 55)
_POINTS = 500  # the most points drawn for one line
_PIXEL = 2  # the proved set is drawn in squares this many points wide, rounded outward
_FAR = 25  # a limit is left out if it is further from the drawn values than this many times their range


class PlantFigures:
    """`witness` is the states of a failing run. Unless `proved`, the shaded set is only what the proof reached."""

    def __init__(self, names: Sequence[str], scene: Scene, witness: Floats | None, proved: bool) -> None:
        self.names, self.scene, self.witness, self.proved = names, scene, witness, proved
        limited = [column for column, _ in scene.limits]
        self.columns = sorted(list(dict.fromkeys([*limited, *range(len(names))]))[:MOST_FACTORS])

    def planes(self, figure: Figure) -> Legend:
        """Phase planes. Neighbouring factors are paired, since a quantity is usually followed by its speed."""
        scene, paired = self.scene, [*self.columns, self.columns[0]]
        pairs = [[a, b] for a, b in zip(paired[::2], paired[1::2], strict=False)]
        for axes, pair in zip(panels(figure, _PLANE_SIZE, len(pairs), _GAP), pairs, strict=True):
            self._show_factor(axes, "x", pair[0])
            self._show_factor(axes, "y", pair[1])
            if scene.boxes is not None:
                self._fill(axes, scene.boxes[0][:, pair], scene.boxes[1][:, pair])
            low, high = (ends[0, pair] for ends in scene.initial)
            start = Rectangle(tuple(low), *(high - low), fill=False, edgecolor=colour("ink"), linewidth=1.5, zorder=3)
            axes.add_artist(start).set(label="initial box", gid="initial box")
            self._lines(
                axes, [run[:, pair] for run in scene.runs], None if self.witness is None else self.witness[:, pair]
            )
        return _legend(figure)

    def over_time(self, figure: Figure) -> Legend:
        scene, witness = self.scene, self.witness
        last = max([2, *(len(part) for part in (*scene.runs, *(scene.tube or ()), witness) if part is not None)]) - 1
        for axes, column in zip(panels(figure, _TIME_SIZE, len(self.columns), _GAP), self.columns, strict=True):
            axes.set(xlabel="step", xlim=(0, last))
            axes.locator_params("x", integer=True)
            self._show_factor(axes, "y", column)
            if scene.tube is not None:
                low, high = (_by_step(ends[:, column]) for ends in scene.tube)
                reach = np.array([0.5 if len(low) > 1 else last, 0])  # a single box holds for all time
                self._fill(axes, low - reach, high + reach)
            self._lines(
                axes,
                [_by_step(run[:, column]) for run in scene.runs],
                None if witness is None else _by_step(witness[:, column]),
            )
        return _legend(figure)

    def _show_factor(self, axes: Axes, side: str, column: int) -> None:
        """Put the factor on the "x" or the "y" axis, with a range that holds all that is drawn, and its limits."""
        scene = self.scene
        drawn = [*scene.initial, *scene.runs, *(scene.tube or ()), *(scene.boxes or ()), self.witness]
        values = np.concatenate([part[:, column] for part in drawn if part is not None])
        low, high = values[np.isfinite(values)].min(), values[np.isfinite(values)].max()
        room = _FAR * (high - low) or math.inf
        limits = [limit for own, limit in scene.limits if own == column and low - room <= limit <= high + room]
        low, high = min([low, *limits]), max([high, *limits])
        margin = max(0.06 * (high - low), 1e-4 * abs(low)) or 1
        axes.set(**{f"{side}label": clip(self.names[column], 24), f"{side}lim": (low - margin, high + margin)})
        axes.locator_params(side, nbins=6)  # type: ignore[arg-type]
        for limit in limits:
            line = axes.axvline if side == "x" else axes.axhline
            line(limit, color=colour("red"), label="the property's limits", gid="limits", zorder=3)

    def _fill(self, axes: Axes, low: Floats, high: Floats) -> None:
        """Shade the union of the boxes, given as (n, 2) corners. There may be very many, so draw strips of pixels."""
        usable, shape = (low <= high).all(axis=1), np.array(axes.bbox.size, int) // _PIXEL
        start, size = axes.viewLim.p0, axes.viewLim.size
        first, last = (np.clip((ends[usable] - start) / size, 0, 1) * shape for ends in (low, high))
        first = np.minimum(np.floor(first), shape - 1).astype(int)
        last = np.maximum(np.ceil(last).astype(int), first + 1)
        # Put +1 and -1 at the corners of each box. The cumulative sums then count the boxes that cover each pixel.
        counts = np.zeros(shape + 1, int)
        for xs, ys, sign in ((first, first, 1), (last, last, 1), (first, last, -1), (last, first, -1)):
            np.add.at(counts, (xs[:, 0], ys[:, 1]), sign)
        starts, lengths = runs(counts.cumsum(axis=0).cumsum(axis=1) > 0)
        strips = copies(SQUARE, starts / shape, np.column_stack([np.ones(len(lengths)), lengths]) / shape)
        fill, label = (
            ("green-tint", "proved to contain every run") if self.proved else ("sand-fill", "as far as the proof got")
        )
        axes.add_artist(
            PathPatch(strips, transform=axes.transAxes, fc=colour(fill), ec="none", label=label, gid="proved set")
        )

    def _lines(self, axes: Axes, sampled: list[Floats], witness: Floats | None) -> None:
        if sampled:
            lines = LineCollection(list(map(_thinned, sampled)), color=colour("blue"), linewidth=0.6)
            axes.add_collection(lines, autolim=False).set(label="simulated runs", gid="sample runs")
        if witness is not None:
            orange = colour("orange")
            axes.plot(*_thinned(witness).T, color=orange, label="the witness", gid="witness", zorder=4)
            axes.plot(*witness[0], "o", color=orange, markerfacecolor=colour("paper"), clip_on=False, zorder=4)
            axes.plot(*witness[-1], "D", color=orange, clip_on=False, zorder=4)


def _by_step(values: Floats) -> Floats:
    return np.column_stack([np.arange(len(values)), values])


def _thinned(points: Floats) -> Floats:
    return points[np.unique(np.linspace(0, len(points) - 1, _POINTS).round().astype(int))]


def _legend(figure: Figure) -> Legend:
    found = (zip(*axes.get_legend_handles_labels(), strict=True) for axes in figure.axes)
    return {label: handle for pairs in found for handle, label in pairs}
