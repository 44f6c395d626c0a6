"""A cache of the flows that the kernel followed during a search, so that checking its result need not repeat them.

It is the part of a `Ledger` that is about plants. Like the rest, it is safe because a search cannot store a result, but
can only ask the kernel to follow a flow and keep it. Records are looked up by a hash of the loop, the hints and the
lattices. An owner is the piece of the initial box, or the lattice cell, in which a set began.
"""

import hashlib
from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Ints, Tick
from ..network.ledger import Ledger
from .flow import SAMPLES, Course, Flow, FlowFault, Owners, Watch
from .key_runs import NO_RUNS, covered, merged, runs_of
from .lattice import Lattice, LatticeCells
from .loop import ClosedLoop
from .pieces import InitialPieces
from .zonotopes import Folding

_FEWEST_SAMPLES = 16  # a record keeps up to this many sampled readings; the first records of a page keep more


class FlowOutcome(NamedTuple):
    """The result of a flow, for those of its owners that had no fault."""

    under_way: bool  # whether any set remains at the end
    last_step: int  # the last step at which there was a set
    landed: Ints  # the lattice cells that the remaining sets touch, as runs of keys
    relevant: bool  # whether `when` may hold anywhere on the way
    margin: float  # a lower bound on the property's distance from failing
    samples: Floats

    @staticmethod
    def of(flow: Flow) -> "FlowOutcome":
        sound = flow.fault == FlowFault.NONE
        last_step, relevant = int(flow.last_step[sound].max(initial=0)), bool(flow.relevant[sound].any())
        margin = float(flow.margin[sound].min(initial=np.inf))
        return FlowOutcome(bool(len(flow.sets)), last_step, flow.landed, relevant, margin, flow.samples)


class _Page:
    """The records that share one hash. Each new piece is given a number, which serves as its key as a cell's does."""

    def __init__(self) -> None:
        self.numbers: dict[bytes, int] = {}
        # Each record has its owners (as runs of keys), the number of steps that were asked for, and the outcome.
        self.records: list[tuple[Ints, int, FlowOutcome]] = []

    def keys(self, pieces: InitialPieces) -> Ints:
        rows = np.hstack((pieces.lo, pieces.hi))
        return np.array([self.numbers.setdefault(row.tobytes(), len(self.numbers)) for row in rows], np.int64)


class Logbook:
    """Follows flows of one closed loop and records them in the ledger. Without a ledger it records nothing."""

    def __init__(self, loop: ClosedLoop, folding: Folding, ledger: Ledger | None) -> None:
        self.loop, self.folding, self._ledger = loop, folding, ledger

    def follow(self, owners: Owners, course: Course, tick: Tick, watch: Watch, must_end: bool) -> Flow:
        """Follow the owners, and record the outcome of those without a fault.

        With `must_end`, an owner that still has a set at the end gets the fault LATE.
        """
        flow = Flow(self.loop, self.folding, owners, course, tick, watch)
        if must_end:
            flow.give_up(FlowFault.LATE)
        rows = np.flatnonzero(flow.fault == FlowFault.NONE)
        if self._ledger is not None and len(rows) and (course.lattice is None or len(rows) == len(owners)):
            page = self._page(owners.lattice if isinstance(owners, LatticeCells) else None, course)
            keys = owners.keys[rows] if isinstance(owners, LatticeCells) else page.keys(owners[rows])
            outcome, kept = FlowOutcome.of(flow), max(_FEWEST_SAMPLES, SAMPLES // (1 + len(page.records)))
            page.records.append((runs_of(keys), course.steps, outcome._replace(samples=outcome.samples[:kept].copy())))
        return flow

    def recall(self, lattice: Lattice | None, owners: InitialPieces | Ints, course: Course) -> list[FlowOutcome] | None:
        """Recorded outcomes whose owners together are exactly these pieces or cells; None if the records fall short."""
        if self._ledger is None or not (page := self._page(lattice, course)).records:
            return None
        wanted = runs_of(page.keys(owners)) if isinstance(owners, InitialPieces) else owners
        found = [
            (runs, outcome)
            for runs, steps, outcome in page.records
            if steps == course.steps or (not outcome.under_way and outcome.last_step <= course.steps)
            if covered(runs, wanted)
        ]
        complete = covered(wanted, merged(np.vstack([NO_RUNS, *(runs for runs, _ in found)])))
        return [outcome for _, outcome in found] if complete else None

    def _page(self, start: Lattice | None, course: Course) -> _Page:
        assert self._ledger is not None
        lattices = [
            each and (each.centre.tolist(), each.edges.tolist(), each.parameters) for each in (start, course.lattice)
        ]
        about = repr((lattices, course.margin, course.first, self.folding.units.tolist(), self.folding[1:])).encode()
        page = self._ledger.flows.setdefault(hashlib.sha256(self.loop.digest + about).digest(), _Page())
        assert isinstance(page, _Page)
        return page
