"""The share of a real scope's volume that lies in the closed cells of an unfinished cover: those that are not open."""

from collections.abc import Iterator, Sequence

from ..arrays import Tick
from ..cells import SpaceCells
from .seen_states import SeenStates

_MOST_BOXES = 400_000  # with more undecided boxes than this, none is split further


def closed_shares(
    scope: SeenStates, left_open: SpaceCells, closed: Sequence[SpaceCells], tick: Tick
) -> Iterator[float]:
    """An endless series of improving lower bounds on that share, rounded down to six decimal places."""
    for (_, undecided), *others in zip(*(_volumes(scope, cells, tick) for cells in (left_open, *closed)), strict=True):
        inside = sum(least for least, _ in others)
        yield 10**6 * inside // (inside + undecided or 1) / 10**6


def _volumes(scope: SeenStates, cells: SpaceCells, tick: Tick) -> Iterator[tuple[int, int]]:
    """Ever closer bounds, from below and above, on the scope's volume within the cells."""
    sure = stuck = 0
    while True:
        tick()
        must, may, advice = scope.over(cells.lo, cells.hi)
        wide = may & ~must & (advice.max(axis=1) > 0) & (len(cells) <= _MOST_BOXES)
        sure, stuck = sure + cells[must].volume(), stuck + cells[may & ~must & ~wide].volume()
        cells = cells[wide].split(advice[wide].argmax(axis=1), 2)
        yield sure, sure + stuck + cells.volume()
