"""A robustness region: on the map of a grid world, and as panels over two factors."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from stache_verify.domains.domain import Domain
from stache_verify.domains.grid_map import GridMap
from stache_verify.kernel.arrays import Mask, locate
from stache_verify.report.figures.board import DASH, DIAMOND, DOT, RING, SLASH, Board, swatch
from stache_verify.report.figures.charts import Legend
from stache_verify.report.figures.grid_world import WorldBoard, layout_at, map_columns
from stache_verify.report.figures.slices import BinnedAxis, PanelLimits, Slice, Slicer, counterfactual_states
from stache_verify.report.text import clip
from stache_verify.results.explanation import Explanation

_SMALL_MAP = 20  # a map with more squares than this along a side is too detailed to repeat in each panel
_SIDES = {1: 320, 2: 220, 3: 180, 4: 155, 5: 140, 6: 120}  # a panel's side in points, by panels per row or column
_STRIP = (560, 44)  # the width and height, in points, of a panel that shows only one factor


def region_map(result: Explanation, layout: GridMap, figure: Figure) -> Legend:
    """The map in the explained state, with the policy's actions."""
    domain, seed, columns = result.context.domain, result.context.seed, map_columns(result.context.domain, layout)
    board, taken = WorldBoard(figure, domain, [layout]), result.context.action_map
    if (region := result.region) is not None:
        states = np.tile(seed, (domain.space.sizes[list(columns)].prod(), 1))
        states[:, columns] = np.indices(domain.space.sizes[list(columns)].tolist()).reshape(2, -1).T
        states = states[domain.space.is_valid(states)]
        boundary = board.spread(states, locate(region.members.boundary_ranks, domain.space.rank(states))[1])
        _shade(board, board.spread(states, region.members.contains(states)), boundary)
        board.stamp(board.centres(boundary) + 0.33 * board.cell, SLASH, 0.08 * board.cell, label="boundary")
    board.frame(board.taken(taken) >= 0)
    board.actions(board.taken(taken))
    found = counterfactual_states(result)
    found = found[~np.delete(found != seed, columns, axis=1).any(axis=1)]
    corners = board.centres(board.spread(found)) + 0.31 * board.cell * np.array([1, -1])
    board.stamp(corners, DIAMOND, max(board.cell / 8, 3), label="minimal counterfactual")
    board.agent(board.spread(seed[None]))
    return board.legend


def _shade(board: Board, inside: Mask, boundary: Mask) -> None:
    board.fill(inside, "blue-fill", label="in the region", name="region")
    board.fill(boundary, "orange-tint", label="boundary", name="boundary")
    board.outline(inside, "blue", 1.2)


class RegionPanels:
    """Panels over the factors in `plane` (one or two). Up to two of `others` change from panel to panel."""

    def __init__(
        self, domain: Domain, slicer: Slicer, plane: Sequence[int], others: Sequence[int], limits: PanelLimits
    ) -> None:
        self.domain, self.slicer, self.factors = domain, slicer, domain.space.factors
        layout = self.domain.grid_map(slicer.seed)
        mapped = () if layout is None else map_columns(self.domain, layout)
        # Each panel shows the grid world's map, if its axes are the map's two factors and the map is small enough.
        is_small = layout is not None and max(layout.width, layout.height) <= _SMALL_MAP
        self.layout = layout if is_small and tuple(plane) == mapped else None
        self.rising = len(plane) == 2 and plane[1] not in mapped and self.factors[plane[1]].kind == "numerical"
        self.plane = [self._axis(column, limits.bins if len(plane) == 2 else 120) for column in plane]
        wide = self.layout is not None and self.layout.width > 10
        self.facets = self._facets(others, (3, 3) if wide else (limits.across, limits.down))
        self.axes = [*reversed(self.facets), *reversed(self.plane)]
        self.binned = [axis for axis in self.plane if axis.widths[0] > 1]

    def _axis(self, column: int, bins: int) -> BinnedAxis:
        whole_factor = (column, 0, self.factors[column].size - 1, 1)
        return self.slicer.axis(column, bins) if self.layout is None else BinnedAxis.binned(*whole_factor)

    def _facets(self, others: Sequence[int], counts: Sequence[int]) -> list[BinnedAxis]:
        """The factors that vary between panels: one across and one down, with at most `counts` values each.

        A factor whose values do not all fit is shown at no more than 5 values across, or 3 down.
        """
        facets: list[BinnedAxis] = []
        for column in others:
            most, few = counts[len(facets)], (5, 3)[len(facets)]
            axis = self.slicer.facets(column, most if self.factors[column].size <= most else min(most, few))
            if len(axis) > 1:
                facets.append(axis)
            if len(facets) == 2:
                break
        return facets

    def draw(self, figure: Figure) -> Legend:
        (across, down), (width, height) = ([*map(len, axes), 1, 1][:2] for axes in (self.facets, self.plane))
        shape, side = (across * down, height, width), _SIDES[max(across, down)]
        masks = [mask.reshape(shape)[:, :: -1 if self.rising else 1] for mask in self.slicer.cut(self.axes)]
        board: Board
        if self.layout is None:
            size = (side, side) if len(self.plane) == 2 else _STRIP
            board = Board(figure, shape, (size[0] / width, size[1] / height), across)
        else:
            states = self.slicer.states(self.axes).reshape(shape[0], -1, len(self.factors))  # by panel
            layouts = [layout_at(self.domain, own[0], self.layout) for own in states]
            board = WorldBoard(figure, self.domain, layouts, across, side)
            masks = [np.concatenate(list(map(board.spread, states, mask.reshape(len(states), -1)))) for mask in masks]
        self._paint(board, Slice(*masks))
        self._add_titles(board)
        return board.legend

    def _paint(self, board: Board, cut: Slice) -> None:
        inside, touched, boundary, counterfactual, seed, undecided, invalid = cut
        cell, region = min(board.square), self.slicer.region
        partly, boundary, undecided = touched & ~inside, boundary & ~touched, undecided & ~invalid
        board.fill(partly, "blue-tint", label="partly in it", name="partly")
        board.fill(undecided, "orange-tint", label="undecided: the edge is here", name="undecided")
        _shade(board, inside, boundary)
        if isinstance(board, WorldBoard):
            board.frame(boundary | seed)
            invalid = invalid & ~board.has_terrain
        else:
            if cell >= 12:
                board.rules()
            for side, axis in enumerate(self.plane):
                board.label_factor(side, self.factors[axis.column], axis, rising=self.rising and side == 1)
        board.stamp(board.centres(boundary & ~counterfactual), SLASH, min(cell / 4, 4), label="boundary")
        board.stamp(board.centres(partly), DASH, min(cell / 5, 3), label="partly in it")
        board.stamp(board.centres(invalid), DOT, 1.6, label="not valid")
        board.stamp(board.centres(counterfactual), DIAMOND, np.clip(0.35 * cell, 4, 8), label="minimal counterfactual")
        if isinstance(board, WorldBoard):
            board.agent(seed)
        else:
            board.stamp(board.centres(seed), RING, np.clip(0.3 * cell, 4, 9), label="this state")
        if not (touched | boundary | invalid | undecided).all():
            mapped = region.complete or region.members.bracket is not None
            board.legend["outside the region" if mapped else "not mapped"] = swatch("panel", "rule")

    def _add_titles(self, board: Board) -> None:
        """Label the panels with the values that vary between them: above the top row, and beside the last column."""
        for side, axis in enumerate(self.facets):
            factor = self.factors[axis.column]
            for index, code in enumerate(axis.starts.tolist()):
                value = clip(factor.value(code), 10 if factor.labels else 24)
                name = clip(factor.name, max(int(board.panel_size[side] / 6.5) - len(value) - 1, 4))
                panel = (index + 1) * board.columns - 1 if side else index
                board.title(panel, f"{name} = {value}", bold=code == self.slicer.seed[axis.column], at_right=side == 1)
