"""Bounds over any number of boxes or balls, in batches that fit the processor's cache."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from ..arrays import Array, Each, Floats, Ints, Mask, Tick, aranges, batches, no_limit
from ..reading import Json, Rejected, list_of, require
from .enclosure import Choices, Claims, Enclosure
from .hints import choices_in, hinted_bounds
from .inputs import Box, InputSet, Zonotope
from .ledger import Ledger
from .rounding import OWN_ROUNDING
from .wiring import Wiring


def margins(
    sets: Box,
    claims: Claims,
    leads: Mask,
    hints: Sequence[Json],
    tick: Tick = no_limit,
    each: Each = map,
    ledger: Ledger | None = None,
    joined: Mask | None = None,
) -> Floats:
    """For each claim, a number that is positive only if the claim holds throughout its set.

    A claim that is `joined` forms a clause with the one before it. If all the numbers of a clause are positive, then
    at each input one of its claims holds. A claim marked in `leads` says that one score beats another, so it must hold
    by enough to survive a softmax. `hints` has an entry for each set. Claims that the `ledger` already holds are not
    bounded again.
    """
    order = np.argsort(claims.rows, kind="stable")
    ordered, joined = claims.take(order), (np.zeros(len(order), bool) if joined is None else joined)[order]
    starts = np.searchsorted(ordered.rows, np.arange(len(sets) + 1))
    leads, found = leads[order], np.empty(len(order))

    def confirm(fold: tuple[int, ...], rows: Ints, share: Each, tick: Tick) -> None:
        places, own = _claims_of(rows, ordered, starts)
        others = [hints[row] for row in rows.tolist()]
        inside = _in_fold(sets[rows], fold, ledger or Ledger()) if fold else sets[rows]
        found[order[places]] = _margins(inside, own, leads[places], others, tick, share, ledger, joined[places])

    folds: dict[tuple[int, ...], list[int]] = defaultdict(list)
    for row, own in enumerate(hints):
        fits = "fold" not in own or (list_of(own["fold"], int) and len(own["fold"]) == 2 * sets.lo.shape[1])
        require(fits, "a bounded cell has bad hints: `fold` is not a box")
        folds[tuple(own.get("fold", ()))].append(row)
    confirm((), np.array(folds.pop((), []), np.int64), each, tick)
    for _ in each(lambda fold: confirm(fold, np.array(folds[fold]), map, no_limit), list(folds)):
        tick()
    return found


def _claims_of(rows: Ints, claims: Claims, starts: Ints) -> tuple[Ints, Claims]:
    """The places of the claims about these sets, and those claims with the sets numbered afresh."""
    counts = starts[rows + 1] - starts[rows]
    places = np.repeat(starts[rows], counts) + aranges(counts)
    return places, claims.take(places)._replace(rows=np.repeat(np.arange(len(rows)), counts))


def _in_fold(sets: Box, fold: tuple[int, ...], ledger: Ledger) -> Box:
    """B9. The same sets, on the network that is folded in a box: its first codes, and then its last."""
    require(max(map(abs, fold)) < 2**62, "a bounded cell has bad hints: `fold` is not a box")
    lo, hi = np.array(fold, np.int64).reshape(2, -1)
    require(((lo <= sets.lo) & (sets.hi <= hi)).all(), "a bounded cell has bad hints: it lies outside its fold")
    if (wiring := ledger.folded(sets.wiring, lo, hi)) is None:
        raise Rejected("a bounded cell has bad hints: a value may overflow in its fold")
    return replace(sets, wiring=wiring)


def _margins(
    sets: Box,
    claims: Claims,
    leads: Mask,
    hints: Sequence[Json],
    tick: Tick,
    each: Each,
    ledger: Ledger | None,
    joined: Mask,
) -> Floats:
    """`margins`, for claims in the order of their sets, on a network that is already folded as the hints say."""
    starts = np.searchsorted(claims.rows, np.arange(len(sets) + 1))
    required, least = (ledger or Ledger()).recall(sets, claims, hints, joined)

    def bound(batch: tuple[Choices, Ints]) -> None:
        choices, rows = batch
        places, own = _claims_of(rows, claims, starts)
        with np.errstate(all="ignore"):
            enclosure = Enclosure(sets.wiring.network, sets[rows], choices)
            fits = enclosure.choices == choices
            require(fits, "a bounded cell has bad hints: `hull` needs a ball and `squares` a box, of linear inputs")
            required[rows] = enclosure.required_lead
            own.constants[:] -= np.where(leads[places], enclosure.required_lead[own.rows], 0)
            least[places] = hinted_bounds(enclosure, own, [hints[row] for row in rows.tolist()], joined[places])

    alike: dict[Choices, list[int]] = defaultdict(list)
    for own, run in groupby(np.flatnonzero(np.isnan(required)).tolist(), hints.__getitem__):
        alike[choices_in(own)] += run
    size = _batch_size(sets.wiring)
    for _ in each(bound, [(key, part) for key, rows in alike.items() for part in batches(np.array(rows), size)]):
        tick()
    constants = claims.constants - np.where(leads, required[claims.rows], 0)
    found = least + constants - OWN_ROUNDING * np.abs(constants)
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
