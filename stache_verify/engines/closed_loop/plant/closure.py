"""The searches for proofs on a lattice: a sweep, and an invariant.

Both replace sets by the lattice cells that they touch, which merges branches and keeps each set small. That loses
precision, so it is done only once in each stride of several steps.
"""

from abc import abstractmethod
from collections.abc import Generator, Iterator
from dataclasses import replace

import numpy as np

from stache_verify.claims.document import Json
from stache_verify.engines.closed_loop.plant.batches import Batch, Follower, slots
from stache_verify.engines.closed_loop.plant.coordinates import lattices
from stache_verify.engines.closed_loop.plant.pictures import corners, hull
from stache_verify.engines.closed_loop.plant.search import ProofSearch, Setback
from stache_verify.engines.closed_loop.plant.splitting import Splitting
from stache_verify.engines.closed_loop.plant.survey import RunSurvey, survey
from stache_verify.kernel.arrays import Floats, Ints
from stache_verify.kernel.covers.splits import Entry
from stache_verify.kernel.plant.flow import Course, Owners
from stache_verify.kernel.plant.key_runs import NO_RUNS, count, holds, keys_of, merged, packed
from stache_verify.kernel.plant.lattice import Lattice, LatticeCells
from stache_verify.kernel.plant.pieces import PIECE, InitialPieces
from stache_verify.kernel.plant.proofs import SPARE_MARGIN
from stache_verify.results.plant import Boxes

_BATCH = 1024  # cells or pieces in one batch
_ROUND = 16  # batches that are handed out together
_SURVEYED_LATER = 100  # how many steps are simulated after a lead (see `LatticeSearch`), to choose the lattices
_MOST_PIECES = 1 << 15
_MOST_CELLS = 50_000_000


def even_tree(lengths: Floats, most: int) -> list[Entry]:
    """A split tree that halves a box's longest side until none is longer than 1, or it would pass `most` pieces."""
    if most < 2 or not lengths.max() > 1:
        return [PIECE]
    column = int(lengths.argmax())
    return [["split", column], *even_tree(lengths / (1 + np.eye(len(lengths))[column]), most // 2) * 2]


class LatticeSearch(ProofSearch):
    def __init__(
        self, follower: Follower, steps: int, runs: RunSurvey, stride: int, lead: Splitting | None = None
    ) -> None:
        """A `lead` is a flow that covers the first steps. Sets are then replaced by cells only after those steps."""
        super().__init__(follower, steps)
        self._survey, self.stride, self.lead = runs, stride, lead

    def rounds(self) -> Iterator[None]:
        ranges, lead = np.diff(np.array(self.plant.initial, float))[:, 0], self.lead
        while lead and not lead.finished:
            self.work = lead.work + 1  # so that the lead has the next turn
            yield
        if lead and lead.pieces is None:
            return
        if lead and lead.tube:  # the lattice must suit where the runs are by then, which may be a far smaller box
            self.follower, last = lead.follower, np.array([ends[-1] for ends in lead.tube])
            with np.errstate(all="ignore"):
                self._survey = survey(self.follower.loop, _SURVEYED_LATER, self.follower.budget, last, lead.steps)
        for tried, lattice in enumerate(lattices(self._survey, [*self.plant.parameters.values()])):
            self._begin()
            lengths = ranges * np.abs(lattice.inverse).max(axis=1)
            tree = even_tree(lengths, _MOST_PIECES)
            if lead and lead.pieces:  # halve the lead's pieces once more for every second lattice that is tried
                halved = even_tree(lengths, min(2 ** (tried // 2), _MOST_PIECES // len(lead.pieces)))
                tree = [entry for own in lead.pieces for entry in (halved if own == PIECE else [own])]
            self.size = 0
            proof = yield from self._try(lattice, InitialPieces.of(tree, len(ranges)))
            if proof is not None:
                stated = {"centre": lattice.centre.tolist(), "edges": lattice.edges.tolist(), "stride": self.stride}
                shared = self.follower.describe(tree)
                self._succeed(shared | {"lattice": stated} | proof)
            if proof is not None or self.size > _MOST_CELLS:
                return

    @abstractmethod
    def _try(self, lattice: Lattice, pieces: InitialPieces) -> Generator[None, None, Json | None]:
        """Try one lattice. Returns the keys of the proof that are special to this method, or None if it fails."""

    def _images(self, batch: Batch, timed: bool) -> Generator[None, None, tuple[Ints, int] | None]:
        """Follow a batch of any size. Returns (the cells that it lands in, its last step with a set), or None.

        None means a failure. `timed` is false for an invariant, whose cells and failures belong to no particular step.
        """
        parts = [replace(batch, owners=batch.owners[i : i + _BATCH]) for i in range(0, len(batch.owners), _BATCH)]
        runs, last_step = NO_RUNS, 0
        for start in range(0, len(parts), _ROUND):
            for found in self._results(parts[start : start + _ROUND], batch.course.first):
                if found.fault.any():
                    self.setback = Setback.first_in(found, batch.course.first if timed else None, self.size)
                    return None
                runs, last_step = merged(np.vstack([runs, found.runs])), max(last_step, int(found.last_step.max()))
                yield
        self.size = max(self.size, count(runs))
        return None if self.size > _MOST_CELLS else (runs, last_step)


class Invariant(LatticeSearch):
    """Grows a set of cells by the cells that they lead to, until none is new.

    The outermost cells are followed first, so that a failure comes early.
    """

    method = "invariant"

    def _try(self, lattice: Lattice, pieces: InitialPieces) -> Generator[None, None, Json | None]:
        listed, waiting, distances = NO_RUNS, np.zeros(0, np.int64), np.zeros(0)
        owners: Owners = pieces
        course = Course(self._lead_steps, lattice, SPARE_MARGIN)
        while len(owners):
            if (landed := (yield from self._images(Batch(owners, course), timed=False))) is None:
                return None
            course = course._replace(steps=self.stride, first=self._lead_steps)
            keys = keys_of(landed[0])
            new = keys[~holds(listed, keys)]
            listed, waiting = merged(np.vstack([listed, landed[0]])), np.append(waiting, new)
            distances = np.append(distances, np.linalg.norm(lattice.coordinates(new), axis=1))
            self.size = count(listed)
            self.follower.budget.stage(f"closing an invariant of {self.size:,} cells, {len(waiting):,} of them new")
            taken = np.zeros(len(waiting), bool)
            size = min(len(waiting), _BATCH * int(np.clip(self.size // (8 * _BATCH), 1, _ROUND)))
            taken[np.argpartition(-distances, size - 1)[:size]] = True
            owners = LatticeCells(lattice, np.sort(waiting[taken]))
            waiting, distances = waiting[~taken], distances[~taken]
        return {"cells": packed(listed)} | ({"steps": self._lead_steps} if self.lead else {})

    @property
    def _lead_steps(self) -> int:
        return self.lead.steps if self.lead else self.stride

    @property
    def tube(self) -> Boxes | None:
        """The lead's boxes, and then one box for all later time, since an invariant's cells belong to no one step."""
        if (steps := super().tube) is None:
            return None
        boxes = np.hstack(steps)
        first = min(self.lead.steps * slots(self.follower.loop), len(boxes) - 1) if self.lead else 0
        return corners(np.vstack([boxes[:first], hull(boxes[first:])]))


class Sweep(LatticeSearch):
    """A flow whose sets are replaced by cells after each stride. It suits loops that branch too often for a flow."""

    method = "sweep"

    def _try(self, lattice: Lattice, pieces: InitialPieces) -> Generator[None, None, Json | None]:
        owners: Owners = pieces
        step = 0
        while True:
            self.follower.budget.stage(f"sweeping {len(owners):,} cells at step {step:,}")
            final = self.steps - step <= self.stride
            course = Course(self.steps - step, first=step) if final else Course(self.stride, lattice, first=step)
            if (landed := (yield from self._images(Batch(owners, course, final and self.must_finish), True))) is None:
                return None
            if final or not len(landed[0]):
                return {"steps": step + landed[1] if self.must_finish else self.steps}
            owners, step = LatticeCells(lattice, keys_of(landed[0])), step + self.stride
