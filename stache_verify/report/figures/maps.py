"""The real map of a grid world: terrain, walls, landmarks, and a policy's action on each square."""

from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np

from stache_verify.domains.domain import Domain
from stache_verify.domains.grid_map import GridMap, Square
from stache_verify.report.figures import squares
from stache_verify.report.figures.drawing import Circle, Drawing, Key, Outline, Point, Shape, Text, arrow, box, swatch
from stache_verify.report.markup import clip
from stache_verify.space.arrays import Ints, Mask, States

# Terrain: its fill, the colour of its symbol, and the symbol's lines in a square from -1 to 1.
_WAVE = [(-1, 0.2), (-0.5, -0.2), (0, 0.2), (0.5, -0.2), (1, 0.2)]
_TERRAIN: dict[str, tuple[str | None, str, list[list[Point]]]] = {
    "wall": ("wall", "wall", []),
    "lava": ("red-tint", "red", [[(x, y + shift) for x, y in _WAVE] for shift in (-0.5, 0.5)]),
    "hole": ("red-tint", "red", [[(-0.8, -0.8), (0.8, 0.8)], [(-0.8, 0.8), (0.8, -0.8)]]),
    "cliff": ("red-tint", "red", [[(-1, 0.7), (-0.4, -0.7), (0.1, 0.4), (0.5, -0.2), (1, 0.7)]]),
    "goal": ("green-tint", "green", [[(-0.6, 1), (-0.6, -1), (0.9, -0.4), (-0.6, 0.2)]]),
    "start": (None, "muted", [[(-0.8, 0.9), (-0.8, -0.1), (0, -0.9), (0.8, -0.1), (0.8, 0.9), (-0.8, 0.9)]]),
    "door": (None, "muted", [box(-0.6, -1, 1.2, 2), [(0.2, 0), (0.3, 0)]]),
    "key": (None, "muted", [box(-1, -0.4, 0.8, 0.8), [(-0.2, 0), (1, 0), (1, 0.5)], [(0.5, 0), (0.5, 0.4)]]),
}
_SYMBOLS_FROM = 11  # terrain gets its symbol only on squares at least this many pixels wide
_WORDS_FROM = 46


class Map:
    """Draws in layers: `shade` and `terrain` first, then `frame`, then whatever stands on the squares."""

    def __init__(self, domain: Domain, layout: GridMap, room: float = 340, *, widest: float = 860) -> None:
        self.domain, self.layout = domain, layout
        longest = max(layout.width, layout.height)
        roomy = room / min(layout.width, layout.height)
        legible = room / 14  # a map with many squares grows past its room, up to `widest`
        self.cell = float(int(max(min(max(roomy, legible), room / 5, widest / longest), 3)))
        self.size = (self.cell, self.cell)
        self.drawing = Drawing(self.cell * layout.width, self.cell * layout.height)
        self.drawing.add(Outline([box(0, 0, self.drawing.width, self.drawing.height)], "panel"))
        self.keys: dict[str, Key] = {}

    def squares(self, states: States) -> list[Square]:
        space = self.domain.space
        columns = map(space.column, (self.layout.x_factor, self.layout.y_factor))
        x, y = (space.factors[i].floats(states[:, i]).astype(int).tolist() for i in columns)
        return list(zip(x, y, strict=True))

    def mask(self, chosen: list[Square]) -> Mask:
        mask = np.zeros((self.layout.height, self.layout.width), bool)
        mask[[y for _, y in chosen], [x for x, _ in chosen]] = True
        return mask

    def centre(self, square: Square) -> Point:
        return (square[0] + 0.5) * self.cell, (square[1] + 0.5) * self.cell

    def terrain(self) -> None:
        for kind, (fill, _, _) in _TERRAIN.items():
            if found := [square for square, there in self.layout.terrain.items() if there == kind]:
                self.keys[kind] = (kind, partial(_sample, kind))
                if fill:
                    self.drawing.add(squares.filled(self.mask(found), self.size, fill, kind))

    def shade(self, mask: Mask, fill: str, edge: str | None = None, name: str | None = None) -> None:
        self.drawing.add(squares.filled(mask, self.size, fill, name))
        if edge:
            self.drawing.add(squares.edges(mask, self.size, edge, 1.5))

    def frame(self, busy: Mapping[Square, object] | None = None) -> None:
        """Rules, fences and symbols. On a `busy` square the symbol gives way, into the corner."""
        layout, cell, add = self.layout, self.cell, self.drawing.add
        if cell >= _SYMBOLS_FROM:
            add(squares.rules((layout.height, layout.width), self.size), *self._symbols(busy or {}))
        else:
            add(*self._specks())
        fences = []
        for a, b in layout.fences:
            x, y = max(a[0], b[0]) * cell, max(a[1], b[1]) * cell
            fences.append([(x, y), (x, y + cell) if a[1] == b[1] else (x + cell, y)])
        thick = max(cell / 14, 2)
        add(Outline(fences, stroke="ink", width=thick, name="fences"))
        add(Outline([box(0, 0, cell * layout.width, cell * layout.height)], stroke="wall", width=thick / 2))
        if fences:
            self.keys["fence"] = ("wall", lambda x, y: [Outline([[(x, y - 7), (x, y + 7)]], stroke="ink", width=4)])

    def _specks(self) -> Iterator[Shape]:
        """Squares too small for a symbol get a dark speck, which shows through any shading."""
        for kind, (_, colour, _) in _TERRAIN.items():
            found = [self.centre(square) for square, there in self.layout.terrain.items() if there == kind]
            specks = [[(x, y), (x + 0.1, y)] for x, y in found]
            yield Outline(specks, stroke=colour, width=self.cell * (1 if kind == "goal" else 0.5))

    def _symbols(self, busy: Mapping[Square, object]) -> Iterator[Shape]:
        def spot(square: Square) -> tuple[float, float, float]:
            x, y = self.centre(square)
            shift, reach = (0.32, 0.1) if square in busy else (0, 0.24)
            return x - shift * self.cell, y - shift * self.cell, reach * self.cell

        for kind in _TERRAIN:
            found = (square for square, there in self.layout.terrain.items() if there == kind)
            lines = [line for square in found for line in _symbol(kind, *spot(square))]
            yield Outline(lines, stroke=_TERRAIN[kind][1], width=1.5 if self.cell > 30 else 1)
        for square, letters in self.layout.landmarks.items():
            x, y, reach = spot(square)
            yield Text(x, y, letters, max(min(2.2 * reach, 16), 9), "middle", "muted", bold=True)

    def actions(self, taken: Mapping[Square, int]) -> None:
        """An arrow for an action that moves, and a word or a number for any other."""
        lines, reach = [], 0.19 * self.cell
        for square, action in taken.items() if self.cell >= _SYMBOLS_FROM else ():
            x, y = self.centre(square)
            name = action_name(self.domain, action)
            if any(move := self.layout.moves.get(action, (0, 0))):
                dx, dy = move[0] * reach, move[1] * reach
                lines += arrow((x - dx, y - dy), (x + dx, y + dy), 0.6 * reach)
                self.keys[f"action {action}"] = (clip(name, 20), partial(_arrow_sample, move))
            elif self.cell >= _WORDS_FROM:
                self.drawing.add(Text(x, y, clip(name, 8), min(11, self.cell / 5), "middle"))
            else:
                self.drawing.add(Text(x, y, str(action), min(12, self.cell * 0.7), "middle"))
                self.keys[f"action {action}"] = (clip(name, 20), partial(_number_sample, action))
        self.drawing.add(Outline(lines, stroke="ink", width=1.8 if self.cell > 30 else 1, name="arrows"))

    def agent(self, square: Square) -> None:
        (x, y), radius = self.centre(square), max(0.37 * self.cell, 4)
        self.drawing.add(Circle(x, y, radius, stroke="ink", width=2.2 if self.cell > 30 else 1.6))
        if self.layout.facing:
            dx, dy = (radius * part for part in self.layout.facing)
            nose = [(x + dx + 0.3 * dy, y + dy + 0.3 * dx), (x + 1.4 * dx, y + 1.4 * dy)]
            self.drawing.add(Outline([[*nose, (x + dx - 0.3 * dy, y + dy - 0.3 * dx)]], "ink"))

    def with_axes(self) -> Drawing:
        layout, every = self.layout, 1 if self.cell >= 22 else 5 if self.cell >= 6 else 10
        whole = Drawing(0, 0)
        whole.place(self.drawing, 40, 38)
        for x in range(0, layout.width, every):
            whole.add(Text(40 + (x + 0.5) * self.cell, 27, str(x), 11, "middle", "muted"))
        for y in range(0, layout.height, every):
            whole.add(Text(33, 38 + (y + 0.5) * self.cell, str(y), 11, "end", "muted"))
        whole.add(
            Text(40 + self.drawing.width / 2, 8, layout.x_factor, anchor="middle", bold=True),
            Text(7, 38 + self.drawing.height / 2, layout.y_factor, anchor="middle", bold=True, upright=True),
        )
        return whole

    def taken(self, states: States, actions: Ints) -> dict[Square, int]:
        return dict(zip(self.squares(states), actions.tolist(), strict=True))


def action_name(domain: Domain, action: int) -> str:
    return domain.action.labels[action] if domain.action is not None and domain.action.labels else str(action)


def plane_columns(domain: Domain, layout: GridMap) -> tuple[int, int]:
    return domain.space.column(layout.x_factor), domain.space.column(layout.y_factor)


def elsewhere(domain: Domain, layout: GridMap, state: States) -> str:
    """The factors that the map does not show, such as "passenger Y, destination G"."""
    shown = (layout.x_factor, layout.y_factor)
    return ", ".join(f"{name} {value}" for name, value in domain.space.state(state).items() if name not in shown)


def _symbol(kind: str, x: float, y: float, reach: float) -> list[list[Point]]:
    return [[(x + reach * dx, y + reach * dy) for dx, dy in line] for line in _TERRAIN[kind][2]]


def _sample(kind: str, x: float, y: float) -> list[Shape]:
    return [*swatch(_TERRAIN[kind][0])(x, y), Outline(_symbol(kind, x, y, 4.5), stroke=_TERRAIN[kind][1])]


def _arrow_sample(move: tuple[int, int], x: float, y: float) -> list[Shape]:
    dx, dy = 6 * move[0], 6 * move[1]
    return [Outline(arrow((x - dx, y - dy), (x + dx, y + dy), 4), stroke="ink", width=1.5)]


def _number_sample(action: int, x: float, y: float) -> list[Shape]:
    return [Text(x, y, str(action), anchor="middle", bold=True)]
