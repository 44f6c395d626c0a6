"""Step B6 of soundness.md: a proof by cases that no input of a set makes all of some claims fail.

The proof assumes such an input, and shows each case to be impossible. A case gives a range to the input z of each ReLU
listed in `units`. `steps` is a tree in preorder, written as whole numbers. For the i-th unit:

    3i        splits the case: first comes that with z <= 0, then that with z >= 0
    3i + 1    raises the low end of z to a stated number, and the same case goes on
    3i + 2    lowers its high end likewise
    -1        ends the case, as impossible

Every step but a split has a row in `table`: the stated number, a multiplier for each claim, each unit's entry of
`slopes.Case.pulls` and, with the hint `hull`, of `Case.lifts`. A failing claim is at most 0, so adding a nonnegative
multiple of it to z cannot raise z. A lower bound on that sum is therefore one on z. A case is impossible if such a sum
of the claims alone has a positive bound. The table is little-endian float32, compressed by zlib and written in base64.
"""

import base64
import hashlib
import zlib
from collections.abc import Iterator
from itertools import islice
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from ..arrays import Floats, Ints
from ..reading import fields, list_of, require
from .enclosure import Claims, Enclosure
from .functions.relu import Relu
from .hints import lowered, weighted
from .slopes import Case

END = -1
_ROWS = 256  # rows of the table that are bounded at a time
# For each enclosure still in use, hashes of the claims and proofs that were accepted on it. A search first tries a
# proof, and then has `ledger.py` record its bound. This cache saves checking the proof twice.
_ACCEPTED: WeakKeyDictionary[Enclosure, set[bytes]] = WeakKeyDictionary()


def refutes(enclosure: Enclosure, claims: Claims, proof: Any) -> bool:
    """Whether the proof shows that, at each input of the claims' one set, at least one of them holds."""
    key = hashlib.sha256(repr([*(part.tolist() for part in claims), proof]).encode()).digest()
    if key not in (accepted := _ACCEPTED.setdefault(enclosure, set())) and _refutes(enclosure, lowered(claims), proof):
        accepted.add(key)
    return key in accepted


def _refutes(enclosure: Enclosure, claims: Claims, proof: Any) -> bool:
    units, steps, text = fields(proof, "a proof by cases", "units", "steps", "table")
    nodes = {node: own for node, own in enclosure.units.items() if isinstance(node.operation, Relu)}
    known = np.concatenate([np.zeros(0, np.int64), *nodes.values()])
    listed = list_of(units, int) and list_of(steps, int) and isinstance(text, str) and len(set(units)) == len(units)
    require(listed and set(units) <= set(known.tolist()), "a case splits what is no free ReLU")
    row, count, places = claims.rows[0], len(claims.rows), np.searchsorted(known, units)
    operands = [enclosure.values[node.operands[0]] for node in nodes]
    ranges = np.hstack([np.zeros((2, 0)), *(np.array([value.low[row], value.high[row]]) for value in operands)])
    width = 1 + count + len(units) * (2 if enclosure.hull else 1)
    walked = _walk(steps, ranges, places, _rows(text, width))
    starts = np.cumsum([node.width for node in nodes])[:-1]
    while batch := list(islice(walked, _ROWS)):
        own_ranges, added, table = map(np.array, zip(*batch, strict=True))
        multipliers, each = table[:, 1 : 1 + count], np.arange(len(batch))
        pulls, lifts = np.full(added.shape, np.nan), np.zeros(added.shape)
        pulls[:, places] = table[:, 1 + count : 1 + count + len(units)]
        lifts[:, places] = table[:, -len(units) :] if enclosure.hull and units else 0
        require(np.isfinite(table).all() and multipliers.min() >= 0 and (lifts >= 0).all(), "a hint is out of range")
        parts = (np.split(part, starts, axis=1) for part in (*own_ranges.transpose(1, 0, 2), pulls, added, lifts))
        cases = {node: Case(*own) for node, *own in zip(nodes, *parts, strict=False)}
        slopes = {node: 0 * case.pulls for node, case in cases.items()}
        sums = weighted(enclosure, claims.take(np.tile(np.arange(count), len(each))), multipliers.ravel(), count * each)
        if not (enclosure.least(sums, slopes, cases).bound > added.sum(axis=1) * table[:, 0]).all():
            return False
    return True


def _walk(steps: list[int], ranges: Floats, places: Ints, rows: Iterator[Floats]) -> Iterator[tuple[Floats, ...]]:
    """For each step but a split: (its case's ranges of z, a sign for each z, the step's row of the table).

    The sign is 1 for a z whose low end the step raises, -1 for one whose high end it lowers, and otherwise 0.
    """
    waiting = [ranges]
    for step in steps:
        require(waiting and END <= step < 3 * len(places), "a proof by cases has an unknown step, or one too many")
        ranges, added = waiting.pop(), np.zeros(ranges.shape[1])
        if step == END:
            yield ranges, added, next(rows)
            continue
        place, kind, narrower = places[step // 3], step % 3, ranges.copy()
        if kind == 0:
            off = ranges.copy()
            narrower[0, place], off[1, place] = max(ranges[0, place], 0), min(ranges[1, place], 0)
            waiting += [narrower, off]
        else:
            added[place], row = 1 if kind == 1 else -1, next(rows)
            yield ranges, added, row
            narrower[kind - 1, place] = (max if kind == 1 else min)(row[0], ranges[kind - 1, place])
            waiting.append(narrower)
    require(not waiting, "a case is missing")


def _rows(text: str, width: int) -> Iterator[Floats]:
    """Unpacks the rows only as they are needed, so that a small file cannot fill the memory."""
    packed, stream = base64.b64decode(text), zlib.decompressobj()
    while True:
        block = stream.decompress(packed, 4 * width * _ROWS)
        require(block and len(block) % (4 * width) == 0, "a proof by cases has too few numbers")
        packed = stream.unconsumed_tail
        yield from np.frombuffer(block, "<f4").astype(np.float64).reshape(-1, width)
