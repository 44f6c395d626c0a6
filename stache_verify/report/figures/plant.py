"""A plant's runs in the plane of two factors, and each factor over time: the proved set, the limits and a witness."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from stache_verify.report.figures.drawing import (
    Circle,
    Drawing,
    Key,
    Outline,
    Point,
    Shape,
    Text,
    box,
    diamond,
    side_by_side,
    swatch,
    text_width,
)
from stache_verify.report.figures.ticks import TICK_SIZE
from stache_verify.report.markup import clip
from stache_verify.results.plant import Scene
from stache_verify.space.arrays import Floats

MOST_FACTORS = 6
_WIDTH, _PLANE_HEIGHT, _TIME_HEIGHT = 340, 260, 150
_POINTS = 500  # of one line
_PIXEL = 2  # the proved set is drawn on a raster this fine, rounded outward
_FAR = 25  # a limit is drawn unless all the rest would shrink to less than one such part of the panel


@dataclass(frozen=True)
class _Axis:
    name: str
    low: float
    high: float

    def share(self, values: Floats) -> Floats:
        return np.clip((np.asarray(values) - self.low) / (self.high - self.low), 0, 1)

    def ticks(self, whole: bool = False) -> list[float]:
        rough = max((self.high - self.low) / 6, 1 if whole else 0)
        power = 10.0 ** math.floor(math.log10(rough))
        stride = next(digit * power for digit in (1, 2, 5, 10) if digit * power >= rough)
        return [n * stride for n in range(math.ceil(self.low / stride), math.floor(self.high / stride) + 1)]


class _Panel:
    """Two axes, and the way from their values to pixels."""

    def __init__(self, across: _Axis, up: _Axis, height: int) -> None:
        self.across, self.up, self.height = across, up, height
        self.left = 26 + max(46, *(text_width(f"{tick:.6g}", TICK_SIZE) for tick in up.ticks()))
        self.drawing = Drawing(self.left + _WIDTH + 12, height + 40)

    def points(self, xs: Floats, ys: Floats) -> list[Point]:
        across, up = self.left + _WIDTH * self.across.share(xs), self.height * (1 - self.up.share(ys))
        return list(zip(across.tolist(), up.tolist(), strict=True))

    def line(self, xs: Floats, ys: Floats) -> list[Point]:
        kept = np.unique(np.linspace(0, len(xs) - 1, _POINTS).round().astype(int))
        return self.points(xs[kept], ys[kept])

    def rectangle(self, low: Sequence[float], high: Sequence[float]) -> list[Point]:
        return self.points(
            np.array([low[0], high[0], high[0], low[0], low[0]]), np.array([low[1], low[1], high[1], high[1], low[1]])
        )

    def fill(self, low: Floats, high: Floats, colour: str) -> None:
        """The union of (n, 2) boxes, as a strip for each run of pixels in a row."""
        shape = np.array([_WIDTH, self.height]) // _PIXEL
        first, last = (
            np.column_stack((self.across.share(e[:, 0]), self.up.share(e[:, 1]))) * shape for e in (low, high)
        )
        first = np.minimum(np.floor(first), shape - 1).astype(int)
        last = np.maximum(np.ceil(last).astype(int), first + 1)
        counts = np.zeros(shape + 2, int)
        for xs, ys, sign in ((first, first, 1), (last, last, 1), (first, last, -1), (last, first, -1)):
            np.add.at(counts, (xs[:, 0] + 1, ys[:, 1]), sign)
        covered = counts.cumsum(axis=0).cumsum(axis=1) > 0
        edges = np.argwhere(np.diff(covered, axis=0).T).reshape(-1, 2, 2) * _PIXEL
        strips = [box(self.left + a, self.height - y - _PIXEL, b - a, _PIXEL) for (y, a), (_, b) in edges.tolist()]
        self.drawing.add(Outline(strips, colour, name="proved set"))

    def limits(self, across: Sequence[float], up: Sequence[float]) -> None:
        (x0, x1), (y0, y1) = (self.across.low, self.across.high), (self.up.low, self.up.high)
        lines = [self.points(np.array([x, x]), np.array([y0, y1])) for x in across if x0 <= x <= x1]
        lines += [self.points(np.array([x0, x1]), np.array([y, y])) for y in up if y0 <= y <= y1]
        self.drawing.add(Outline(lines, stroke="red", width=1.5, name="limits"))

    def runs(self, runs: Sequence[tuple[Floats, Floats]]) -> None:
        self.drawing.add(Outline([self.line(*run) for run in runs], stroke="blue", width=0.6, name="sample runs"))

    def witness(self, xs: Floats, ys: Floats) -> None:
        line = self.line(xs, ys)
        self.drawing.add(Outline([line], stroke="orange", width=1.6, name="witness"))
        self.drawing.add(Circle(*line[0], 3.5, "paper", "orange", 1.6), diamond(*line[-1], 6))

    def framed(self, counts_steps: bool = False) -> Drawing:
        left, floor, add = self.left, self.height, self.drawing.add
        add(Outline([box(left, 0, _WIDTH, floor)], stroke="rule"))
        for tick in self.across.ticks(counts_steps):
            x = left + _WIDTH * float(self.across.share(np.array(tick)))
            add(Outline([[(x, floor), (x, floor + 4)]], stroke="muted"))
            add(Text(x, floor + 12, f"{tick:.6g}", TICK_SIZE, "middle", "muted"))
        for tick in self.up.ticks():
            y = floor * (1 - float(self.up.share(np.array(tick))))
            add(Outline([[(left - 4, y), (left, y)]], stroke="muted"))
            add(Text(left - 7, y, f"{tick:.6g}", TICK_SIZE, "end", "muted"))
        add(Text(left + _WIDTH / 2, floor + 31, clip(self.across.name, 40), anchor="middle", bold=True))
        add(Text(8, floor / 2, clip(self.up.name, 20), anchor="middle", bold=True, upright=True))
        return self.drawing


class PlantFigures:
    """`witness` holds its states. Unless the property is `proved`, the set is only as far as the proof got."""

    def __init__(self, names: Sequence[str], scene: Scene, witness: Floats | None, proved: bool) -> None:
        self.scene, self.witness, self.proved = scene, witness, proved
        limited = [column for column, _ in scene.limits]
        self.columns = sorted(list(dict.fromkeys([*limited, *range(len(names))]))[:MOST_FACTORS])
        self._axes = {column: self._axis(names[column], column) for column in self.columns}
        self._colour = "green-tint" if proved else "sand-fill"

    def planes(self) -> Drawing | None:
        """Neighbours are paired, since a quantity is mostly followed by its speed."""
        if len(self.columns) < 2:
            return None
        paired = [*self.columns, self.columns[0]] if len(self.columns) % 2 else self.columns
        pairs = zip(paired[::2], paired[1::2], strict=True)
        return self._together([self._plane([a, b]) for a, b in pairs], self.scene.boxes is not None, planes=True)

    def over_time(self) -> Drawing:
        return self._together(list(map(self._course, self.columns)), self.scene.tube is not None, planes=False)

    def _axis(self, name: str, column: int) -> _Axis:
        scene = self.scene
        drawn = [*scene.initial, *scene.runs, *(scene.tube or ()), *(scene.boxes or ())]
        values = np.concatenate(
            [part[:, column] for part in (drawn if self.witness is None else [*drawn, self.witness])]
        )
        values = values[np.isfinite(values)]
        low, high = values.min(), values.max()
        room = _FAR * (high - low) or math.inf
        ends = [low, high, *(limit for limit in self._limits(column) if low - room <= limit <= high + room)]
        margin = max(0.06 * (max(ends) - min(ends)), 1e-4 * abs(low)) or 1
        return _Axis(name, min(ends) - margin, max(ends) + margin)

    def _limits(self, column: int) -> list[float]:
        return [limit for own, limit in self.scene.limits if own == column]

    def _plane(self, pair: list[int]) -> Drawing:
        scene, panel = self.scene, _Panel(self._axes[pair[0]], self._axes[pair[1]], _PLANE_HEIGHT)
        if scene.boxes is not None:
            panel.fill(*_usable(scene.boxes[0][:, pair], scene.boxes[1][:, pair]), self._colour)
        panel.runs([tuple(run[:, pair].T) for run in scene.runs])
        start = panel.rectangle(*(ends[0, pair].tolist() for ends in scene.initial))
        panel.drawing.add(Outline([start], stroke="ink", width=1.5, name="initial box"))
        panel.limits(*map(self._limits, pair))
        if self.witness is not None:
            panel.witness(*self.witness[:, pair].T)
        return panel.framed()

    def _course(self, column: int) -> Drawing:
        scene = self.scene
        lengths = [len(part) for part in (*scene.runs, *(scene.tube or ()), self.witness) if part is not None]
        last = max(2, *lengths) - 1 if lengths else 1
        panel = _Panel(_Axis("step", 0, last), self._axes[column], _TIME_HEIGHT)
        if scene.tube is not None:
            low, high = (ends[:, column] for ends in scene.tube)
            steps = np.arange(len(low))
            before, after = (steps - 0.5, steps + 0.5) if len(steps) > 1 else (np.zeros(1), np.full(1, last))
            panel.fill(*_usable(np.column_stack((before, low)), np.column_stack((after, high))), self._colour)
        panel.runs([(np.arange(len(run), dtype=float), run[:, column]) for run in scene.runs])
        panel.limits((), self._limits(column))
        if self.witness is not None:
            panel.witness(np.arange(len(self.witness), dtype=float), self.witness[:, column])
        return panel.framed(counts_steps=True)

    def _together(self, panels: list[Drawing], filled: bool, planes: bool) -> Drawing:
        whole = side_by_side([("", panel) for panel in panels])
        whole.add_legend(self._keys(filled, planes))
        return whole

    def _keys(self, filled: bool, planes: bool) -> Iterator[Key]:
        if filled:
            yield "proved to contain every run" if self.proved else "as far as the proof got", swatch(self._colour)
        if planes:
            yield "initial box", swatch(None, "ink")
        if self.scene.runs:
            yield _line_key("simulated runs", "blue")
        if any(self._axes[c].low <= limit <= self._axes[c].high for c, limit in self.scene.limits if c in self._axes):
            yield _line_key("the property's limits", "red")
        if self.witness is not None:
            yield _line_key("the witness", "orange")


def _usable(low: Floats, high: Floats) -> tuple[Floats, Floats]:
    kept = (low <= high).all(axis=1)
    return low[kept], high[kept]


def _line_key(label: str, colour: str) -> Key:
    def sample(x: float, y: float) -> list[Shape]:
        return [Outline([[(x - 8, y), (x + 8, y)]], stroke=colour, width=1.6)]

    return label, sample
