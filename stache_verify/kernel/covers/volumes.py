"""How much of a scope over the reals an unfinished cover has settled: the share of its volume not in `open` cells."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from ..arrays import Tick
from ..cells import SpaceCells
from ..factors import is_number
from ..listing import Scope, split_cells
from ..properties import StatedProperty
from ..reading import Rejected, require
from .cover import Cover
from .seen_states import SeenStates

_MOST_BOXES = 400_000  # with more undecided boxes than this, none is split further
_VOLUME_ROUNDS = 24


def confirm_closed_share(cover: Cover, prop: StatedProperty, stated: Any) -> None:
    """Require that at least the `stated` share of the scope's volume lies in cells that are not open."""
    require(is_number(stated) and 0 <= stated < 1, "the proved share is not from 0 to below 1")
    scope = SeenStates(prop.premise, prop.noise)
    left_open, *closed = (cover.leaves[reason].cells for reason in ("open", "outside", "bounded"))
    for share in islice(closed_shares(scope, left_open, closed, cover.world.tick), _VOLUME_ROUNDS):
        if stated <= share:
            return
    raise Rejected(f"only a share of {share} is shown")


def closed_shares(scope: Scope, left_open: SpaceCells, closed: Sequence[SpaceCells], tick: Tick) -> Iterator[float]:
    """Endless, improving lower bounds on the `closed` cells' share of the scope, rounded down to six decimals."""
    for (_, undecided), *others in zip(*(_volumes(scope, cells, tick) for cells in (left_open, *closed)), strict=True):
        inside = sum(least for least, _ in others)
        yield 10**6 * inside // (inside + undecided or 1) / 10**6


def _volumes(scope: Scope, cells: SpaceCells, tick: Tick) -> Iterator[tuple[int, int]]:
    """Ever closer bounds, from below and above, on the scope's volume within the cells."""
    sure = stuck = 0
    while True:
        tick()
        must, may, advice = scope.over(cells.lo, cells.hi)
        wide = may & ~must & (advice.max(axis=1) > 0) & (len(cells) <= _MOST_BOXES)
        sure, stuck = sure + cells[must].volume(), stuck + cells[may & ~must & ~wide].volume()
        cells = split_cells(cells[wide], advice[wide].argmax(axis=1), 2)
        yield sure, sure + stuck + cells.volume()
