"""Sets of squares in a grid, as few shapes. A mask is indexed [down, across]."""

import numpy as np

from stache_verify.report.figures.drawing import Circle, Key, Outline, Point, Shape, box, diamond, swatch
from stache_verify.space.arrays import Mask

Size = tuple[float, float]  # of one square


def _runs(mask: Mask) -> list[list[int]]:
    """[row, first, past the last] of each run of true values."""
    steps = np.diff(np.pad(mask, ((0, 0), (1, 1))).astype(np.int8), axis=1)
    return np.column_stack([np.argwhere(steps == 1), np.nonzero(steps == -1)[1]]).tolist()


def filled(mask: Mask, size: Size, fill: str, name: str | None = None) -> Outline:
    """Runs that repeat on the next row grow into one rectangle."""
    (width, height), boxes = size, []
    last: dict[tuple[int, int], list[int]] = {}
    for row, start, stop in _runs(mask):
        if (above := last.get((start, stop))) and above[1] + above[3] == row:
            above[3] += 1
        else:
            last[start, stop] = [start, row, stop - start, 1]
            boxes.append(last[start, stop])
    return Outline([box(x * width, y * height, w * width, h * height)[:4] for x, y, w, h in boxes], fill, name=name)


def edges(mask: Mask, size: Size, stroke: str, thickness: float = 1) -> Outline:
    (width, height), padded = size, np.pad(mask, 1)
    level = _runs(padded[1:, 1:-1] != padded[:-1, 1:-1])
    upright = _runs((padded[1:-1, 1:] != padded[1:-1, :-1]).T)
    lines = [[(a * width, y * height), (b * width, y * height)] for y, a, b in level]
    lines += [[(x * width, a * height), (x * width, b * height)] for x, a, b in upright]
    return Outline(lines, stroke=stroke, width=thickness)


def rules(shape: tuple[int, ...], size: Size) -> Outline:
    (down, across), (width, height) = shape, size
    lines = [[(0.0, y * height), (across * width, y * height)] for y in range(1, down)]
    lines += [[(x * width, 0.0), (x * width, down * height)] for x in range(1, across)]
    return Outline(lines, stroke="rule", width=0.6)


def centres(mask: Mask, size: Size) -> list[Point]:
    return [((x + 0.5) * size[0], (y + 0.5) * size[1]) for y, x in np.argwhere(mask).tolist()]


def slashes(points: list[Point], reach: float, stroke: str = "orange", name: str | None = None) -> Outline:
    return Outline([[(x - reach, y + reach), (x + reach, y - reach)] for x, y in points], stroke=stroke, name=name)


def dashes(points: list[Point], reach: float) -> Outline:
    return Outline([[(x - reach, y), (x + reach, y)] for x, y in points], stroke="blue", width=0.8)


def dots(points: list[Point]) -> Outline:
    return Outline([[(x, y), (x + 0.1, y)] for x, y in points], stroke="wall", width=2.4)


def ring(x: float, y: float, radius: float) -> list[Shape]:
    return [Circle(x, y, radius, stroke="paper", width=4), Circle(x, y, radius, stroke="ink", width=2)]


SEED: Key = ("this state", lambda x, y: ring(x, y, 6))
COUNTERFACTUAL: Key = ("minimal counterfactual", lambda x, y: [diamond(x, y, 7)])
REGION: Key = ("in the region", swatch("blue-fill", "blue"))
PARTLY: Key = ("partly in it", lambda x, y: [*swatch("blue-tint")(x, y), dashes([(x, y)], 3)])
BOUNDARY: Key = ("boundary", lambda x, y: [*swatch("orange-tint")(x, y), slashes([(x, y)], 3.5)])
INVALID: Key = ("not valid", lambda x, y: [*swatch("panel", "rule")(x, y), dots([(x, y)])])
