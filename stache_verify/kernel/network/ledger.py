"""A cache of the bounds that the kernel computed during a search, so that checking its result need not repeat them.

A search cannot store a number of its own. It can only ask the kernel to bound some claims and keep the results. They
are looked up by a hash of all that went into them: the graph, the set, the hints and the claims' weights. So a search
that asks about the wrong things only wastes time. `check` has no ledger, and computes everything afresh.
"""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import fields
from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Ints, Mask
from ..reading import Json
from .enclosure import Choices, Claims, Enclosure
from .fold import folded
from .functions.base import Operation
from .hints import choices_in, hinted_bounds
from .inputs import Box
from .wiring import Wiring

_MOST_SETS = 2_000_000  # the most sets whose bounds are kept: about 300 MB. Later ones are bounded again by the check
_MOST_WEIGHTS = 2**24  # the most weights in all the folded networks that are kept: about 250 MB


class _Page(NamedTuple):
    entries: dict[bytes, bytes]


class Ledger:
    def __init__(self) -> None:
        self._entries: dict[bytes, bytes] = {}  # by hash of a set, as float64s: `required_lead`, then each bound
        self.flows: dict[bytes, object] = {}  # where a plant's sets led, which `plant/logbook.py` stores here
        self._folds: dict[bytes, Wiring] = {}
        self._weights = 0

    def folded(self, wiring: Wiring, lo: Ints, hi: Ints) -> Wiring | None:
        """As `fold.folded`, but each fold is made only once."""
        lo, hi = box = np.array([lo, hi], np.int64)  # the fold must be of the very box that its key names
        key = wiring.digest + box.tobytes()
        if key in self._folds:
            return self._folds[key]
        if (found := folded(wiring, lo, hi)) is not None and self._weights < _MOST_WEIGHTS:
            self._weights += sum(step.products for step in found.network.layers)
            self._folds[key] = found
        return found

    def only_folds(self) -> "Ledger":
        """A ledger that reads these folds, adds none, and has no bounds. It is for slabs, whose bounds are not kept."""
        ledger = Ledger()
        ledger._folds, ledger._weights = self._folds, _MOST_WEIGHTS  # marked as full, so that it stores no fold
        return ledger

    def take_over(self, page: "_Page") -> None:
        """Add what a copy of the kernel in another process has computed."""
        if len(self._entries) <= _MOST_SETS:
            self._entries |= page.entries

    def hand_over(self) -> "_Page":
        """Remove and return the cached bounds, to be passed to `take_over` in another process."""
        page, self._entries = _Page(self._entries), {}
        return page

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """A copy for another process starts empty."""
        return Ledger, ()

    def record(self, enclosure: Enclosure, claims: Claims, hints: Sequence[Json], joined: Mask | None = None) -> None:
        """Bound the claims, and keep the results.

        The arguments are those of `hinted_bounds`.
        """
        sets = enclosure.sets
        if not len(claims.rows) or len(self._entries) > _MOST_SETS:
            return
        if not isinstance(sets, Box) or enclosure.network is not sets.wiring.network:
            raise TypeError("Only bounds on a wiring's own network, over boxes or balls, are kept.")
        bounds = hinted_bounds(enclosure, claims, hints, joined)
        choices = [enclosure.choices] * len(sets)
        leads, packed = enclosure.required_lead.astype(np.float64).tobytes(), bounds.astype(np.float64).tobytes()
        for row, own, key in _keys(sets, claims, choices, hints, joined):
            self._entries[key] = leads[8 * row : 8 * row + 8] + packed[8 * own.start : 8 * own.stop]

    def recall(
        self, sets: Box, claims: Claims, hints: Sequence[Json], joined: Mask | None = None
    ) -> tuple[Floats, Floats]:
        """Each set's `Enclosure.required_lead`, and each claim's number from `hinted_bounds`. NaN if not cached."""
        leads, bounds = np.full(len(sets), np.nan), np.full(len(claims.rows), np.nan)
        for row, own, key in _keys(sets, claims, list(map(choices_in, hints)), hints, joined) if self._entries else ():
            if (entry := self._entries.get(key)) is not None:
                numbers = np.frombuffer(entry)
                leads[row], bounds[own] = numbers[0], numbers[1:]
        return leads, bounds


def _keys(
    sets: Box, claims: Claims, choices: Sequence[Choices], hints: Sequence[Json], joined: Mask | None
) -> Iterator[tuple[int, slice, bytes]]:
    """For each set that has claims: its row, where its claims lie among all, and its hash."""
    if (np.diff(claims.rows) < 0).any():
        raise ValueError("The claims are not in the order of their rows.")
    starts: Ints = np.searchsorted(claims.rows, np.arange(len(sets) + 1))
    table = np.column_stack([getattr(sets, field.name) for field in fields(sets)[1:]]).astype(float)  # all but `wiring`
    weights = np.zeros((len(claims.rows), 1 + claims.weights.shape[1]))
    weights[:, 0] = 0 if joined is None else joined
    weights[:, 1:] += claims.weights  # adding to 0 turns -0.0 into 0.0
    shared = sets.wiring.digest + type(sets).__name__.encode() + b";"
    prefixes, ends = {each: shared + repr(each).encode() for each in set(choices)}, starts.tolist()
    for row in np.flatnonzero(np.diff(starts)).tolist():
        own, cases = slice(ends[row], ends[row + 1]), repr([hints[row].get("shares"), hints[row].get("cases")])
        numbers = (own.stop - own.start).to_bytes(8) + table[row].tobytes() + weights[own].tobytes()
        yield row, own, hashlib.blake2b(prefixes[choices[row]] + numbers + cases.encode(), digest_size=20).digest()


def digest_of(wiring: Wiring) -> bytes:
    """A hash of all that a bound on the wiring depends on."""
    network, digest = wiring.network, hashlib.sha256()
    places = {node: place for place, node in enumerate(network.nodes)}
    parts: list[object] = [wiring.offset, wiring.matrix, wiring.linear, wiring.tabled, network.softmax, network.stretch]
    parts += [*(wiring.recalled or ()), *wiring.first_memory]
    parts += [(node.operation, [places[operand] for operand in node.operands]) for node in network.nodes[1:]]
    for piece in _as_bytes(parts):
        digest.update(piece)
    return digest.digest()


def _as_bytes(part: object) -> Iterator[bytes | memoryview]:
    """A value's whole content as bytes. Containers and operations are taken apart, as `repr` would shorten arrays."""
    if isinstance(part, np.ndarray):
        yield f"{part.dtype}{part.shape}".encode()
        yield np.ascontiguousarray(part).data
    elif isinstance(part, Operation):
        yield from _as_bytes([type(part), *(getattr(part, setting.name) for setting in fields(part))])
    elif isinstance(part, list | tuple):
        yield f"{len(part)} parts;".encode()
        for inner in part:
            yield from _as_bytes(inner)
    else:
        yield f"{part!r};".encode()
