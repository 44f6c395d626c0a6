"""A drawing as PNG or PDF, through matplotlib, which brings its own font."""

import io
import warnings
from typing import Any

from matplotlib import patches, style
from matplotlib.figure import Figure
from matplotlib.path import Path

from stache_verify.report.figures.drawing import COLOURS, Circle, Drawing, Placed, Text
from stache_verify.report.figures.svg import FILE_MARGIN

_POINTS_PER_INCH = 72  # so that a point, matplotlib's unit for type and lines, is one pixel of the drawing
_SCALE = 2
_TRUE_TYPE = 42  # journals refuse the Type 3 fonts that matplotlib embeds by default
_ALIGNMENT = {"start": "left", "middle": "center", "end": "right"}


def rendered(drawing: Drawing, kind: str, description: str = "") -> bytes:
    """`kind` is "png" or "pdf". The file holds no date, so the same drawing gives the same bytes."""
    about = {"Software": None, "Description": description}
    if kind == "pdf":
        about = {"Creator": None, "Producer": None, "CreationDate": None, "Subject": description}
    width, height = drawing.width + 2 * FILE_MARGIN, drawing.height + 2 * FILE_MARGIN
    with style.context(["default", {"pdf.fonttype": _TRUE_TYPE}]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure((width / _POINTS_PER_INCH, height / _POINTS_PER_INCH), dpi=_POINTS_PER_INCH * _SCALE)
        axes = figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(height, 0))
        axes.set_axis_off()
        _draw(axes, drawing, FILE_MARGIN, FILE_MARGIN)
        figure.savefig(file := io.BytesIO(), format=kind, metadata=about)
    return file.getvalue()


def _draw(axes: Any, drawing: Drawing, left: float, top: float) -> None:
    for shape in drawing.shapes:
        if isinstance(shape, Placed):
            _draw(axes, shape.drawing, left + shape.x, top + shape.y)
            continue
        if isinstance(shape, Text):
            _write(axes, shape, left + shape.x, top + shape.y)
            continue
        paint: dict[str, Any] = {"fc": _colour(shape.fill), "ec": _colour(shape.stroke), "lw": shape.width}
        if isinstance(shape, Circle):
            axes.add_artist(patches.Circle((left + shape.x, top + shape.y), shape.radius, **paint))
        elif shape.lines:
            lines = ([*line, line[0]] if shape.fill else line for line in shape.lines)
            path = Path.make_compound_path(*(Path([(left + x, top + y) for x, y in line]) for line in lines))
            # Snapped to pixels, a dot's short line would have no length, and vanish.
            axes.add_artist(patches.PathPatch(path, capstyle="round", joinstyle="round", snap=False, **paint))


def _write(axes: Any, text: Text, x: float, y: float) -> None:
    drop = 0.35 * text.size
    axes.text(
        *((x + drop, y) if text.upright else (x, y + drop)),
        text.text,
        size=text.size,
        color=_colour(text.fill),
        weight="bold" if text.bold else "normal",
        ha=_ALIGNMENT[text.anchor],
        rotation=90 * text.upright,
        rotation_mode="anchor",
        parse_math=False,
        zorder=1,  # as for patches, so that shapes stack in their order
    )


def _colour(role: str | None) -> str:
    return "none" if role is None else COLOURS[role][0]
