"""Policies side by side over one or two factors: a colour for each action, and the changed squares hatched."""

from collections.abc import Mapping

import numpy as np
from scipy import ndimage

from stache_verify.domains.domain import Domain
from stache_verify.report.figures import squares
from stache_verify.report.figures.drawing import (
    Circle,
    Drawing,
    Key,
    Outline,
    Shape,
    Text,
    box,
    side_by_side,
    swatch,
    text_width,
)
from stache_verify.report.figures.shading import Shading
from stache_verify.report.figures.slices import Axis
from stache_verify.report.figures.ticks import TICK_SIZE, ticks
from stache_verify.report.markup import clip
from stache_verify.results.policy_slice import NOT_VALID, PolicySlice
from stache_verify.space.arrays import Array, Mask

_LABEL_SIZE = 11
_STRIP = 56  # the height of a slice over one factor


class SlicePanels:
    def __init__(self, domain: Domain, plane: PolicySlice, shading: Shading) -> None:
        self.plane, self.shading, self.fills = plane, shading, shading.fills
        self.factors = [domain.space.factors[column] for column in plane.columns]
        self.axes = [
            Axis.binned(column, 0, factor.size - 1, stride)
            for column, stride, factor in zip(plane.columns, plane.strides, self.factors, strict=True)
        ]

    def drawing(self, titles: Mapping[int, str]) -> Drawing:
        """A panel for each policy that has a title. A square is hatched if it differs from the panel before."""
        policies = list(titles)
        shown = self.shading.classes(self.plane)[policies]
        changed = [self.plane.differs(*pair) for pair in zip(policies, policies[:1] + policies, strict=False)]
        side = 330 if len(titles) <= 2 else 200
        panels = (self._with_axes(self._panel(*pair, side)) for pair in zip(shown, changed, strict=True))
        whole = side_by_side([*zip(titles.values(), panels, strict=True)]) if len(titles) > 1 else next(panels)
        taken = set(np.unique(shown).tolist())
        keys: list[Key] = [
            (self.shading.names[a], swatch(fill, "wall")) for a, fill in self.fills.items() if a in taken
        ]
        if self.shading.part is not None:
            keys.insert(0, (f"{clip(self.shading.part, 24)}:", lambda x, y: []))
        if taken - {NOT_VALID, *self.fills}:
            keys.append(("other actions", swatch("panel", "wall")))
        if NOT_VALID in taken:
            keys.append(squares.INVALID)
        if len(titles) > 1:
            change = "action changed" if self.plane.values is None else f"moved by more than {self.plane.tolerance:g}"
            keys.append((change, _changed_sample))
        if self.plane.visits is not None:
            keys.append(("visited; the larger, the more often", lambda x, y: [_visit(x, y, 4)]))
        whole.add_legend([*keys, squares.SEED])
        return whole

    def _panel(self, actions: Array, changed: Array, side: float) -> Drawing:
        seed: Array = np.zeros(actions.shape, bool)
        seed[tuple(axis.bins(self.plane.seed[[axis.column]]) for axis in self.axes)] = True
        actions, changed, seed = (np.atleast_2d(layer.T)[::-1] for layer in (actions, changed, seed))
        panel = Drawing(side, side if len(self.axes) == 2 else _STRIP)
        size = (panel.width / actions.shape[1], panel.height / actions.shape[0])
        taken = {action: actions == action for action in np.unique(actions).tolist() if action != NOT_VALID}
        panel.add(
            Outline([box(0, 0, panel.width, panel.height)], "panel", "rule"),
            *(squares.filled(mask, size, self.fills.get(a, "panel"), f"action {a}") for a, mask in taken.items()),
            *(squares.edges(mask, size, "wall", 0.6) for mask in taken.values()),
            squares.dots(squares.centres(actions == NOT_VALID, size)),
            squares.slashes(squares.centres(changed, size), min(max(min(size), 8), 24) / 3, name="changed"),
            squares.edges(changed, size, "orange", 1.6),
        )
        busy = seed | changed
        if self.plane.visits is not None:
            visits = np.atleast_2d(self.plane.visits.T)[::-1]
            panel.add(*_visits(visits, size))
            busy |= visits > 0
        for action, mask in taken.items():
            panel.add(*(self._label(action, mask & ~busy, size) or self._label(action, mask & ~seed, size)))
        panel.add(*squares.ring(*squares.centres(seed, size)[0], 5))
        return panel

    def _label(self, action: int, free: Mask, size: squares.Size) -> list[Text]:
        """The action's name where it has most room, so that colour is not the only cue."""
        name = self.shading.names[action]
        needed = np.ceil(np.array([_LABEL_SIZE + 2, text_width(name, _LABEL_SIZE)]) / size[::-1]).astype(int) | 1
        fits = ndimage.minimum_filter(free, tuple(needed), mode="constant")
        depth = fits * ndimage.distance_transform_edt(np.pad(free, 1), size[::-1])[1:-1, 1:-1]
        deepest = squares.centres(fits & (depth == depth.max()), size)
        return [Text(*deepest[len(deepest) // 2], name, _LABEL_SIZE, "middle")] if deepest else []

    def _with_axes(self, panel: Drawing) -> Drawing:
        (across, *down), names = self.axes, [clip(factor.name, 30) for factor in self.factors]
        width, height = panel.width / len(across), panel.height / len(self.axes[-1])
        beside = ticks(self.factors[1], down[0], height, stacked=True) if down else []
        below = ticks(self.factors[0], across, width, stacked=False)
        overhang = max(text_width(text, TICK_SIZE) for _, text in below) / 2
        left = max([overhang, *(26 + text_width(text, TICK_SIZE) for _, text in beside)])
        whole = Drawing(left + panel.width + overhang, panel.height + 36)
        whole.place(panel, left, 0)
        whole.add(*(Text(left - 5, panel.height - at * height, text, TICK_SIZE, "end", "muted") for at, text in beside))
        for at, text in below:
            whole.add(Text(left + at * width, panel.height + 11, text, TICK_SIZE, "middle", "muted"))
        whole.add(Text(left + panel.width / 2, panel.height + 29, names[0], anchor="middle", bold=True))
        whole.add(*(Text(7, panel.height / 2, name, anchor="middle", bold=True, upright=True) for name in names[1:]))
        return whole


def _visits(visits: Array, size: squares.Size) -> list[Circle]:
    """Radii grow with the logarithm, or a parked system would hide all the rest."""
    met, largest = visits > 0, min(min(size) / 2, 9)
    shares = np.log1p(visits[met]) / np.log1p(visits.max(initial=1))
    radii = largest * (0.3 + 0.65 * shares)
    return [_visit(*centre, radius) for centre, radius in zip(squares.centres(met, size), radii.tolist(), strict=True)]


def _visit(x: float, y: float, radius: float) -> Circle:
    return Circle(x, y, radius, "muted", "paper", 0.5)


def _changed_sample(x: float, y: float) -> list[Shape]:
    return [*swatch(None, "orange")(x, y), squares.slashes([(x, y)], 4)]
