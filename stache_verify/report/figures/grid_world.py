"""The map of a grid world: terrain, walls, landmarks, a policy's action on each square, and paths across it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
from matplotlib.figure import Figure
from matplotlib.path import Path

from stache_verify.domains.domain import Domain
from stache_verify.domains.grid_map import GridMap, Square
from stache_verify.kernel.arrays import Array, Floats, Ints, Mask, States
from stache_verify.kernel.space import State
from stache_verify.report.figures.board import RING, SQUARE, Board, Symbol, copies, lines, swatch
from stache_verify.report.figures.charts import Legend
from stache_verify.report.text import clip
from stache_verify.results.audit import NO_RADIUS, UNDECIDED, AuditMap
from stache_verify.results.explanation import ActionMap
from stache_verify.results.proof import Step
from stache_verify.results.sentences import misreading

_WAVE = np.array([(-1, 0.2), (-0.5, -0.2), (0, 0.2), (0.5, -0.2), (1, 0.2)])
_BOX = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1), (-1, -1)])
# Terrain: the fill of its squares, the colour of its symbol, and the symbol.
_TERRAIN: dict[str, tuple[str | None, str, Path | None]] = {
    "wall": ("wall", "wall", None),
    "lava": ("red-tint", "red", lines(_WAVE - (0, 0.5), _WAVE + np.array([0, 0.5]))),
    "hole": ("red-tint", "red", lines([(-0.8, -0.8), (0.8, 0.8)], [(-0.8, 0.8), (0.8, -0.8)])),
    "cliff": ("red-tint", "red", lines([(-1, 0.7), (-0.4, -0.7), (0.1, 0.4), (0.5, -0.2), (1, 0.7)])),
    "goal": ("green-tint", "green", lines([(-0.6, 1), (-0.6, -1), (0.9, -0.4), (-0.6, 0.2)])),
    "start": (None, "muted", lines([(-0.8, 0.9), (-0.8, -0.1), (0, -0.9), (0.8, -0.1), (0.8, 0.9), (-0.8, 0.9)])),
    "door": (None, "muted", lines(_BOX * (0.6, 1), [(0.2, 0), (0.3, 0)])),
    "key": (None, "muted", lines(_BOX * 0.4 - (0.6, 0), [(-0.2, 0), (1, 0), (1, 0.5)], [(0.5, 0), (0.5, 0.4)])),
}
_CORNER = Symbol(lines([(-1, -1), (1, -1), (1, 1), (-1, -1)]), None, "orange")
_STOP = Symbol(RING.shape, "blue", "blue-fill")
_TURNS = np.linspace(0, 2 * np.pi, 20, endpoint=False)
_BROKEN_RING = Symbol(lines(*np.column_stack([np.cos(_TURNS), np.sin(_TURNS)]).reshape(-1, 2, 2)), "orange", width=1.5)

_NO_ACTION = -1
# The least width of a square, in points, at which symbols, numbers and words are drawn on it.
_SYMBOLS_FROM, _NUMBERS_FROM, _WORDS_FROM = 11, 24, 46


class WorldBoard(Board):
    """A panel for each layout, with its terrain. Shade squares first, then call `frame`, then draw the symbols."""

    def __init__(
        self,
        figure: Figure,
        domain: Domain,
        layouts: Sequence[GridMap],
        columns: int = 1,
        room: float = 340,
        gap: float = 14,
    ) -> None:
        """A panel is about `room` points wide. A map of many squares gets more, as far as the page's width allows."""
        self.domain, self.layouts = domain, layouts
        width, height = layouts[0].width, layouts[0].height
        wanted = min(max(room / min(width, height), room / 14), room / 5)
        self.cell = float(int(max(min(wanted, (860 / columns - gap) / max(width, height)), 3)))
        super().__init__(figure, (len(layouts), height, width), (self.cell, self.cell), columns, gap)
        self._terrain = {
            kind: self.mask([square for square, there in layout.terrain.items() if there == kind] for layout in layouts)
            for kind in _TERRAIN
        }
        self.has_terrain = np.any(list(self._terrain.values()), axis=0)
        for kind, (fill, _, _) in _TERRAIN.items():
            if fill is not None:
                self.fill(self._terrain[kind], fill, label=kind, name=kind)

    def mask(self, squares_by_panel: Iterable[Iterable[Square]]) -> Mask:
        mask = np.zeros(self.shape, bool)
        for panel, squares in enumerate(squares_by_panel):
            for x, y in squares:
                mask[panel, y, x] = True
        return mask

    def spread(self, states: States, values: object = True, empty: object = False) -> Array:
        """An array for one panel, with the value of each state on its square."""
        space, columns = self.domain.space, map_columns(self.domain, self.layouts[0])
        x, y = (space.factors[i].floats(states[:, i]).astype(int) for i in columns)
        spread = np.full((1, *self.shape[1:]), empty)
        spread[0, y, x] = values
        return spread

    def taken(self, plane: ActionMap | None) -> Ints:
        if plane is None:
            return np.full(self.shape, _NO_ACTION)
        return self.spread(plane.states, plane.actions, _NO_ACTION)

    def centre(self, square: Square, panel: int = 0) -> Floats:
        return self.origins[panel] + (np.array(square) + 0.5) * self.cell

    def frame(self, busy: Mask, *, labelled: bool = True) -> None:
        """Draw grid lines, terrain symbols, fences and axes. On a `busy` square, terrain moves to a corner."""
        cell, layout = self.cell, self.layouts[0]
        if cell >= _SYMBOLS_FROM:
            self.rules()
        for kind, (_, stroke, shape) in _TERRAIN.items():
            found = self._terrain[kind]
            if shape is not None and cell < _SYMBOLS_FROM:  # too small for a symbol: a dot keeps it visible
                radius = cell * (0.5 if kind == "goal" else 0.25)
                self.stamp(self.centres(found), Symbol(RING.shape, None, stroke), radius)
            elif shape is not None:
                aside = busy[found][:, None]
                symbol, radii = Symbol(shape, stroke, width=1.5 if cell > 30 else 1), np.where(aside, 0.1, 0.24) * cell
                self.stamp(self.centres(found) - 0.32 * cell * aside, symbol, radii, label=kind)
        fences = []
        for panel, own in enumerate(self.layouts):
            for (x, y), letters in own.landmarks.items() if cell >= _SYMBOLS_FROM else ():
                shift, size = (0.32, 0.22) if busy[panel, y, x] else (0, 0.5)
                point = self.centre((x, y), panel) - shift * cell
                self.write(point, letters, np.clip(size * cell, 9, 16), "muted", weight="bold")
            for a, b in own.fences:
                start = self.origins[panel] + np.maximum(a, b) * cell
                fences.append([start, start + cell * np.equal(a, b)])
        self.add(lines(*fences), None, "ink", max(cell / 14, 2), "fences")
        self.add(copies(SQUARE, self.origins, self.panel_size), None, "wall", max(cell / 28, 1))
        if fences:
            self.legend["wall"] = Symbol(lines([(0, -1), (0, 1)]), "ink", width=2).sample()
        every = 1 if cell >= 22 else 5 if cell >= 6 else 10
        for side, (name, count) in enumerate([(layout.x_factor, layout.width), (layout.y_factor, layout.height)]):
            if labelled:
                self.label_side(side, name, [(at + 0.5, str(at)) for at in range(0, count, every)])

    def actions(self, taken: Ints) -> None:
        """Draw each square's action: an arrow if it moves the agent, and otherwise its name or number."""
        labels = self.domain.action and self.domain.action.labels
        for action in np.unique(taken[taken != _NO_ACTION]).tolist() if self.cell >= _SYMBOLS_FROM else ():
            points, name = self.centres(taken == action), clip(labels[action] if labels else action, 20)
            if any(move := self.layouts[0].moves.get(action, (0, 0))):
                symbol = Symbol(_arrow(-np.array(move), np.array(move), 0.6), "ink", width=1.8 if self.cell > 30 else 1)
                self.stamp(points, symbol, 0.19 * self.cell, name="arrows")
                self.legend[f"{name} "] = symbol.sample()  # the space stops a clash with a terrain's label
            elif self.cell >= _WORDS_FROM:
                for point in points:
                    self.write(point, clip(name, 8), min(11, self.cell / 5))
            else:
                for point in points:
                    self.write(point, str(action), min(12, self.cell * 0.7))
                self.legend[f"{action}: {name}"] = swatch(None)

    def agent(self, mask: Mask, label: str = "this state") -> None:
        points, radius = self.centres(mask), max(0.37 * self.cell, 4)
        self.stamp(points, RING, radius, label=label)
        for point, panel in zip(points, np.nonzero(mask)[0].tolist(), strict=True):
            if (facing := self.layouts[panel].facing) is not None:
                ahead, aside = np.array(facing), 0.3 * np.array(facing[::-1])
                self.stamp(point[None], Symbol(lines([ahead + aside, 1.4 * ahead, ahead - aside]), None, "ink"), radius)

    def links(self, moves: Iterable[tuple[Square, Square]], stroke: str, name: str, aside: float = 0) -> None:
        """Draw an arrow for each distinct move. Opposite moves are shifted apart, so that both show."""
        arrows, distinct = [], dict.fromkeys(move for move in moves if move[0] != move[1])
        for a, b in distinct:
            start, end = self.centre(a), self.centre(b)
            step = (end - start) * self.cell / np.linalg.norm(end - start)
            shift = (aside or 0.09 * ((b, a) in distinct)) * step[::-1] * (-1, 1)
            arrows.append(_arrow(start + 0.27 * step + shift, end - 0.3 * step + shift, 0.1 * self.cell))
        self.add(Path.make_compound_path(*arrows), None, stroke, 2 if self.cell > 30 else 1.2, name)


def _arrow(start: Floats, end: Floats, head: float) -> Path:
    back = (start - end) * head / np.linalg.norm(start - end)
    aside = 0.8 * back[::-1] * (1, -1)
    return lines([start, end], [end + back + aside, end, end + back - aside])


def map_columns(domain: Domain, layout: GridMap) -> tuple[int, int]:
    return domain.space.column(layout.x_factor), domain.space.column(layout.y_factor)


def layout_at(domain: Domain, state: State | States, known: GridMap) -> GridMap:
    """The map in this state. If the domain has no map for the state, an empty map of the same size as `known`."""
    codes = nearest_codes(domain, state) if isinstance(state, dict) else state
    return domain.grid_map(codes) or replace(known, terrain={}, landmarks={}, fences=(), facing=None)


def nearest_codes(domain: Domain, state: State) -> States:
    return np.array([factor.nearest(factor.reading(state[factor.name])) for factor in domain.space.factors], np.int64)


def off_map_text(domain: Domain, layout: GridMap, state: States) -> str:
    """The factors that the map does not show, such as " with passenger Y, destination G"; empty if there are none."""
    shown = (layout.x_factor, layout.y_factor)
    rest = ", ".join(f"{name} {value}" for name, value in domain.space.state(state).items() if name not in shown)
    return rest and f" with {rest}"


def radius_map(domain: Domain, layout: GridMap, plane: AuditMap, figure: Figure) -> Legend:
    """The policy's map, with the radius in the corner of each audited square."""
    board = WorldBoard(figure, domain, [layout])
    taken, radii = board.taken(plane), board.spread(plane.states, plane.radii, UNDECIDED)
    audited = radii != UNDECIDED
    board.fill(radii == 1, "orange-tint", label="radius 1")
    board.fill(audited & (radii != 1), "blue-fill", label="a larger radius")
    board.outline(audited & (radii != 1), "blue", 1.5)
    board.fill(~audited & ~board.has_terrain & (taken != _NO_ACTION), "panel", label="not audited, or undecided")
    board.frame(taken != _NO_ACTION)
    board.actions(taken)
    if board.cell >= _NUMBERS_FROM:
        for point, radius in zip(board.centres(audited) + 0.33 * board.cell, radii[audited], strict=True):
            board.write(point, "∞" if radius == NO_RADIUS else str(radius), min(11, board.cell / 3.5))
    board.agent(board.spread(plane.seed[None]), label="")
    return board.legend


def changed_maps(domain: Domain, layout: GridMap, planes: Mapping[str, ActionMap], figure: Figure) -> Legend:
    """A map for each policy in `planes`, keyed by title. Actions that differ from the map before are marked."""
    columns = 1 if layout.width > 2 * layout.height else min(len(planes), 3)
    board = WorldBoard(figure, domain, [layout] * len(planes), columns, 330 if len(planes) <= 2 else 235, gap=30)
    taken = np.concatenate([board.taken(plane) for plane in planes.values()])
    changed, radius = np.diff(taken, axis=0, prepend=taken[:1]) != 0, max(board.cell / 8, min(board.cell / 4, 3.5))
    board.fill(changed, "orange-tint", label="action changed", name="changed")
    board.frame(taken != _NO_ACTION)
    board.actions(taken)
    corners = board.centres(changed) + (board.cell / 2 - radius) * np.array([1, -1])
    board.stamp(corners, _CORNER, radius, label="action changed")
    for panel, title in enumerate(planes):
        board.title(panel, clip(title, 44))
    return board.legend


def path_map(
    domain: Domain,
    layout: GridMap,
    steps: Sequence[Step],
    ringed: tuple[int | None, str],
    loop: int | None,
    figure: Figure,
) -> Legend:
    """A path on the map. `ringed` is a step to circle, and its label. `loop` is the step that the path returns to."""
    board, path = WorldBoard(figure, domain, [layout]), [_square(layout, step.state) for step in steps]
    visits: dict[Square, list[int]] = {}
    for number, square in enumerate(path):
        visits.setdefault(square, []).append(number)
    board.frame(board.mask([visits]))
    board.links(pairwise(path if loop is None else [*path, path[loop]]), "blue", "path")
    misread = [(square, _square(layout, step.seen)) for square, step in zip(path, steps, strict=True) if step.seen]
    board.links(misread, "orange", "misread", aside=0.2)
    seen = board.mask([[seen for true, seen in misread if true != seen]])
    board.stamp(board.centres(seen), _BROKEN_RING, 0.27 * board.cell, label="seen here instead")
    if len(steps) > 1 and board.cell >= _NUMBERS_FROM:
        board.stamp(board.centres(board.mask([visits])), _STOP, 0.23 * board.cell, label="steps")
        for square, numbers in visits.items():
            text = _step_numbers(numbers)
            board.write(board.centre(square), text, min(12, 0.7 * board.cell / len(text)))
    if ringed[0] is not None:
        board.agent(board.mask([[path[ringed[0]]]]), ringed[1])
    return board.legend


def _step_numbers(numbers: Sequence[int]) -> str:
    first, last = numbers[0], numbers[-1]
    if last - first + 1 == len(numbers):
        return str(first) if first == last else f"{first}–{last}"
    return f"{first},{last}" if len(numbers) == 2 else f"{first}…"


def misread_maps(domain: Domain, layout: GridMap, steps: Mapping[int, Step], figure: Figure) -> None:
    """For each numbered step, the true state beside the one that was seen."""
    states = [state for step in steps.values() for state in (step.state, step.seen or step.state)]
    layouts = [layout_at(domain, state, layout) for state in states]
    board = WorldBoard(figure, domain, layouts, 2 if len(steps) == 1 else 4, 170, gap=30)
    agents = board.mask([_square(layout, state)] for state in states)
    board.fill(agents & (np.arange(len(states)) % 2 == 1)[:, None, None], "orange-tint")
    board.frame(agents, labelled=False)
    board.agent(agents)
    for index, (number, step) in enumerate(steps.items()):
        board.title(2 * index, f"Step {number}: {clip(step.action, 16)}")
        board.title(2 * index + 1, f"seen as {clip(misreading(step), 22)}", bold=False)


def _square(layout: GridMap, state: State) -> Square:
    return int(state[layout.x_factor]), int(state[layout.y_factor])
