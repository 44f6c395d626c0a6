"""Which factor is in which minimal set: a row for each factor, a column for each set, and its attribution beside."""

from collections.abc import Mapping, Sequence

from stache_verify.report.figures.drawing import Circle, Drawing, Outline, Text, box, text_width
from stache_verify.report.markup import clip

_ROW, _PITCH, _TOP, _GAP, _BARS = 26, 22, 42, 26, 170

Family = tuple[str, str, Sequence[Sequence[str]]]  # its title, its colour and its sets


def reason_grid(
    labels: Mapping[str, str], families: Sequence[Family], values: Mapping[str, tuple[float, str]]
) -> Drawing:
    """`labels` names the rows, by factor. `values` has a signed number for each, with its text, or is empty."""
    rows = {name: _TOP + _ROW * (index + 0.5) for index, name in enumerate(labels)}
    x = max(text_width(clip(label, 32)) for label in labels.values()) + 10
    body = Drawing(x, _TOP + _ROW * len(rows))
    body.add(*(Text(x - 4, rows[name], clip(label, 32), anchor="end") for name, label in labels.items()))
    for family in families:
        _add_family(body, rows, *family)
    if values:
        _add_values(body, rows, values)
    drawing = Drawing(0, 0)
    drawing.add(Outline([box(0, y - _ROW / 2, body.width, _ROW) for y in list(rows.values())[::2]], "panel"))
    drawing.place(body, 0, 0)
    return drawing


def _add_family(
    drawing: Drawing, rows: Mapping[str, float], title: str, colour: str, sets: Sequence[Sequence[str]]
) -> None:
    left = drawing.width + _GAP / 2
    drawing.add(Text(left, 10, title, bold=True), *([] if sets else [Text(left, 30, "none", 11, fill="muted")]))
    for index, names in enumerate(sets):
        x, held = left + _PITCH * (index + 0.5), [y for name, y in rows.items() if name in names]
        drawing.add(Text(x, 30, str(index + 1), 11, "middle", "muted"))
        drawing.add(*(Circle(x, y, 2.5, "rule") for y in rows.values()))
        if len(held) > 1:
            drawing.add(Outline([[(x, held[0]), (x, held[-1])]], stroke=colour, width=1.5))
        drawing.add(*(Circle(x, y, 6.5, colour) for y in held))
    drawing.width = left + max(_PITCH * len(sets), text_width(title) + 6) + _GAP / 2


def _add_values(drawing: Drawing, rows: Mapping[str, float], values: Mapping[str, tuple[float, str]]) -> None:
    left, shown = drawing.width + _GAP / 2, {name: values[name] for name in rows}
    below, above = (max([0.0, *(sign * value for value, _ in shown.values())]) for sign in (-1, 1))
    scale = _BARS / (below + above or 1)
    zero = left + below * scale
    drawing.add(Text(left, 10, "Counterfactual Shapley value", bold=True))
    drawing.add(Text(left, 30, "not certified", 11, fill="muted"))
    for name, (value, text) in shown.items():
        end = zero + value * scale
        drawing.add(Outline([box(min(zero, end), rows[name] - 7, abs(end - zero), 14)], "wall"))
        drawing.add(Text(max(zero, end) + 7, rows[name], text))
    drawing.add(Outline([[(zero, _TOP), (zero, drawing.height)]], stroke="muted"))
    drawing.width = left + _BARS + 14 + max(text_width(text) for _, text in shown.values())
