"""A drawing as SVG. It needs no style sheet and has no ids, so it reads the same in a page, a notebook and a file."""

from collections.abc import Sequence
from itertools import pairwise

from stache_verify.report.figures.drawing import COLOURS, Circle, Drawing, Outline, Placed, Point, Shape, Text, box
from stache_verify.report.markup import Markup, tag

PAGE_MARGIN, FILE_MARGIN = 3, 16


def svg(drawing: Drawing, label: str, *, alone: bool = False) -> Markup:
    """`alone` is for a file: with a namespace, a margin and a background."""
    margin = FILE_MARGIN if alone else PAGE_MARGIN
    width, height = round(drawing.width + 2 * margin), round(drawing.height + 2 * margin)
    background = [Outline([box(-margin, -margin, width, height)], "paper")] if alone else []
    return tag(
        "svg",
        tag("title", label) if alone else None,
        map(_element, [*background, *drawing.shapes]),
        xmlns="http://www.w3.org/2000/svg" if alone else None,
        viewBox=f"{-margin} {-margin} {width} {height}",
        width=width,
        height=height,
        role="img",
        aria_label=label,
        class_="wide" if width > 600 and not alone else None,
        font_family="system-ui, 'Segoe UI', 'DejaVu Sans', sans-serif",
        font_size=12,
        stroke_linecap="round",
        stroke_linejoin="round",
    )


def _element(shape: Shape) -> Markup | None:
    if isinstance(shape, Placed):
        return tag("g", map(_element, shape.drawing.shapes), transform=f"translate({_n(shape.x)} {_n(shape.y)})")
    if isinstance(shape, Text):
        return _text(shape)
    paint = {
        "fill": COLOURS[shape.fill][0] if shape.fill else "none",
        "stroke": shape.stroke and COLOURS[shape.stroke][0],
        "stroke_width": None if shape.width == 1 else _n(shape.width),
    }
    if isinstance(shape, Circle):
        return tag("circle", cx=_n(shape.x), cy=_n(shape.y), r=_n(shape.radius), **paint)
    path = "".join(_path(line) + ("z" if shape.fill else "") for line in shape.lines)
    return tag("path", d=Markup(path), data_name=shape.name, **paint) if path else None


def _text(text: Text) -> Markup:
    # The baseline is placed by hand: not every program that reads SVG knows `dominant-baseline`.
    return tag(
        "text",
        text.text,
        x=_n(text.x),
        y=_n(text.y + 0.35 * text.size),
        fill=COLOURS[text.fill][0],
        font_size=None if text.size == 12 else _n(text.size),
        font_weight="600" if text.bold else None,
        text_anchor=None if text.anchor == "start" else text.anchor,
        transform=f"rotate(-90 {_n(text.x)} {_n(text.y)})" if text.upright else None,
    )


def _path(points: Sequence[Point]) -> str:
    moves = (
        f"H{_n(x)}" if y == last_y else f"V{_n(y)}" if x == last_x else f"L{_n(x)} {_n(y)}"
        for (last_x, last_y), (x, y) in pairwise(points)
    )
    return f"M{_n(points[0][0])} {_n(points[0][1])}{''.join(moves)}"


def _n(number: float) -> str:
    return f"{number:.1f}".removesuffix(".0")
