"""Figures of how far sensor error moves each control: row by row along a log, and sensor by sensor."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from stache_verify.kernel.arrays import Floats, Ints
from stache_verify.report.figures.charts import Draw, Legend, panels
from stache_verify.report.figures.palette import colour
from stache_verify.report.text import clip

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SPANS = 150  # a log with more rows than this is grouped into this many bars, each showing its rows' largest value
_SHADES = ("paper", "blue-tint", "blue-fill", "orange-tint")  # for 0-25%, 25-50%, ... of the largest move


def brackets_along(
    lines: Ints, unit: str, brackets: Mapping[str, tuple[Floats, Floats]], limits: Mapping[str, float]
) -> Draw:
    """A panel for each control, with the largest move found and the proved bound on it, in each row of the log.

    `brackets` maps a control to those two arrays, and `limits` maps it to its action tolerance.
    """

    def draw(figure: Figure) -> Legend:
        starts, keys = np.unique(np.arange(_SPANS) * len(lines) // _SPANS), Legend()
        edges, size = np.append(starts, len(lines)) + 0.5, (380, 64) if len(brackets) > 2 else (380, 130)
        for axes, (name, ends) in zip(panels(figure, size, len(brackets), (56, 44)), brackets.items(), strict=True):
            found, proved = (np.maximum.reduceat(end, starts) for end in ends)
            known = np.isfinite(proved)
            top = 1.05 * max(found.max(), proved[known].max(initial=0), limits.get(name, 0)) or 1.0
            for label, heights, role in (
                ("no limit proved", top * ~known, "rule"),
                ("not ruled out", np.where(known, proved, 0), "orange-tint"),
                ("found", found, "blue"),
            ):
                if heights.any():
                    keys[label] = axes.stairs(heights, edges, fill=True, color=colour(role))
            if known.any():
                line = np.where(known, proved, np.nan)
                keys["proved limit"] = axes.stairs(line, edges, baseline=None, color=colour("orange"))
            if name in limits:
                keys["action tolerance"] = axes.axhline(limits[name], color=colour("ink"), linestyle="--", linewidth=1)
            axes.set(title=clip(name, 40), xlim=edges[[0, -1]], ylim=(0, top))
            axes.locator_params("x", integer=True, nbins=6)
            axes.locator_params("y", nbins=3)
            axes.xaxis.set_major_formatter(lambda x, _: f"{lines[int(x) - 1]:,}" if 1 <= x <= len(lines) else "")
            axes.spines[["top", "right"]].set_visible(False)
        for axes in figure.axes[-2:]:
            axes.set_xlabel(unit)
        return keys

    return draw


def move_grid(sensors: Sequence[str], controls: Sequence[str], moves: Floats, texts: Sequence[Sequence[str]]) -> Draw:
    """A heat map of `moves`, with a row for each sensor and a column for each control. `texts` labels the cells."""

    def draw(figure: Figure) -> None:
        (axes,) = panels(figure, (56 * len(controls), 20 * len(sensors)))
        quarters = np.minimum(moves / (moves.max() or 1) * len(_SHADES), len(_SHADES) - 1).astype(int)
        ys, xs = np.nonzero(quarters)
        axes.bar(xs, 0.92, 0.96, ys - 0.46, color=[colour(_SHADES[quarter]) for quarter in quarters[ys, xs]])
        for y, x in np.ndindex(moves.shape):
            axes.text(x, y, texts[y][x], ha="center", va="center", size=10, in_layout=False)
        axes.set(xlim=(-0.5, len(controls) - 0.5), ylim=(len(sensors) - 0.5, -0.5), frame_on=False)
        axes.set_xticks(range(len(controls)), [clip(name, 24) for name in controls], rotation=30, ha="left")
        axes.set_yticks(range(len(sensors)), [clip(name, 32) for name in sensors])
        axes.tick_params(length=0, labelbottom=False, labeltop=True, labelsize=11, labelcolor=colour("ink"))

    return draw
