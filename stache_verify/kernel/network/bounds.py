"""Bounds over any number of boxes or balls, in batches that fit the processor's cache."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby

import numpy as np

from .. import extras
from ..arrays import Array, Each, Floats, Ints, Mask, Tick, aranges, batches, no_limit
from ..reading import Json
from .enclosure import Choices, Claims, Enclosure
from .hints import choices_in, hinted_bounds, require_hint
from .inputs import Box, InputSet, Zonotope
from .rounding import OWN_ROUNDING
from .wiring import Wiring


def margins(
    sets: Box,
    claims: Claims,
    leads: Mask,
    hints: Sequence[Json],
    tick: Tick = no_limit,
    each: Each = map,
    ledger: "extras.ledger.Ledger | None" = None,
    joined: Mask | None = None,
) -> Floats:
    """For each claim, a number that is positive only if the claim holds throughout its set.

    A claim that is `joined` forms a clause with the one before it. If all the numbers of a clause are positive, then at
    each input one of its claims holds. A claim marked in `leads` says that one score beats another, so it must hold by
    enough to survive a softmax. `hints` has an entry for each set. Bounds that are cached in `ledger` are not computed
    again.
    """
    joined = np.zeros(len(leads), bool) if joined is None else joined
    if any("fold" in own for own in hints):
        return extras.fold.folded_margins(sets, claims, leads, hints, tick, each, ledger, joined)
    order = np.argsort(claims.rows, kind="stable")
    claims, leads, joined = claims.take(order), leads[order], joined[order]
    starts = np.searchsorted(claims.rows, np.arange(len(sets) + 1))
    # Each set's `Enclosure.required_lead`, and each claim's bound.
    required, least = np.full(len(sets), np.nan), np.full(len(order), np.nan)
    if ledger is not None:
        required, least = ledger.recall(sets, claims, hints, joined)

    def bound(batch: tuple[Choices, Ints]) -> None:
        choices, rows = batch
        counts = starts[rows + 1] - starts[rows]
        places = np.repeat(starts[rows], counts) + aranges(counts)
        own = claims.take(places)._replace(rows=np.repeat(np.arange(len(rows)), counts))
        with np.errstate(all="ignore"):
            enclosure = Enclosure(sets.wiring.network, sets[rows], choices)
            require_hint(enclosure.choices == choices, "`hull` needs a ball and `squares` a box, of linear inputs")
            required[rows] = enclosure.required_lead
            own.constants[:] -= np.where(leads[places], enclosure.required_lead[own.rows], 0)
            least[places] = hinted_bounds(enclosure, own, [hints[row] for row in rows.tolist()], joined[places])

    alike: dict[Choices, list[int]] = defaultdict(list)
    for own, run in groupby(np.flatnonzero(np.isnan(required)).tolist(), hints.__getitem__):
        alike[choices_in(own)] += run
    size = _batch_size(sets.wiring)
    for _ in each(bound, [(key, part) for key, rows in alike.items() for part in batches(np.array(rows), size)]):
        tick()
    constants, found = claims.constants - np.where(leads, required[claims.rows], 0), np.empty(len(order))
    found[order] = least + constants - OWN_ROUNDING * np.abs(constants)
    return np.where(np.isnan(found), -np.inf, found)


def output_ranges(wiring: Wiring, states: Array, up_to: Array | None = None) -> tuple[Floats, Floats]:
    """Bounds on the outputs of every float32 run: at each state or, with `up_to`, over the box between the two."""
    boxes = Box.between(wiring, states, states if up_to is None else up_to)
    low, high = np.empty((2, len(states), wiring.network.width))
    with np.errstate(all="ignore"):
        for rows in batches(np.arange(len(states)), _batch_size(wiring)):
            sets: InputSet = boxes[rows]
            if up_to is None:  # nothing moves, so no linear forms are needed
                sets = Zonotope(sets.base, sets.forms[:, :0], sets.scale, 0)
            enclosure = Enclosure(wiring.network, sets)
            output, finite = enclosure.output, enclosure.finite[:, None]
            low[rows], high[rows] = np.where(finite, output.low, -np.inf), np.where(finite, output.high, np.inf)
    return low, high


def _batch_size(wiring: Wiring) -> int:
    return wiring.batch(2**18, 1, 512)
