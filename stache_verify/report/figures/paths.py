"""A trace or a trajectory on the map, and what the policy saw where a state was misread."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from stache_verify.domains.domain import Domain
from stache_verify.domains.grid_map import GridMap, Square
from stache_verify.report.figures.drawing import Circle, Drawing, Outline, Shape, Text, arrow, text_width
from stache_verify.report.figures.maps import Map
from stache_verify.report.markup import clip
from stache_verify.results.proof import Step
from stache_verify.results.sentences import misreading
from stache_verify.space.arrays import States
from stache_verify.space.space import State

_NUMBERS_FROM = 26  # steps are numbered only on squares at least this many pixels wide


def codes_of(domain: Domain, state: State) -> States:
    return np.array([factor.nearest(factor.reading(state[factor.name])) for factor in domain.space.factors], np.int64)


def path_map(
    domain: Domain, steps: Sequence[Step], marked: int | None, why: str, loop: int | None = None
) -> Drawing | None:
    """Step `marked` is ringed, and the map is as it is there. None if the domain has no map."""
    if (layout := domain.grid_map(codes_of(domain, steps[marked or 0].state))) is None:
        return None
    board = Map(domain, layout)
    path = [_square(layout, step.state) for step in steps]
    visits: dict[Square, list[int]] = {}
    for number, square in enumerate(path):
        visits.setdefault(square, []).append(number)
    board.terrain()
    board.frame(visits)
    moves = list(pairwise(path if loop is None else [*path, path[loop]]))
    board.drawing.add(_links(board, moves, "blue", "path"))
    keys = [("steps", _step_sample)] if len(steps) > 1 else []
    misread = [(square, _square(layout, step.seen)) for square, step in zip(path, steps, strict=True) if step.seen]
    if misread := [(true, seen) for true, seen in misread if true != seen]:
        board.drawing.add(_links(board, misread, "orange", "misread", aside=0.1))
        for seen in dict.fromkeys(seen for _, seen in misread):
            board.drawing.add(
                *_ghost(*board.centre(seen), 0.27 * board.cell, bare=seen in (*visits, *layout.landmarks))
            )
        keys.append(("seen here instead", lambda x, y: _ghost(x, y, 7)))
    for square, numbers in visits.items() if len(steps) > 1 else ():
        board.drawing.add(*_stop(*board.centre(square), numbers, board.cell))
    if marked is not None:
        board.agent(path[marked])
        keys.append((why, lambda x, y: [Circle(x, y, 7, stroke="ink", width=2)]))
    drawing = board.with_axes()
    drawing.add_legend([*keys, *board.keys.values()])
    return drawing


def misread_frame(domain: Domain, step: Step) -> Drawing | None:
    """The true state and the one that was seen, side by side."""
    frame, x = Drawing(0, 0), 0.0
    for title, state in (("true", step.state), ("seen", step.seen or step.state)):
        if (layout := domain.grid_map(codes_of(domain, state))) is None:
            return None
        board, square = Map(domain, layout, 135, widest=200), _square(layout, state)
        board.terrain()
        board.frame({square: None})
        if title == "seen":
            board.drawing.add(Circle(*board.centre(square), 0.37 * board.cell, "orange-tint"))
        board.agent(square)
        frame.add(Text(x, 5, title, 11, fill="muted"))
        frame.place(board.drawing, x, 16)
        x = frame.width + 8
    text = f"seen as {clip(misreading(step), 40)}"
    frame.add(Text(0, frame.height + 13, text, 11, fill="orange"))
    frame.width, frame.height = max(frame.width, text_width(text, 11)), frame.height + 22
    return frame


def _square(layout: GridMap, state: State) -> Square:
    return int(state[layout.x_factor]), int(state[layout.y_factor])


def _links(board: Map, moves: Sequence[tuple[Square, Square]], colour: str, name: str, aside: float = 0) -> Outline:
    """An arrow for each distinct move. A way there and a way back keep to their own sides."""
    lines, distinct = [], dict.fromkeys(move for move in moves if move[0] != move[1])
    for a, b in distinct:
        (ax, ay), (bx, by) = board.centre(a), board.centre(b)
        scale = board.cell / np.hypot(bx - ax, by - ay)
        dx, dy, side = (bx - ax) * scale, (by - ay) * scale, 2 * aside or 0.09 * ((b, a) in distinct)
        start, end = (ax + 0.27 * dx, ay + 0.27 * dy), (bx - 0.3 * dx, by - 0.3 * dy)
        start, end = ((x - side * dy, y + side * dx) for x, y in (start, end))
        lines += arrow(start, end, 0.1 * board.cell)
    return Outline(lines, stroke=colour, width=2 if board.cell > 30 else 1.2, name=name)


def _stop(x: float, y: float, numbers: Sequence[int], cell: float) -> list[Shape]:
    if cell < _NUMBERS_FROM:
        return []
    first, last = numbers[0], numbers[-1]
    if len(numbers) == 1:
        text = str(first)
    elif last - first + 1 == len(numbers):
        text = f"{first}–{last}"
    else:
        text = f"{first},{last}" if len(numbers) == 2 else f"{first}…"
    size = min(12, 12 * 0.45 * cell / text_width(text))
    return [Circle(x, y, 0.23 * cell, "blue-fill", "blue"), Text(x, y, text, size, "middle")]


def _step_sample(x: float, y: float) -> list[Shape]:
    return [Circle(x, y, 8, "blue-fill", "blue"), Text(x, y, "0", 10, "middle")]


def _ghost(x: float, y: float, radius: float, bare: bool = False) -> list[Shape]:
    """A broken ring."""
    turns = np.linspace(0, 2 * np.pi, 20, endpoint=False)
    points = list(zip((x + radius * np.cos(turns)).tolist(), (y + radius * np.sin(turns)).tolist(), strict=True))
    ring = Outline([points[i : i + 2] for i in range(0, 20, 2)], stroke="orange", width=1.5)
    return [ring] if bare else [ring, Text(x, y, "?", min(1.3 * radius, 15), "middle", "orange", bold=True)]
