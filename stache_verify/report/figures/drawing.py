"""The one drawing model: outlines, circles and text, in pixels from the top left, coloured by role."""

import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

Point = tuple[float, float]
Anchor = Literal["start", "middle", "end"]

# Role: (light, dark). Figures are written in the light colours, and the page's CSS swaps each for its dark one,
# so no two roles may share a light colour. Blue and orange stay apart in the common kinds of colour blindness.
COLOURS = {
    "paper": ("#ffffff", "#14181f"),
    "panel": ("#f5f6f8", "#1d232c"),
    "rule": ("#d8dce3", "#363f4c"),
    "muted": ("#59626f", "#a3adbb"),
    "ink": ("#1a202a", "#e9edf2"),
    "wall": ("#7b8491", "#566070"),
    "blue": ("#1f62b8", "#7ab4ff"),
    "blue-fill": ("#b5d3f7", "#27507f"),
    "blue-tint": ("#e0ecfb", "#20334b"),
    "orange": ("#a84a00", "#ffab5e"),
    "orange-tint": ("#fde6cc", "#4a3118"),
    "red": ("#b3261e", "#ff8f87"),
    "red-tint": ("#fbdcd9", "#522422"),
    "green": ("#17703c", "#6fd497"),
    "green-tint": ("#d7f0df", "#1b3f2b"),
    "violet-fill": ("#d9c2ec", "#523a6e"),
    "sand-fill": ("#f6eeb0", "#4f4a1e"),
}
# From a control's lowest values to its highest: violet, through a neutral middle, to green.
LEVELS = {
    "level-0": ("#a584cf", "#7d55b3"),
    "level-1": ("#bba1dc", "#654794"),
    "level-2": ("#d2c0e9", "#4e3a73"),
    "level-3": ("#e8def4", "#382e52"),
    "level-4": ("#f7f7f4", "#23272e"),
    "level-5": ("#dbf0da", "#213a2e"),
    "level-6": ("#b5e0b6", "#234f36"),
    "level-7": ("#8bcc93", "#25653f"),
    "level-8": ("#5fb474", "#277c49"),
}
COLOURS |= LEVELS


@dataclass(frozen=True)
class Outline:
    """Several lines through points, in one style. They are closed if there is a fill."""

    lines: Sequence[Sequence[Point]]
    fill: str | None = None
    stroke: str | None = None
    width: float = 1
    name: str | None = None  # what it is, for those who read the SVG


@dataclass(frozen=True)
class Circle:
    x: float
    y: float
    radius: float
    fill: str | None = None
    stroke: str | None = None
    width: float = 1


@dataclass(frozen=True)
class Text:
    x: float
    y: float  # of the middle of the line
    text: str
    size: float = 12
    anchor: Anchor = "start"
    fill: str = "ink"
    bold: bool = False
    upright: bool = False  # reads from bottom to top


@dataclass(frozen=True)
class Placed:
    x: float
    y: float
    drawing: "Drawing"


Shape = Outline | Circle | Text | Placed
Key = tuple[str, Callable[[float, float], Iterable[Shape]]]  # a legend's label, and its sample around a centre


@dataclass
class Drawing:
    width: float
    height: float
    shapes: list[Shape] = field(default_factory=list)

    def add(self, *shapes: Shape) -> None:
        self.shapes += shapes

    def place(self, drawing: "Drawing", x: float, y: float) -> None:
        """Add another drawing, and grow to hold it."""
        self.add(Placed(x, y, drawing))
        self.width, self.height = max(self.width, x + drawing.width), max(self.height, y + drawing.height)

    def add_legend(self, keys: Iterable[Key]) -> None:
        """Below what is there, in as many rows as it takes."""
        x, y, room = 0.0, self.height + 20, max(self.width, 340)
        for label, sample in keys:
            width = 22 + text_width(label)
            if x and x + width > room:
                x, y = 0, y + 22
            self.add(*sample(x + 9, y), Text(x + 22, y, label, fill="muted"))
            self.width, self.height = max(self.width, x + width), y + 11
            x += width + 12


def text_width(text: str, size: float = 12) -> float:
    """A generous estimate: the font is the reader's."""
    wide = sum(c in "MWmw@%→" or c.isupper() for c in text)
    double = 0 if text.isascii() else sum(unicodedata.east_asian_width(c) in "WF" for c in text)
    narrow = sum(c in " .,:;ijlftr()" for c in text)
    return size * (0.63 * len(text) + 0.25 * wide + 0.4 * double - 0.24 * narrow)


def box(x: float, y: float, width: float, height: float) -> list[Point]:
    return [(x, y), (x + width, y), (x + width, y + height), (x, y + height), (x, y)]


def swatch(fill: str | None, stroke: str | None = None) -> Callable[[float, float], list[Shape]]:
    return lambda x, y: [Outline([box(x - 7, y - 7, 14, 14)], fill, stroke)]


def diamond(x: float, y: float, radius: float) -> Outline:
    return Outline([[(x, y - radius), (x + radius, y), (x, y + radius), (x - radius, y)]], "orange", "paper")


def arrow(start: Point, end: Point, head: float) -> list[list[Point]]:
    """The lines of an arrow with an open head."""
    (x, y), length = end, max(((end[0] - start[0]) ** 2 + (end[1] - start[1]) ** 2) ** 0.5, 1e-9)
    dx, dy = (x - start[0]) / length * head, (y - start[1]) / length * head
    return [[start, end], [(x - dx - 0.8 * dy, y - dy + 0.8 * dx), end, (x - dx + 0.8 * dy, y - dy - 0.8 * dx)]]


def side_by_side(titled: Sequence[tuple[str, Drawing]], room: float = 900) -> Drawing:
    """Drawings under their titles, in as many rows as it takes."""
    whole, x, y = Drawing(0, 0), 0.0, 0.0
    for title, drawing in titled:
        width = max(drawing.width, text_width(title, 14))
        if x and x + width > room:
            x, y = 0, whole.height + 14
        whole.add(Text(x, y + 9, title, 13, bold=True))
        whole.place(drawing, x, y + 22)
        whole.width = max(whole.width, x + width)
        x += width + 22
    return whole
