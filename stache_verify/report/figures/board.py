"""Panels of squares, on which maps and slices of a grid are drawn.

A figure may have thirty panels and a page dozens of figures, and matplotlib's `Axes` are too slow for so many. So the
panels are drawn on the figure itself, in points from its top left, and each layer is one shape across all panels.
A mask is indexed [panel, down, across].
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, PathPatch
from matplotlib.path import Path
from matplotlib.text import Text
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import Affine2D

from stache_verify.kernel.arrays import Array, Floats, Mask
from stache_verify.report.figures.charts import POINTS_PER_INCH, Legend
from stache_verify.report.figures.palette import colour
from stache_verify.report.figures.slices import BinnedAxis
from stache_verify.report.figures.svg import RULER, text_width
from stache_verify.report.text import clip
from stache_verify.space.factor import Factor

Ticks = list[tuple[float, str]]  # a position counted in squares from the left or the top, and its label


def lines(*strokes: Any) -> Path:
    """One path of several lines, each given by its points."""
    return Path.make_compound_path(*(Path(np.asarray(points, float)) for points in strokes))


def copies(shape: Path, origins: Floats, scales: Any = 1) -> Path:
    """One path with a copy of the shape at each origin. `scales` is one number, or an (x, y) for each origin."""
    scaled = np.asarray(shape.vertices) * np.atleast_2d(scales)[:, None]
    return Path((origins[:, None] + scaled).reshape(-1, 2), np.tile(np.asarray(shape.codes), len(origins)))


def runs(mask: Mask) -> tuple[Array, Array]:
    """The start index and the length of each run of true values along the last dimension."""
    steps = np.diff(mask.astype(np.int8), prepend=0, append=0)
    starts = np.argwhere(steps == 1)
    return starts, np.nonzero(steps == -1)[-1] - starts[:, -1]


@dataclass(frozen=True)
class Symbol:
    shape: Path  # within the square from -1 to 1
    stroke: str | None
    fill: str | None = None
    width: float = 1

    def sample(self, size: float = 10) -> Line2D:
        """The symbol as a legend entry. It is flipped, because y points up in a legend and down on a board."""
        marker = Path(np.asarray(self.shape.vertices) * [1, -1], self.shape.codes)
        paints: dict[str, Any] = {"mec": colour(self.stroke), "mfc": colour(self.fill), "mew": min(self.width, 2)}
        return Line2D([], [], linestyle="", marker=marker, markersize=size, **paints)


SQUARE = Path.unit_rectangle()
RING = Symbol(Path.unit_circle(), "ink", width=2)
DIAMOND = Symbol(Path.unit_regular_polygon(4), "paper", "orange", 0.6)
SLASH = Symbol(lines([(-1, 1), (1, -1)]), "orange")
DASH = Symbol(lines([(-1, 0), (1, 0)]), "blue")
DOT = Symbol(DIAMOND.shape, None, "wall")


def swatch(fill: str | None, stroke: str | None = None) -> Patch:
    return Patch(facecolor=colour(fill), edgecolor=colour(stroke))


class Board:
    """A grid of panels. Later layers lie on top. A layer with a `label` joins the legend, unless it is empty."""

    def __init__(
        self, figure: Figure, shape: tuple[int, ...], square: tuple[float, float], columns: int, gap: float = 14
    ) -> None:
        self.shape, self.square, self.columns = shape, np.array(square), min(columns, shape[0])
        self.panel_size = self.square * (shape[2], shape[1])
        self.origins = np.column_stack(np.divmod(range(shape[0]), self.columns)[::-1]) * (self.panel_size + gap)
        width, height = self.origins.max(axis=0) + self.panel_size
        figure.set_size_inches(width / POINTS_PER_INCH, height / POINTS_PER_INCH)
        self.figure, self.size = figure, (width, height)
        self._transform = Affine2D().scale(1 / width, -1 / height).translate(0, 1) + figure.transFigure
        self.legend: Legend = {}
        self.add(copies(SQUARE, self.origins, self.panel_size), "panel", "rule", name="panels")

    def add(self, path: Path, fill: str | None, stroke: str | None, width: float = 1, name: str | None = None) -> None:
        if len(path):
            paints: dict[str, Any] = {"fc": colour(fill), "ec": colour(stroke), "lw": width}
            self.figure.add_artist(PathPatch(path, **paints, capstyle="round", gid=name, transform=self._transform))

    def corners(self, places: Array) -> Floats:
        """The top left corner of each square, given as (panel, down, across)."""
        return self.origins[places[:, 0]] + places[:, :0:-1] * self.square

    def centres(self, mask: Mask) -> Floats:
        return self.corners(np.argwhere(mask)) + self.square / 2

    def fill(self, mask: Mask, fill: str, *, label: str = "", name: str | None = None) -> None:
        starts, lengths = runs(mask)
        sizes = np.column_stack([lengths, np.ones(len(lengths))]) * self.square
        self.add(copies(SQUARE, self.corners(starts), sizes), fill, None, name=name)
        if label and mask.any():
            self.legend[label] = swatch(fill, "rule")

    def outline(self, mask: Mask, stroke: str, width: float = 1) -> None:
        level, level_lengths = runs(np.diff(mask, axis=1, prepend=False, append=False))
        upright, upright_lengths = runs(np.diff(mask, axis=2, prepend=False, append=False).transpose(0, 2, 1))
        starts = self.corners(np.concatenate([level, upright[:, [0, 2, 1]]]))
        lengths = np.concatenate([np.outer(level_lengths, (1, 0)), np.outer(upright_lengths, (0, 1))])
        self.add(copies(lines([(0, 0), (1, 1)]), starts, lengths * self.square), None, stroke, width)

    def rules(self) -> None:
        """Draw the lines between the squares."""
        (width, height), (_, down, across) = self.panel_size, self.shape
        level = ([(0, y), (width, y)] for y in np.linspace(0, height, down + 1))
        upright = ([(x, 0), (x, height)] for x in np.linspace(0, width, across + 1))
        self.add(copies(lines(*level, *upright), self.origins), None, "rule", 0.6)

    def stamp(self, points: Floats, symbol: Symbol, radius: Any, *, label: str = "", name: str | None = None) -> None:
        """Draw the symbol at each point. If a fill has the same label, the legend shows the symbol on that fill."""
        self.add(copies(symbol.shape, points, radius), symbol.fill, symbol.stroke, symbol.width, name)
        if label and len(points):
            sample = symbol.sample(3 if symbol is DOT else 7 if label in self.legend else 11)
            self.legend[label] = (self.legend[label], sample) if label in self.legend else sample

    def write(self, point: Iterable[float], text: str, size: float, role: str = "ink", **options: Any) -> Text:
        """Write text at a point. Text that may reach outside the panels needs `in_layout=True`, or it is cropped."""
        options = {"ha": "center", "va": "center_baseline", "rotation_mode": "anchor", "in_layout": False, **options}
        x, y = point
        return self.figure.text(x, y, text, transform=self._transform, size=size, color=colour(role), **options)

    def measure(self, text: Text) -> Floats:
        """The text's width and height."""
        return np.array(text.get_window_extent(RULER).size)

    def title(self, panel: int, text: str, *, bold: bool = True, at_right: bool = False) -> None:
        (left, top), (width, height) = self.origins[panel], self.panel_size
        point = (left + width + 13, top + height / 2) if at_right else (left + width / 2, top - 10)
        options = {"weight": "bold" if bold else "normal", "rotation": 90 * at_right}
        self.write(point, text, 10.5, "ink" if bold else "muted", in_layout=True, **options)

    def label_side(self, side: int, name: str, ticks: Ticks) -> None:
        """Write an axis's name and ticks. Side 0 is below the panels, and side 1 is to their left."""
        (width, height), starts = self.size, np.unique(self.origins[:, side])
        crowded = len(ticks) * max(len(label) for _, label in ticks) > self.panel_size[0] / 6
        placing: dict[str, Any] = {"ha": "right"} if side else {"ha": "right", "rotation": 40} if crowded else {}
        places = [(start + at * self.square[side], label) for start in starts for at, label in ticks]
        texts = [
            self.write((-5, at) if side else (at, height + 11), label, 10, "muted", **placing) for at, label in places
        ]
        # Laying out a text is slow, so only the widest label and the two outermost decide how much room is needed.
        widest = max(texts[: len(ticks)], key=lambda text: text_width(text.get_text(), text.get_fontproperties()))
        room = self.measure(widest)[1 - side] + 18
        point = (-room, height / 2) if side else (width / 2, height + room)
        self.write(point, clip(name, 30), 12, weight="bold", rotation=90 * side, in_layout=True)
        for text in (texts[0], widest, texts[-1]):
            text.set_in_layout(True)

    def label_factor(self, side: int, factor: Factor, axis: BinnedAxis, *, rising: bool = False) -> None:
        """Label an axis with as many of the factor's values as fit. If `rising`, the first is at the bottom."""
        codes = int(axis.starts[0]), int(axis.stops[-1])
        # Evenly spaced numbers get ticks at round values. Other factors get them at every 1st, 2nd or 5th value, etc.
        low, high = (float(factor.number(code)) if factor.on_grid else code for code in codes)
        spacing = 20 if factor.labels or side else 36 if factor.fractional or high >= 100 else 24
        whole = not (factor.on_grid and factor.fractional)
        locator = MaxNLocator(max(self.panel_size[side] // spacing, 2), steps=[1, 2, 5, 10], integer=whole)
        slack = 1e-9 * (high - low)
        values = [value for value in locator.tick_values(low, high) if low - slack <= value <= high + slack] or [low]
        bin_edges = np.append(axis.starts, codes[1] + 1) - 0.5
        places = np.interp(np.interp(values, (low, high), codes), bin_edges, range(len(bin_edges)))
        labels = [f"{value:z.12g}" if factor.on_grid else _short(factor.value(round(value))) for value in values]
        self.label_side(side, factor.name, list(zip(len(axis) - places if rising else places, labels, strict=True)))


def _short(value: object) -> str:
    """A long label loses its middle, since labels often differ at the end. A number is never cut."""
    return clip(f"{value[:7]}…{value[-6:]}" if isinstance(value, str) and len(value) > 14 else value, 30)
