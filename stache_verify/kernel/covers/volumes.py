"""How much of a real scope's volume lies in the closed cells of an unfinished cover."""

from collections.abc import Iterator, Sequence

from ..arrays import Tick
from ..cells import SpaceCells
from .seen_states import SeenStates

_MOST_BOXES = 400_000  # that are split further


def closed_shares(
    scope: SeenStates, left_open: SpaceCells, closed: Sequence[SpaceCells], tick: Tick
) -> Iterator[float]:
    """Ever better lower bounds on that share, to six places."""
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
