"""The flow proof: each piece of the initial box is followed to the end, and halved if that fails."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from stache_verify.engines.branch.frontier import Splits
from stache_verify.engines.branch.loop import Goal, branch_once, examine
from stache_verify.engines.branch.tree import SplitTree
from stache_verify.engines.closed_loop.plant.batches import Batch, Follower, slots
from stache_verify.engines.closed_loop.plant.pictures import corners
from stache_verify.engines.closed_loop.plant.search import ProofAttempt, ProofSearch, Setback
from stache_verify.engines.closed_loop.plant.stepping import finer
from stache_verify.kernel.arrays import Floats, Ints, Mask
from stache_verify.kernel.covers.splits import Entry
from stache_verify.kernel.plant.flow import Course, FlowFault
from stache_verify.kernel.plant.pieces import PIECE, InitialPieces
from stache_verify.space.cells import Cells

_FEWEST_PIECES = 32  # pieces are halved untried until there are about this many, since fewer are no quicker
_ARRIVING_PIECES = 128
_FEWEST_NUMBERS = 2048  # lowers `_FEWEST_PIECES` for costly pieces, to this divided by the cost of one
_FINEST = 2.0**-40  # a piece is not halved once its half width is this share of the factor's initial range
_BATCH = 512  # pieces in one batch
_ROUND = 4  # batches in one round
_FIRST_PROBE = 100  # after this many pieces, a slow search first tests whether single starts can be proved
_PROBES = 8


class Splitting(ProofSearch, Goal):
    """The search for a flow. A leaf's priority is minus the last step up to which its runs are known to be safe.

    With `lead`, the flow is only the first part of a proof, which an invariant continues from its `pieces`.
    """

    method = "flow"
    most_cells = 1 << 22

    def __init__(self, follower: Follower, steps: int, lead: bool = False) -> None:
        ProofSearch.__init__(self, follower, steps)
        self.lead, self.finished = lead, False
        self.pieces: list[Entry] | None = None  # the tree, once all its leaves are proved
        self.stuck: Setback | None = None  # set if even the flow from a single start fails: no halving can help
        self.history: list[tuple[int, float]] = []  # after each round: the work so far, and the share that is proved
        self.ranges = np.diff(np.array(self.plant.initial, float))[:, 0]
        self._start()

    def _start(self) -> None:
        self._begin()
        whole = InitialPieces.whole(self.follower.loop.width)
        Goal.__init__(self, SplitTree(Cells(whole.lo, whole.hi)), self.follower.budget)
        numbers = self.follower.loop.width**2 * self.follower.loop.stepping.slices  # a measure of what a piece costs
        self._fewest = int(np.clip(_FEWEST_NUMBERS // numbers, 4, _FEWEST_PIECES))
        # The proved pieces: their number, their share of the initial box, and the last step at which one had a set.
        self.size, self._share, self._last_step = 0, 0.0, 0
        self._hopeless, self._next_probe = False, _FIRST_PROBE
        self._at_finest = False  # a piece has failed that cannot be halved
        # What the next pieces inherit from their parents: their safe steps, and how much each edge is stretched.
        self._safe_steps: Floats = np.full(1, -1.0)
        self._stretch: Floats | None = None
        if self.prop.eventually and not self.plant.continuous:
            # The whole box is not tried: a few pieces cost no more, and bound the step of arrival more tightly.
            self._fewest, self._stretch = _ARRIVING_PIECES, self.ranges[None] / self.follower.folding.units
        self._stretch_by_node: dict[int, Floats] = {}  # kept only while few pieces are open

    @property
    def must_finish(self) -> bool:
        return not self.lead and super().must_finish

    def rounds(self) -> Iterator[None]:
        examine(self, np.array([0]), self.tree.whole)
        if self.frontier:
            yield  # trying the whole box is a round of its own
        while self.frontier:
            slow = 1 - self._share > (1 - self.history[-3:][0][1]) / 2 if self.history else False
            due = self._at_finest or (slow and self.examined >= self._next_probe)
            if due and not self._hopeless and self._probe():
                continue
            if not branch_once(self):
                break
            self.history.append((self.work, self._share))
            yield
        self.finished = True
        if not self.frontier:
            self.pieces = self.entries()
        if self.pieces and not self.lead:
            steps = self._last_step if self.must_finish else self.steps
            self._succeed(self.follower.describe(self.pieces) | {"steps": steps})

    def entries(self) -> list[Entry]:
        # A split is always at the middle, so its position is left out.
        return [entry[:2] for entry in self.tree.entries()]

    def unknown(self, reason: str) -> ProofAttempt:
        """The outcome without a proof, which says how far the search has come."""
        left = self.frontier.waiting() if self.frontier else None
        cells, steps = (self.tree.whole, -1) if left is None else (left.cells, int(-left.priority.max()))
        steps = self.steps - self.prop.uses_action if self.pieces else steps
        starts = corners(InitialPieces(cells.lo, cells.hi).sets(self.plant.initial).boxes)
        drawn = self._picture.tube, self._picture.boxes, starts, slots(self.follower.loop)
        share = 0.0 if self.lead else self._share
        return ProofAttempt(self.method, None, reason, steps if steps >= 0 else None, share, self.size, False, *drawn)

    def _probe(self) -> bool:
        """Follow single starts from some open pieces, to see whether halving can succeed at all.

        Returns True if they pass only with finer integration steps, in which case the search has restarted with those.
        """
        self._next_probe, cells, random = 4 * self.examined, self.frontier.waiting().cells, np.random.default_rng(0)
        rows = random.integers(len(cells), size=_PROBES)
        codes = random.integers(cells.lo[rows], cells.hi[rows], endpoint=True)
        batch = Batch(InitialPieces(codes, codes), Course(self.steps), self.must_finish)
        (found,) = self.follower.results([batch])
        self.work += int(found.work)
        if not found.fault.any():
            return False
        batch = replace(batch, owners=batch.owners[np.flatnonzero(found.fault)])
        for stepping in islice(finer(self.follower.loop.stepping), 0, 5 * self.plant.continuous, 2):
            follower = self.follower.with_loop(stepping)
            if not next(follower.results([batch])).fault.any():
                self.follower = follower
                self._start()
                examine(self, np.array([0]), self.tree.whole)
                return True
        self.stuck, self._hopeless = Setback.first_in(found, 0, self.size), self.plant.continuous
        return False

    def choose(self) -> Splits | None:
        if not self.frontier or self._hopeless or self._at_finest or self.examined > self.most_cells:
            return None
        splits = self.frontier.take_oldest(_ROUND * _BATCH // 2)
        known = [self._stretch_by_node.pop(node) for node in splits.nodes.tolist() if node in self._stretch_by_node]
        self._safe_steps, self._stretch = np.repeat(-splits.priority, 2), None
        if len(known) == len(splits):
            self._stretch = np.repeat(np.array(known) / (1 + np.eye(len(self.ranges))[splits.columns]), 2, axis=0)
        return splits

    def examine(self, nodes: Ints, cells: Cells) -> Splits:
        """Follow the pieces, and halve each that fails along the factor whose edge is stretched most.

        The whole box is tried first. After that, while there are only a few pieces they are halved without being
        followed, since a small batch is no quicker.
        """
        pieces, failed, stretch = InitialPieces(cells.lo, cells.hi), np.ones(len(nodes), bool), self._stretch
        halvable = (pieces.half > _FINEST) & (self.ranges > 0)
        if stretch is None or 2 * len(nodes) > self._fewest or not halvable.any(axis=1).all():
            failed, stretch = self._follow(pieces)
            failed = self._close(nodes, pieces, failed)
        self._at_finest |= not halvable[failed].any(axis=1).all()
        if 4 * failed.sum() <= self._fewest:
            self._stretch_by_node |= dict(zip(nodes[failed].tolist(), stretch[failed], strict=True))
        return Splits.halves(nodes, cells, np.where(halvable, stretch, -1).argmax(axis=1), -self._safe_steps)[failed]

    def _close(self, nodes: Ints, pieces: InitialPieces, failed: Mask) -> Mask:
        """Close the leaves that need no split. Returns a mask of those that stay open."""
        for node in nodes[~failed].tolist():
            self.tree.close(node, PIECE)
        return failed

    def _follow(self, pieces: InitialPieces) -> tuple[Mask, Floats]:
        """Which pieces have a fault, and how far each of their edges has stretched."""
        self.budget.stage(f"following pieces of the initial box; {self._share:.1%} of the starts are proved")
        parts = (pieces[start : start + _BATCH] for start in range(0, len(pieces), _BATCH))
        each = list(self._results([Batch(part, Course(self.steps), self.must_finish) for part in parts]))
        of_pieces = ("fault", "last_step", "where", "stretch")
        found = each[0]._replace(**{name: np.concatenate([getattr(f, name) for f in each]) for name in of_pieces})
        failed, late = found.fault != FlowFault.NONE, found.fault == FlowFault.LATE
        self._share += float((2 * pieces.half[~failed]).prod(axis=1).sum())
        self._last_step = int(found.last_step[~failed].max(initial=self._last_step))
        self.size += int((~failed).sum())
        self._safe_steps = np.maximum(self._safe_steps, found.last_step - ~late - self.prop.uses_action)
        if not self.prop.eventually and not self.size and late.all() and not self.frontier:
            self._hopeless = True  # these steps are safe, but no run ends in them, so no halving can give a proof
        elif failed.any():
            self.setback = Setback.first_in(found, 0, self.size)
        return failed, found.stretch + 1e-30 * pieces.half
