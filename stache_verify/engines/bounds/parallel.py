"""Shares a bounder's batches among worker processes, and keeps their results in the checkpoint.

Bounds that the kernel computed in another process on this machine go into its cache, the `Ledger`. Bounds from a
cluster or a checkpoint are computed again by the checker.
"""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from stache_verify.engines.bounds.bounder import Bounder, Bounds
from stache_verify.engines.bounds.threats import Threats
from stache_verify.kernel.network.functions.gaps import Narrower
from stache_verify.kernel.network.ledger import Ledger
from stache_verify.policies.oracle.oracle import Oracle
from stache_verify.runtime.journal import key_of
from stache_verify.runtime.workers.job import Job
from stache_verify.runtime.workers.store import Store
from stache_verify.space.cells import Cells

_BATCHES = 4  # batches of cells for each worker in a round
_LEAST_SHARE = 8  # less than an eighth of a batch is not worth sending

_Work = tuple[Cells, Threats]


class ParallelBounder:
    def __init__(self, bounder: Bounder, oracle: Oracle, compared: Sequence[Oracle]) -> None:
        """The bounder is for `oracle`, which is one of the policies that are `compared`."""
        self.bounder, self._team, self._budget = bounder, oracle.team, oracle.budget
        self._ledger = ledger = compared[0].ledger  # the one that the bounder writes to
        self._job = Job(lambda: (bounder, ledger), _bound, plain=True)
        self._hashes = [each.policy.sha256.encode() for each in (oracle, *compared)]
        if any(isinstance(node.operation, Narrower) for node in bounder.wiring.network.nodes):
            # A key of its own: an earlier release's checkpoints bound this pair of networks without their output gap.
            self._hashes.append(b"gaps")
        repeated = None if all(each.pinned for each in compared) else oracle.budget
        self._store = Store(oracle.checkpoint, Bounds, self._key, repeated)

    @property
    def round(self) -> int:
        """How many cells keep all the workers busy."""
        return self.bounder.batch * max(_BATCHES * self._team.size, 1)

    def bound(self, cells: Cells, threats: Threats) -> Bounds:
        """As `Bounder.bound`, for any number of cells."""
        return self._store.through((cells, threats), self._shared_out)

    def _shared_out(self, work: _Work) -> Bounds:
        (cells, threats), bounder, team, started = work, self.bounder, self._team, time.monotonic()
        shares = min(team.shares, len(cells), _LEAST_SHARE * len(cells) // bounder.batch)
        count = max(-(-len(cells) // bounder.batch), shares)
        # The cells are dealt out in turn. Neighbours cost about the same, so the parts then do too.
        parts = [(cells[first::count], threats[first::count]) for first in range(count)]
        team.reserve_cores()
        found = list(team.map(self._job, parts, lambda part: (bounder.bound(*part, self._budget), None)))
        for _, page in found:
            if page is not None and team.is_local:
                self._ledger.take_over(page)
        if team.was_asked_for and not team.size and 2 * len(cells) > bounder.batch:  # more work seems to be waiting
            team.worked(time.monotonic() - started)
            team.wanted()
        return found[0][0] if count == 1 else _gathered([bounds for bounds, _ in found], len(cells))

    def _key(self, work: _Work) -> bytes:
        (cells, threats), frame = work, self.bounder.frame
        arrays = (cells.lo, cells.hi, frame.space.sizes, *(() if frame.centre is None else (frame.centre,)))
        return key_of(b"hinted", *self._hashes, *(array.tobytes() for array in arrays), *threats.fingerprint())


def _bound(made: tuple[Bounder, Ledger], work: _Work) -> tuple[Bounds, Any]:
    bounder, ledger = made
    return bounder.bound(*work), ledger.hand_over()


def _gathered(parts: list[Bounds], cells: int) -> Bounds:
    """The results of parts that were dealt out in turn, in the order of the cells."""
    order = np.argsort(np.argsort(np.arange(cells) % len(parts), kind="stable"))
    joined = Bounds(*map(np.concatenate, zip(*parts, strict=True)))
    lines = joined.hint_lines.tobytes().splitlines(keepends=True)
    hint_lines = np.frombuffer(b"".join(lines[row] for row in order.tolist()), np.uint8)
    return Bounds._make(hint_lines if array is joined.hint_lines else array[order] for array in joined)
