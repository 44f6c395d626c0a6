"""Figures of a plant: its runs in phase planes and over time, and the starts that are proved safe or failing.

The "proved set" is the states that the proof allows runs to reach. A "limit" is a number that the property compares a
variable with, such as 0.2 in `angle < 0.2`.
"""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.patches import PathPatch, Rectangle

from stache_verify.domains.plant.plant import Plant, as_floats
from stache_verify.kernel.arrays import Floats
from stache_verify.report.figures.board import SQUARE, copies, runs
from stache_verify.report.figures.charts import Legend, panels
from stache_verify.report.figures.palette import colour
from stache_verify.report.text import clip
from stache_verify.results.plant import DrawnRun, Scene, StartShare

MOST_FACTORS = 6
_PLANE_SIZE, _TIME_SIZE, _GAP = (340, 260), (340, 150), (90, 55)
_POINTS = 500  # the most points drawn for one line
_PIXEL = 2  # the proved set is drawn in squares this many points wide, rounded outward
_FAR = 25  # a limit is left out if it is further from the drawn values than this many times their range
_LIMITS: dict[str, Any] = {"label": "the property's limits", "gid": "limits", "zorder": 3}


class PlantFigures:
    """Draws the runs for one property, with the factors that the property names first.

    If `proved`, the shaded set contains every run. Otherwise it shows only how far the unfinished proof got.
    """

    def __init__(self, plant: Plant, scene: Scene, proved: bool) -> None:
        self.plant, self.scene, self.width = plant, scene, len(plant.space)
        self.named = [column for column in scene.named if column < self.width]
        self.columns = list(dict.fromkeys([*self.named, *range(self.width)]))[:MOST_FACTORS]
        self._shade = (
            ("green-tint", "proved to contain every run") if proved else ("sand-fill", "as far as the proof got")
        )
        self._runs = [*scene.runs, *filter(None, [scene.witness])]
        self._period = float(plant.period)
        self._tube_steps = 0 if scene.tube is None else (len(scene.tube[0]) - 1) / scene.slots
        self._last = max([1, self._tube_steps, *(run.steps[-1] for run in self._runs)])

    def planes(self, figure: Figure) -> Legend:
        """Phase planes of the property's factors, two by two. One that is left over is drawn against its `_partner`."""
        scene, named = self.scene, self.named[:MOST_FACTORS] or self.columns
        named = [*named, self._partner(named[-1])]
        pairs = [[a, b] for a, b in zip(named[::2], named[1::2], strict=False)]
        for axes, pair in zip(panels(figure, _PLANE_SIZE, len(pairs), _GAP), pairs, strict=True):
            across, up = self._show_factor(axes, "x", pair[0]), self._show_factor(axes, "y", pair[1])
            self._plane_limits(axes, across, up)
            if scene.boxes is not None:
                _fill(axes, scene.boxes[0][:, pair], scene.boxes[1][:, pair], *self._shade)
            low, high = (ends[0, pair] for ends in scene.initial)
            start = Rectangle(tuple(low), *(high - low), fill=False, edgecolor=colour("ink"), linewidth=1.5, zorder=3)
            axes.add_artist(start).set(label="initial box", gid="initial box")
            self._lines(axes, [run.states[:, pair] for run in self._runs])
        return _legend(figure)

    def over_time(self, figure: Figure) -> Legend:
        scene = self.scene
        for axes, column in zip(panels(figure, _TIME_SIZE, len(self.columns), _GAP), self.columns, strict=True):
            self._show_time(axes, self._show_factor(axes, "y", column))
            if scene.tube is not None:
                ends = np.arange(len(scene.tube[0])) / scene.slots + (0 if self.plant.continuous else 0.5)
                starts = ends - 1 / scene.slots
                ends[-1] = self._last if scene.lasting else ends[-1]
                low, high = (
                    self._timed(at, side[:, column]) for at, side in zip((starts, ends), scene.tube, strict=True)
                )
                _fill(axes, low, high, *self._shade)
            self._lines(axes, [self._timed(run.steps, run.states[:, column]) for run in self._runs])
        return _legend(figure)

    def margins(self, figure: Figure) -> Legend:
        """Plot each run's distance from failing. Unlike the other figures, this shows a limit on a sum of factors."""
        (axes,) = panels(figure, _TIME_SIZE, 1, _GAP)
        lines = [self._timed(run.steps, np.where(np.isfinite(run.margins), run.margins, np.nan)) for run in self._runs]
        self._show_time(axes, _show_range(axes, "y", "margin", np.append(np.vstack(lines)[:, 1], 0), [0]))
        self._lines(axes, lines)
        return _legend(figure)

    def answers(self, figure: Figure) -> Legend:
        """What the policy gave in the simulated runs. Each answer is held until the next decision."""

        def held(run: DrawnRun, column: int) -> Floats:
            steps = np.minimum(np.arange(1, 2 * len(run.answers) + 1) // 2, run.steps[-1])
            return self._timed(steps, np.repeat(run.answers[:, column], 2))

        names = self.plant.answer_names[:MOST_FACTORS]
        for column, axes in enumerate(panels(figure, _TIME_SIZE, len(names), _GAP)):
            lines = [held(run, column) for run in self._runs]
            limits = self._limits(self.plant.clock + 1 + column)
            self._show_time(axes, _show_range(axes, "y", names[column], np.vstack(lines)[:, 1], limits))
            self._lines(axes, lines)
        return _legend(figure)

    def _partner(self, column: int) -> int:
        """The factor to plot this one against: the one that best predicts its change in the runs, usually its speed."""
        others = [other for other in range(self.width) if other != column]
        used = self.plant.next.select([self.plant.next.results[column]]).used
        spread = np.ptp(np.vstack([*self.scene.initial, *(run.states for run in self._runs)]), axis=0)
        changes = [(np.diff(run.states[:, column]), run.states[1:]) for run in self._runs]
        likeness = np.abs(sum(change @ states for change, states in changes)) / np.maximum(spread, 1e-9)
        return max(others, key=lambda other: (other in used, likeness[other]))

    def _limits(self, column: int) -> list[float]:
        return [limit for own, limit in self.scene.limits if own == column]

    def _timed(self, steps: Floats, values: Floats) -> Floats:
        return np.column_stack([steps * self._period, values])

    def _show_factor(self, axes: Axes, side: str, column: int) -> list[float]:
        scene = self.scene
        drawn = [*scene.initial, *(run.states for run in self._runs), *(scene.tube or ()), *(scene.boxes or ())]
        values = np.concatenate([part[:, column] for part in drawn])
        return _show_range(axes, side, self.plant.names[column], values, self._limits(column))

    def _show_time(self, axes: Axes, limits: list[float]) -> None:
        """Put the time on the x axis, and draw the limits for as long as `when` may hold."""
        timed = self.plant.timed
        axes.set(xlabel="time" if timed else "step", xlim=(0, self._last * self._period))
        axes.locator_params("x", integer=not timed)
        steps, applies = self.scene.applies
        for (_, first), length in zip(*runs(applies[None]), strict=True):
            start, end = steps[first], self._last if first + length == len(steps) else steps[first + length - 1]
            for limit in limits:
                marker = "o" if end - start < 0.02 * self._last else ""  # a limit that applies only for a moment
                line = self._timed(np.array([start, end]), np.full(2, limit)).T
                axes.plot(*line, marker=marker, markersize=3, color=colour("red"), clip_on=False, **_LIMITS)

    def _plane_limits(self, axes: Axes, across: list[float], up: list[float]) -> None:
        """Draw the limits as lines, or as a rectangle if each axis has two. Dashed, unless they apply at all times."""
        style: dict[str, Any] = {"color": colour("red"), **_LIMITS}
        if not self.scene.applies[1].all():
            style |= {"linestyle": "--", "label": "the property's limits, while `when` holds"}
        boxed = len(across) == len(up) == 2
        for limit in across:
            axes.plot([limit] * 2, up if boxed else axes.get_ylim(), **style)
        for limit in up:
            axes.plot(across if boxed else axes.get_xlim(), [limit] * 2, **style)

    def _lines(self, axes: Axes, lines: list[Floats]) -> None:
        """Draw `lines`: one for each simulated run, followed by one for the witness if there is a witness."""
        if sampled := lines[: len(self.scene.runs)]:
            collection = LineCollection(list(map(_thinned, sampled)), color=colour("blue"), linewidth=0.6)
            axes.add_collection(collection, autolim=False).set(label="simulated runs", gid="sample runs")
        for witness in lines[len(sampled) :]:
            orange = colour("orange")
            axes.plot(*_thinned(witness).T, color=orange, label="the witness", gid="witness", zorder=4)
            axes.plot(*witness[0], "o", color=orange, markerfacecolor=colour("paper"), clip_on=False, zorder=4)
            axes.plot(*witness[-1], "D", color=orange, clip_on=False, zorder=4)


def safe_starts(plant: Plant, share: StartShare, figure: Figure) -> Legend:
    """Draw the starts that are proved safe or failing, over the two variables that the search split most finely.

    The other variables are fixed at the middles of their initial ranges.
    """
    low, high = as_floats(plant.initial)
    boxes = [np.hstack(own) if own else np.zeros((0, 2 * len(low))) for own in (share.safe, share.failing)]
    widths = np.subtract(*np.split(np.vstack(boxes), 2, axis=1)[::-1]).sum(axis=0)
    pair = sorted(np.argsort(np.where(high > low, widths / np.maximum(high - low, 1e-300), np.inf))[:2].tolist())
    (axes,) = panels(figure, _PLANE_SIZE, 1, _GAP)
    for side, column in zip("xy", pair, strict=False):
        _show_range(axes, side, plant.names[column], np.array([low[column], high[column]]), [])
    shades = ("green-tint", "starts that are proved safe"), ("red", "starts that are proved to fail")
    for own, shade in zip(boxes, shades, strict=True):
        first, last = np.split(own, 2, axis=1)
        through = np.delete((first <= (low + high) / 2) & ((low + high) / 2 <= last), pair, axis=1).all(axis=1)
        first, last = first[through][:, pair], last[through][:, pair]
        if len(pair) == 1:  # a single variable is drawn as a band
            first, last = np.insert(first, 1, 0, axis=1), np.insert(last, 1, 1, axis=1)
        _fill(axes, first, last, *shade)
    axes.yaxis.set_visible(len(pair) == 2)
    return _legend(figure)


def _show_range(axes: Axes, side: str, name: str, values: Floats, limits: list[float]) -> list[float]:
    """Fit the "x" or "y" axis to the values and to the limits that are near them. Returns the limits that it shows."""
    low, high = values[np.isfinite(values)].min(), values[np.isfinite(values)].max()
    room = _FAR * (high - low) or math.inf
    limits = [limit for limit in limits if low - room <= limit <= high + room]
    low, high = min([low, *limits]), max([high, *limits])
    margin = max(0.06 * (high - low), 1e-4 * abs(low)) or 1
    axes.set(**{f"{side}label": clip(name, 24), f"{side}lim": (low - margin, high + margin)})
    axes.locator_params(side, nbins=6)  # type: ignore[arg-type]
    return limits


def _fill(axes: Axes, low: Floats, high: Floats, fill: str, label: str) -> None:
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
    axes.add_artist(
        PathPatch(strips, transform=axes.transAxes, fc=colour(fill), ec="none", label=label, gid="proved set")
    )


def _thinned(points: Floats) -> Floats:
    return points[np.unique(np.linspace(0, len(points) - 1, _POINTS).round().astype(int))]


def _legend(figure: Figure) -> Legend:
    found = (zip(*axes.get_legend_handles_labels(), strict=True) for axes in figure.axes)
    return {label: handle for pairs in found for handle, label in pairs}
