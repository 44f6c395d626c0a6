"""A policy's actions on the map, with some squares picked out."""

from collections.abc import Mapping

from stache_verify.domains.domain import Domain
from stache_verify.domains.grid_map import GridMap
from stache_verify.report.figures.drawing import Drawing, Key, Outline, Shape, Text, side_by_side, swatch
from stache_verify.report.figures.maps import Map
from stache_verify.report.markup import clip
from stache_verify.results.audit import NO_RADIUS, UNDECIDED, AuditMap
from stache_verify.results.explanation import ActionMap


def radius_map(domain: Domain, layout: GridMap, plane: AuditMap) -> Drawing:
    """Each audited square has its radius in the corner."""
    board = Map(domain, layout)
    taken = board.taken(plane.states, plane.actions)
    radii = {square: radius for square, radius in board.taken(plane.states, plane.radii).items() if radius != UNDECIDED}
    board.shade(board.mask([square for square, radius in radii.items() if radius == 1]), "orange-tint")
    board.shade(board.mask([square for square, radius in radii.items() if radius != 1]), "blue-fill", "blue")
    board.terrain()
    board.frame(taken)
    board.actions(taken)
    for square, radius in radii.items() if board.cell >= 24 else ():
        x, y = (at + 0.33 * board.cell for at in board.centre(square))
        board.drawing.add(Text(x, y, "∞" if radius == NO_RADIUS else str(radius), min(11, board.cell / 3.5), "middle"))
    board.agent(board.squares(plane.seed[None])[0])
    drawing = board.with_axes()
    keys = [("radius 1", swatch("orange-tint")), ("a larger radius", swatch("blue-fill", "blue"))]
    unsettled = [("not audited, or undecided", swatch("panel", "rule"))] if len(radii) < len(taken) else []
    drawing.add_legend([*keys, *unsettled, *board.keys.values()])
    return drawing


def changed_maps(domain: Domain, layout: GridMap, planes: Mapping[str, ActionMap]) -> Drawing:
    """A map for each titled policy. A square is marked where its action differs from that in the map before."""
    keys: dict[str, Key] = {}
    titled, before = [], None
    for title, plane in planes.items():
        board = Map(domain, layout, 330 if len(planes) <= 2 else 235, widest=860 if len(planes) <= 2 else 400)
        taken = board.taken(plane.states, plane.actions)
        changed = [square for square, action in taken.items() if before is not None and before[square] != action]
        board.terrain()
        board.shade(board.mask(changed), "orange-tint", name="changed")
        board.frame(taken)
        board.actions(taken)
        corners = (_corner(*board.centre(square), board.cell / 2) for square in changed)
        board.drawing.add(Outline(list(corners), "orange", name="changed corners"))
        titled.append((clip(title, 44), board.with_axes()))
        keys, before = keys | board.keys, taken
    drawing = side_by_side(titled)
    drawing.add_legend([("action changed", _changed_sample), *keys.values()])
    return drawing


def _corner(x: float, y: float, half: float) -> list[tuple[float, float]]:
    side = max(half / 2, min(half, 7))
    return [(x + half - side, y - half), (x + half, y - half), (x + half, y - half + side)]


def _changed_sample(x: float, y: float) -> list[Shape]:
    return [*swatch("orange-tint")(x, y), Outline([_corner(x, y, 7)], "orange")]
