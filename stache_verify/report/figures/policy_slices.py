"""Policies side by side over one or two factors: a colour for each action, and the changed squares hatched."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy.lib.stride_tricks import sliding_window_view

from stache_verify.domains.domain import Domain
from stache_verify.kernel.arrays import Array, Mask
from stache_verify.report.figures.board import DOT, RING, SLASH, Board, Symbol, swatch
from stache_verify.report.figures.charts import Legend
from stache_verify.report.figures.shading import Shading
from stache_verify.report.figures.slices import BinnedAxis, bin_of
from stache_verify.report.text import clip
from stache_verify.results.policy_slice import NOT_VALID, PolicySlice

_STRIP = 56  # the height, in points, of a panel that shows only one factor
_VISIT = Symbol(RING.shape, "paper", "muted", 0.5)


def policy_panels(
    domain: Domain, plane: PolicySlice, shading: Shading, titles: Mapping[int, str], figure: Figure
) -> Legend:
    """A panel for each policy whose index is a key of `titles`. Changes from the previous panel are hatched."""
    policies, factors = list(titles), [domain.space.factors[column] for column in plane.columns]
    axes = [
        BinnedAxis.binned(c, 0, f.size - 1, n) for c, f, n in zip(plane.columns, factors, plane.strides, strict=True)
    ]
    actions = _upright(shading.classes(plane)[policies])
    changed = _upright([plane.differs(*pair) for pair in zip(policies, policies[:1] + policies, strict=False)])
    seed = _upright([bin_of(plane.seed, axes)] * len(policies))
    side = 330 if len(titles) <= 2 else 220
    square = (side / actions.shape[2], (side if len(axes) == 2 else _STRIP) / actions.shape[1])
    board = Board(figure, actions.shape, square, 3, gap=30)
    if shading.part is not None:
        board.legend[f"{clip(shading.part, 24)}:"] = swatch(None)
    taken = {action: actions == action for action in np.unique(actions).tolist() if action != NOT_VALID}
    for action, mask in taken.items():
        label = shading.names[action] if action in shading.fills else "other actions"
        board.fill(mask, shading.fills.get(action, "panel"), label=label, name=f"action {action}")
    for mask in taken.values():
        board.outline(mask, "wall", 0.6)
    board.stamp(board.centres(actions == NOT_VALID), DOT, 1.6, label="not valid")
    change = "action changed" if plane.values is None else f"moved by more than {plane.tolerance:g}"
    board.stamp(board.centres(changed), SLASH, np.clip(min(square), 8, 24) / 3, label=change, name="changed")
    board.outline(changed, "orange", 1.6)
    visits = np.zeros(actions.shape) if plane.visits is None else _upright([plane.visits] * len(policies))
    # A disc grows with the logarithm of its visits. Otherwise a state where the system rests would dwarf all others.
    radii = min(min(square) / 2, 9) * (0.3 + 0.65 * np.log1p(visits[visits > 0]) / np.log1p(visits.max(initial=1)))
    board.stamp(board.centres(visits > 0), _VISIT, radii[:, None], label="visited (larger: more often)", name="visits")
    for panel, title in enumerate(titles.values()):
        board.title(panel, title)
        for action, mask in taken.items():
            free = (mask & ~seed)[panel]
            _name_action(board, panel, shading.names[action], [free & ~changed[panel] & (visits[panel] == 0), free])
    board.stamp(board.centres(seed), Symbol(RING.shape, "paper", width=4), 5)  # a halo around the ring
    board.stamp(board.centres(seed), RING, 5, label="this state")
    for index, (factor, axis) in enumerate(zip(factors, axes, strict=True)):
        board.label_factor(index, factor, axis, rising=index == 1)
    return board.legend


def _upright(layers: object) -> Array:
    """Reindex from [policy, first factor, second factor] to [panel, down, across]. The second factor points up."""
    return np.atleast_3d(np.asarray(layers)).transpose(0, 2, 1)[:, ::-1]


def _name_action(board: Board, panel: int, name: str, areas: list[Mask]) -> None:
    """Write the name in the middle of the first area that is large enough, so that colour is not the only cue."""
    text = board.write((0, 0), name, 11)
    squares_needed = np.ceil(board.measure(text) / board.square).astype(int)[::-1] | 1  # odd, so that it has a middle
    for free in areas:
        if (fits := _eroded(free, squares_needed)).any():
            while (deeper := _eroded(fits, (3 if len(fits) > 1 else 1, 3))).any():
                fits = deeper
            deepest = np.argwhere(fits)
            text.set_position(board.origins[panel] + (deepest[len(deepest) // 2][::-1] + 0.5) * board.square)
            return
    text.remove()


def _eroded(mask: Mask, window: Any) -> Mask:
    """The squares on which a window of these odd sizes can be centred so that it lies wholly within the mask."""
    padded = np.pad(mask, [(size // 2, size // 2) for size in window])
    return np.asarray(sliding_window_view(padded, window).all(axis=(2, 3)))
