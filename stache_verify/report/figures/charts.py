"""Bar charts. Each bar carries its number, so none depends on its colour."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from stache_verify.report.figures.drawing import Drawing, Outline, Text, box, text_width
from stache_verify.report.markup import clip

_ROW = 26


@dataclass(frozen=True)
class Bar:
    label: str
    value: float
    note: str = ""  # written at its end
    colour: str = "blue"
    hollow: bool = False  # the value is only a lower bound, or there is none
    error: float = 0


def bars(rows: Sequence[Bar], length: float = 200) -> Drawing:
    """Horizontal bars from zero; negative ones go left."""
    labels, notes = [clip(row.label, 28) for row in rows], [clip(row.note, 44) for row in rows]
    below, above = (max([0.0, *(sign * row.value + row.error for row in rows)]) for sign in (-1, 1))
    scale = length / (below + above or 1)
    left = max(map(text_width, labels), default=0) + 4
    zero = left + 10 + below * scale
    drawing = Drawing(zero, _ROW * len(rows))
    for index, (row, label, note) in enumerate(zip(rows, labels, notes, strict=True)):
        y, end, error = _ROW * (index + 0.5), zero + row.value * scale, row.error * scale
        drawing.add(Text(left, y, label, anchor="end"))
        if row.value:
            drawing.add(_bar(row, min(zero, end), y - 8, abs(end - zero), 16))
        if error:
            drawing.add(Outline([[(end - error, y), (end + error, y)]], stroke="ink", width=1.5))
        start = max(zero, end + error) + 7
        drawing.add(Text(start, y, note, fill="muted" if row.hollow else "ink"))
        drawing.width = max(drawing.width, start + text_width(note))
    drawing.add(Outline([[(zero, 0), (zero, drawing.height)]], stroke="muted"))
    return drawing


def columns(rows: Sequence[Bar], across: str, up: str) -> Drawing:
    """Upright bars of counts. Where they are many, only some labels are written."""
    height, top, left = 140, 22, 24
    pitch = min(max(40.0, *(text_width(row.note) + 8 for row in rows)), 800 / len(rows))
    every = math.ceil((max(text_width(row.label) for row in rows) + 10) / pitch)
    scale, floor = height / max(3, *(row.value for row in rows)), top + height
    right = left + max(pitch * len(rows), text_width(across))
    drawing = Drawing(right + 16, floor + 42)
    for index, row in enumerate(rows):
        x, tall = left + pitch * (index + 0.5), max(row.value * scale, 1.5 * (row.value > 0))
        if tall:
            drawing.add(_bar(row, x - 0.38 * pitch, floor - tall, 0.76 * pitch, tall))
        if index % every == 0:
            drawing.add(Text(x, floor + 13, row.label, anchor="middle", fill="muted"))
        if row.note and (text_width(row.note, 11) <= pitch or row.colour != "blue"):
            drawing.add(Text(x, floor - tall - 10, row.note, 11, "middle", bold=row.colour != "blue"))
    drawing.add(
        Outline([[(left, floor), (right, floor)]], stroke="muted"),
        Text((left + right) / 2, floor + 33, across, anchor="middle", bold=True),
        Text(8, top + height / 2, up, anchor="middle", bold=True, upright=True),
    )
    return drawing


def shares(parts: Sequence[Bar], length: float = 420) -> Drawing:
    """One bar cut into parts, with a line of text for each."""
    total, x = sum(part.value for part in parts) or 1, 0.0
    drawing = Drawing(length, 26 + 20 * len(parts))
    for index, part in enumerate(parts):
        width, y = length * part.value / total, 38 + 20 * index
        if width:
            drawing.add(_bar(part, x, 0, width, 20))
        drawing.add(_bar(part, 0, y - 6, 12, 12), Text(20, y, f"{part.note} {part.label}"))
        x += width
    return drawing


def _bar(row: Bar, x: float, y: float, width: float, height: float) -> Outline:
    return Outline(
        [box(x, y, width, height)], "panel" if row.hollow else row.colour, row.colour if row.hollow else None
    )
