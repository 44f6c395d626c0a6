"""Bar charts. Each bar is labelled with its value, so a chart can be read without telling colours apart.

Terminal summaries load this module, so it does not import matplotlib: it only calls methods of the figure it is given.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from stache_verify.report.figures.palette import colour
from stache_verify.report.text import clip

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

POINTS_PER_INCH = 72  # sizes are given in points, and a point is one pixel of the page
Legend = dict[str, Any]  # by label: a matplotlib artist to show as the sample, or a tuple of them to overlay
Draw = Callable[["Figure"], Legend | None]

_ROW = 26
_NOTED_COLUMNS = 16  # with more upright bars than this, `Bar.note` is written only on bars that are not blue


@dataclass(frozen=True)
class Bar:
    label: str
    value: float
    note: str = ""  # written at the end of the bar
    colour: str = "blue"
    hollow: bool = False  # draw only its outline, as for a value that is missing or only a lower bound
    error: float = 0  # half the length of its error bar
    up_to: float = 0  # if past `value`, an outline continues the bar this far: the part that is undecided


def panels(figure: Figure, size: tuple[float, float], count: int = 1, gap: tuple[float, float] = (0, 0)) -> list[Axes]:
    """Add `count` empty axes of this size, two to a row. `gap` is the room between them, across and down."""
    columns, rows = min(count, 2), (count + 1) // 2
    width, height = columns * (size[0] + gap[0]) - gap[0], rows * (size[1] + gap[1]) - gap[1]
    figure.set_size_inches(width / POINTS_PER_INCH, height / POINTS_PER_INCH)
    grid = figure.add_gridspec(rows, columns, wspace=gap[0] / size[0], hspace=gap[1] / size[1])
    return [figure.add_subplot(grid[index]) for index in range(count)]


def bars(rows: Sequence[Bar], length: float = 200) -> Draw:
    """Horizontal bars from zero; negative ones go left."""
    return titled_bars({"": rows}, length)


def titled_bars(charts: Mapping[str, Sequence[Bar]], length: float) -> Draw:
    """Horizontal bar charts side by side, each under its title. They must have the same row labels."""

    def draw(figure: Figure) -> None:
        size = (length, _ROW * max(map(len, charts.values())))
        for axes, (title, rows) in zip(panels(figure, size, len(charts), (110, 30)), charts.items(), strict=True):
            _horizontal_bars(axes, rows, labelled=axes is figure.axes[0])
            axes.set_title(title)

    return draw


def _horizontal_bars(axes: Axes, rows: Sequence[Bar], *, labelled: bool) -> None:
    axes.barh(range(len(rows)), [float(row.value) for row in rows], 0.6, **_paints(rows), gid="bar")
    for y, row in enumerate(rows):
        if row.error:
            axes.plot([row.value - row.error, row.value + row.error], [y, y], color=colour("ink"), clip_on=False)
        if row.up_to > max(row.value, 0):
            axes.barh(y, row.up_to - row.value, 0.6, row.value, **_paints([replace(row, colour="wall", hollow=True)]))
        end, ink = (float(max(row.up_to, row.value + row.error)), y), colour("muted" if row.hollow else "ink")
        axes.annotate(clip(row.note, 44), end, (7, 0), textcoords="offset points", va="center", color=ink)
    below, above = (float(max(0, *(sign * row.value + row.error for row in rows))) for sign in (-1, 1))
    axes.set_xlim(-below, max(above, *(row.up_to for row in rows)) or float(not below))
    _label_rows(axes, [clip(row.label, 32) for row in rows], labelled)
    axes.axvline(0, color=colour("muted"), linewidth=1, clip_on=False)


def _label_rows(axes: Axes, labels: Sequence[str], labelled: bool) -> None:
    axes.set(xticks=[], ylim=(len(labels) - 0.5, -0.5), frame_on=False)
    axes.set_yticks(*((range(len(labels)), labels) if labelled else ([], [])))
    axes.tick_params(left=False, labelsize=12, labelcolor=colour("ink"))


def _paints(rows: Sequence[Bar]) -> dict[str, Any]:
    fills = [colour("panel" if row.hollow else row.colour) for row in rows]
    return {"color": fills, "edgecolor": [colour(row.colour if row.hollow else None) for row in rows], "clip_on": False}


def columns(rows: Sequence[Bar], across: str, up: str) -> Draw:
    """Upright bars of counts. `across` and `up` name the axes. If there are many bars, only some are labelled."""

    def draw(figure: Figure) -> None:
        (axes,) = panels(figure, (min(max(52 * len(rows), 160), 780), 150))
        drawn = axes.bar(range(len(rows)), [float(row.value) for row in rows], 0.76, **_paints(rows))
        axes.bar_label(
            drawn, [row.note * (len(rows) <= _NOTED_COLUMNS or row.colour != "blue") for row in rows], padding=3
        )
        axes.set(xlabel=across, ylabel=up, xlim=(-0.6, len(rows) - 0.4), ylim=(0, max(3, *(row.value for row in rows))))
        axes.locator_params("x", integer=True, min_n_ticks=1, nbins=_NOTED_COLUMNS + 1)
        axes.locator_params("y", integer=True, nbins=4)
        axes.xaxis.set_major_formatter(lambda x, _: rows[int(x)].label if 0 <= x < len(rows) else "")
        axes.yaxis.set_major_formatter("{x:,.0f}")
        axes.spines[["top", "right"]].set_visible(False)

    return draw


def shares(parts: Sequence[Bar]) -> Draw:
    """One bar cut into parts, with a legend."""

    def draw(figure: Figure) -> Legend:
        (axes,) = panels(figure, (420, 20))
        values = [part.value for part in parts]
        drawn = axes.barh(0, values, 1, [sum(values[:index]) for index in range(len(parts))], **_paints(parts))
        axes.set(xlim=(0, sum(values) or 1), ylim=(-0.5, 0.5))
        axes.set_axis_off()
        return {f"{part.note} {part.label}": patch for part, patch in zip(parts, drawn, strict=True)}

    return draw


def set_members(
    labels: Mapping[str, str], families: Mapping[str, Sequence[Sequence[str]]], values: Sequence[Bar]
) -> Draw:
    """Which factors are in which sets: a row for each factor, a column for each set, and a dot on each member.

    `labels` names the rows, by factor. `families` holds two titled lists of sets, which are drawn side by side.
    `values` has a Shapley value for each row, or is empty.
    """

    def draw(figure: Figure) -> None:
        widths = [max(22 * len(sets), 80) for sets in families.values()] + [170] * bool(values)
        figure.set_size_inches((sum(widths) + 50) / POINTS_PER_INCH, _ROW * len(labels) / POINTS_PER_INCH)
        row = figure.subplots(
            1, len(widths), width_ratios=widths, gridspec_kw={"wspace": 25 * len(widths) / sum(widths)}
        )
        for axes, width, (title, sets), role in zip(row, widths, families.items(), ("blue", "orange"), strict=False):
            _label_rows(axes, [clip(label, 32) for label in labels.values()], labelled=axes is row[0])
            for x, members in enumerate(sets):
                held = [y for y, name in enumerate(labels) if name in members]
                axes.plot([x] * len(labels), range(len(labels)), "o", color=colour("rule"), markersize=4)
                axes.plot([x] * len(held), held, "o-", color=colour(role), markersize=12)
            axes.set_xticks(range(len(sets)), [str(number + 1) for number in range(len(sets))])
            axes.tick_params(bottom=False, labelbottom=False, labeltop=True)
            axes.set_xlim(-0.5, width / 22 - 0.5)
            axes.set_title(title if sets else f"{title}: none", pad=26, size=11 if sets else 9)
        if values:
            _horizontal_bars(row[-1], values, labelled=False)
            row[-1].set_title("Counterfactual Shapley value\n(not certified)", pad=12)

    return draw
