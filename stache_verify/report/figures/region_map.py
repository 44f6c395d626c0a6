"""A robustness region: on the real map, and as small multiples over two factors."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from stache_verify.domains.grid_map import GridMap
from stache_verify.report.figures import squares
from stache_verify.report.figures.drawing import Drawing, Key, Outline, Text, box, diamond, swatch, text_width
from stache_verify.report.figures.maps import Map, plane_columns
from stache_verify.report.figures.slices import Axis, Slicer
from stache_verify.report.figures.ticks import TICK_SIZE, ticks
from stache_verify.report.markup import clip
from stache_verify.results.explanation import Explanation
from stache_verify.space.arrays import Mask, States, locate

_SMALL_MAP = 20  # squares along a side; a larger map is too fine for a panel
_GAP = 14
_UNDECIDED = ("undecided: the edge of the region is here", swatch("orange-tint", "rule"))
_SIDES = {1: 320, 2: 220, 3: 180, 4: 155, 5: 140, 6: 120}  # of a panel, by how many are in a row


@dataclass(frozen=True)
class Detail:
    """The most that one figure holds."""

    bins: int  # along each side of a panel
    across: int  # how many panels stand in a row
    down: int


def counterfactual_states(result: Explanation) -> States:
    codes = [counterfactual.codes for counterfactual in result.counterfactuals]
    return np.array(codes, np.int64).reshape(-1, len(result.context.seed))


def region_map(result: Explanation, layout: GridMap) -> Drawing:
    """The plane through the seed, with the policy's actions."""
    domain, region, seed = result.context.domain, result.region, result.context.seed
    board, keys = Map(domain, layout), [squares.SEED]
    others = np.delete(np.arange(len(seed)), plane_columns(domain, layout))
    states = _plane(result, layout)
    board.terrain()
    if region is not None:
        inside = region.members.contains(states)
        boundary = locate(region.members.boundary_ranks, domain.space.rank(states))[1]
        board.shade(board.mask(board.squares(states[boundary])), "orange-tint", name="boundary")
        board.shade(board.mask(board.squares(states[inside])), "blue-fill", "blue", "region")
        corners = [
            (x + 0.33 * board.cell, y + 0.33 * board.cell)
            for x, y in map(board.centre, board.squares(states[boundary]))
        ]
        board.drawing.add(squares.slashes(corners, 0.08 * board.cell))
        keys.append(squares.REGION)
        if boundary.any():
            keys.append(squares.BOUNDARY)
    plane = result.context.action_map
    taken = {} if plane is None else board.taken(plane.states, plane.actions)
    board.frame(taken)
    board.actions(taken)
    found = counterfactual_states(result)
    found = found[(found[:, others] == seed[others]).all(axis=1)]
    for x, y in map(board.centre, board.squares(found)):
        board.drawing.add(diamond(x + 0.31 * board.cell, y - 0.31 * board.cell, max(board.cell / 8, 3)))
    board.agent(board.squares(seed[None])[0])
    drawing = board.with_axes()
    if len(found):
        keys.append(squares.COUNTERFACTUAL)
    drawing.add_legend([*keys, *board.keys.values()])
    return drawing


def _plane(result: Explanation, layout: GridMap) -> States:
    space, columns = result.context.domain.space, list(plane_columns(result.context.domain, layout))
    codes = np.indices(space.sizes[columns].tolist()).reshape(2, -1).T
    states = np.tile(result.context.seed, (len(codes), 1))
    states[:, columns] = codes
    return states[space.is_valid(states)]


class Multiples:
    """Panels over the factors in `plane` (one or two). Up to two of `others` change from panel to panel."""

    def __init__(
        self, result: Explanation, slicer: Slicer, plane: Sequence[int], others: Sequence[int], detail: Detail
    ) -> None:
        self.result, self.slicer, self.factors = result, slicer, result.context.domain.space.factors
        self.layout = layout = result.context.domain.grid_map(result.context.seed)
        mapped = () if layout is None else plane_columns(result.context.domain, layout)
        self.on_map = layout is not None and tuple(plane) == mapped and max(layout.width, layout.height) <= _SMALL_MAP
        self.rising = len(plane) == 2 and plane[1] not in mapped and self.factors[plane[1]].kind == "numerical"
        self.plane = [self._axis(column, detail.bins if len(plane) == 2 else 120) for column in plane]
        wide = layout is not None and self.on_map and layout.width > 10
        self.facets = self._facets(others, (3, 3) if wide else (detail.across, detail.down))
        self.axes = [*reversed(self.facets), *reversed(self.plane)]
        (across, down), (width, height) = ([*map(len, axes), 1, 1][:2] for axes in (self.facets, self.plane))
        self.shape = (down, across, height, width)
        self.side = _SIDES[max(across, down)]
        self.keys: dict[str, Key] = {}

    def _axis(self, column: int, bins: int) -> Axis:
        codes = np.arange(self.factors[column].size if self.on_map else 0)
        return Axis(column, codes, codes) if self.on_map else self.slicer.axis(column, bins)

    def _facets(self, others: Sequence[int], counts: Sequence[int]) -> list[Axis]:
        """A factor that cannot be shown whole gets fewer, larger panels: an odd number, so that one is central."""
        facets: list[Axis] = []
        for column in others:
            most, few = counts[len(facets)], (5, 3)[len(facets)]
            axis = self.slicer.facets(column, most if self.factors[column].size <= most else min(most, few))
            if len(axis) > 1:
                facets.append(axis)
            if len(facets) == 2:
                break
        return facets

    @property
    def binned(self) -> list[Axis]:
        return [axis for axis in self.plane if axis.widths[0] > 1]

    def drawing(self) -> Drawing:
        cut, space = self.slicer.cut(self.axes), self.slicer.space
        invalid = np.zeros(self.shape, bool)
        if space.valid_text is not None and not self.binned:
            invalid = ~space.is_valid(self.slicer.states(self.axes).reshape(-1, len(space)))
        layers = (
            cut.inside,
            cut.touched,
            cut.boundary,
            invalid,
            cut.counterfactual,
            cut.seed,
            cut.undecided & ~invalid.reshape(cut.seed.shape),
        )
        masks = np.stack([layer.reshape(self.shape) for layer in layers], axis=2)
        if self.on_map:
            states = self.slicer.states(self.axes).reshape(*self.shape, -1)
            panels = [list(map(self._map_panel, *row)) for row in zip(masks, states, strict=True)]
        else:
            panels = [list(map(self._panel, row)) for row in masks]
        whole = self._arranged(panels)
        inside, touched, boundary, invalid, counterfactual, _, undecided = (
            layer.reshape(self.shape) for layer in layers
        )
        region = self.slicer.region
        rest = "outside the region" if region.complete or region.members.bracket else "not mapped"
        shown = (
            (squares.SEED, True),
            (squares.REGION, inside.any()),
            (squares.PARTLY, (touched & ~inside).any()),
            (squares.BOUNDARY, (boundary & ~touched).any()),
            (_UNDECIDED, undecided.any()),
            (squares.COUNTERFACTUAL, counterfactual.any()),
            (squares.INVALID, invalid.any() and not self.on_map),
            ((rest, swatch("panel", "rule")), (~touched & ~boundary & ~invalid & ~undecided).any()),
        )
        whole.add_legend([*(key for key, used in shown if used), *self.keys.values()])
        return whole

    def _panel(self, masks: Mask) -> Drawing:
        inside, touched, boundary, invalid, counterfactual, seed, undecided = masks[:, ::-1] if self.rising else masks
        width, height = (self.side, self.side) if len(self.plane) == 2 else (560, 44)
        size = (width / inside.shape[1], height / inside.shape[0])
        cell, frame = min(size), [box(0, 0, width, height)]
        panel = Drawing(width, height)
        panel.add(
            Outline(frame, "panel", "rule"),
            squares.filled(boundary & ~touched, size, "orange-tint", "boundary"),
            squares.filled(touched & ~inside, size, "blue-tint", "partly"),
            squares.filled(undecided, size, "orange-tint", "undecided"),
            squares.filled(inside, size, "blue-fill", "region"),
            *([squares.rules(inside.shape, size)] if cell >= 12 else []),
            squares.edges(inside, size, "blue"),
            squares.slashes(squares.centres(boundary & ~touched & ~counterfactual, size), min(cell / 4, 4)),
            squares.dashes(squares.centres(touched & ~inside, size), min(cell / 5, 3)),
            squares.dots(squares.centres(invalid, size)),
            *(diamond(x, y, min(max(cell * 0.4, 4), 8)) for x, y in squares.centres(counterfactual, size)),
        )
        for x, y in squares.centres(seed, size):
            panel.add(*squares.ring(x, y, min(max(cell * 0.3, 4), 9)))
        return panel

    def _map_panel(self, masks: Mask, states: States) -> Drawing:
        domain = self.result.context.domain
        layout = domain.grid_map(states[0, 0])
        if layout is None:
            return self._panel(masks)
        board = Map(domain, layout, self.side, widest=self.side if layout.width <= 10 else 800 / self.shape[1] - _GAP)
        inside, _, boundary, invalid, counterfactual, seed, undecided = (board.squares(states[mask]) for mask in masks)
        board.terrain()
        board.shade(board.mask(boundary), "orange-tint", name="boundary")
        board.shade(board.mask(inside), "blue-fill", "blue", "region")
        if undecided:
            board.shade(board.mask(undecided), "orange-tint", name="undecided")
        board.frame(dict.fromkeys([*boundary, *seed]))
        plain = [square for square in boundary if square not in counterfactual]
        board.drawing.add(
            squares.slashes(list(map(board.centre, plain)), min(board.cell / 6, 4)),
            squares.dots([board.centre(square) for square in invalid if square not in layout.terrain]),
            *(diamond(*board.centre(square), min(max(board.cell * 0.28, 4), 9)) for square in counterfactual),
        )
        for square in seed:
            board.agent(square)
        if any(square not in layout.terrain for square in invalid):
            self.keys["invalid"] = squares.INVALID
        self.keys |= board.keys
        return board.drawing

    def _arranged(self, panels: list[list[Drawing]]) -> Drawing:
        width, height = panels[0][0].width, panels[0][0].height
        down = [*self._ticks(1, height)] if len(self.plane) == 2 else []
        left = 26 + max((text_width(text, TICK_SIZE) for _, text in down), default=0)
        top, whole = 22 * bool(self.facets), Drawing(0, 0)
        xs = [left + c * (width + _GAP) for c in range(self.shape[1])]
        ys = [top + r * (height + _GAP) for r in range(self.shape[0])]
        for y, row in zip(ys, panels, strict=True):
            for x, panel in zip(xs, row, strict=True):
                whole.place(panel, x, y)
            whole.add(*(Text(left - 5, y + at, text, TICK_SIZE, "end", "muted") for at, text in down))
        right, bottom = whole.width, whole.height
        for x in xs:
            whole.add(
                *(Text(x + at, bottom + 11, text, TICK_SIZE, "middle", "muted") for at, text in self._ticks(0, width))
            )
        names = [clip(self.factors[axis.column].name, 30) for axis in self.plane]
        whole.add(Text((left + right) / 2, bottom + 29, names[0], anchor="middle", bold=True))
        whole.add(*(Text(7, (top + bottom) / 2, name, anchor="middle", bold=True, upright=True) for name in names[1:]))
        for x, (text, own) in zip(xs, self._titles(0, width), strict=False):
            whole.add(Text(x + width / 2, 8, text, 11, "middle", "ink" if own else "muted", own))
        for y, (text, own) in zip(ys, self._titles(1, height), strict=False):
            whole.add(Text(right + 13, y + height / 2, text, 11, "middle", "ink" if own else "muted", own, True))
        whole.width, whole.height = right + 24, bottom + 36
        return whole

    def _titles(self, index: int, room: float) -> Iterator[tuple[str, bool]]:
        for axis in self.facets[index : index + 1]:
            factor = self.factors[axis.column]
            for code in axis.starts.tolist():
                value = clip(factor.value(code), 10 if factor.labels else 24)
                name = clip(factor.name, max(int(room / 6.5) - len(value) - 1, 4))
                yield f"{name} = {value}", bool(code == self.result.context.seed[axis.column])

    def _ticks(self, index: int, length: float) -> Iterator[tuple[float, str]]:
        axis, factor = self.plane[index], self.factors[self.plane[index].column]
        count, before = len(axis), 0
        if self.layout is not None and self.on_map:  # the map may have a rim that the factor never reaches
            count, before = (self.layout.width, self.layout.height)[index], int(factor.number(0))
        for position, label in ticks(factor, axis, length / count, stacked=index == 1):
            at = (before + position) * length / count
            yield (length - at if index and self.rising else at), label
