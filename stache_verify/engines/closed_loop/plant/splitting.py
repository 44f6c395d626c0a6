"""The flow proof: each piece of the initial box is followed to the end, and halved if that fails."""

from collections.abc import Iterator

import numpy as np

from stache_verify.engines.branch.frontier import Splits
from stache_verify.engines.branch.loop import Goal, branch_once, examine
from stache_verify.engines.branch.tree import SplitTree
from stache_verify.engines.closed_loop.plant.attempt import ProofAttempt
from stache_verify.engines.closed_loop.plant.batches import Batch, Follower
from stache_verify.engines.closed_loop.plant.pictures import corners
from stache_verify.engines.closed_loop.plant.search import ProofSearch, Setback
from stache_verify.kernel.arrays import Floats, Ints, Mask
from stache_verify.kernel.plant.flow import Course, FlowFault
from stache_verify.kernel.plant.pieces import PIECE, InitialPieces
from stache_verify.space.cells import Cells

_FEWEST_PIECES = 32  # that are followed together: fewer would take as long
_FINEST = 2.0**-40  # half the width of a piece, as a share of the factor's initial range
_BATCH = 512  # pieces
_ROUND = 4  # batches


class Splitting(ProofSearch, Goal):
    """The search for a flow. A leaf's priority is minus the last step up to which its runs are known to be safe."""

    method = "flow"
    most_cells = 1 << 22

    def __init__(self, follower: Follower, steps: int) -> None:
        ProofSearch.__init__(self, follower, steps)
        whole = InitialPieces.whole(follower.loop.width)
        Goal.__init__(self, SplitTree(Cells(whole.lo, whole.hi)), follower.budget)
        self._ranges = np.diff(np.array(self.plant.initial, float))[:, 0]
        self._share, self._last_step = 0.0, 0  # of the pieces that are proved
        self._hopeless = False
        # What the next pieces inherit from their parents: their safe steps, and how much each edge is stretched.
        self._safe_steps: Floats = np.full(1, -1.0)
        self._stretch: Floats | None = None
        self._stretch_by_node: dict[int, Floats] = {}  # kept only while few pieces are open

    def rounds(self) -> Iterator[None]:
        examine(self, np.array([0]), self.tree.whole)
        while branch_once(self):
            yield
        if not self.frontier:
            tree = [entry[:2] for entry in self.tree.entries()]  # every split is a halving, which needs no cut
            steps = self._last_step if self.must_finish else self.steps
            self._succeed(self.follower.describe(self.method, tree) | {"steps": steps})

    def unknown(self, reason: str) -> ProofAttempt:
        """The outcome without a proof, which says how far the search has come."""
        left = self.frontier.waiting() if self.frontier else None
        cells, steps = (self.tree.whole, -1) if left is None else (left.cells, int(-left.priority.max()))
        starts = corners(InitialPieces(cells.lo, cells.hi).sets(self.plant.initial).boxes)
        drawn = self._picture.tube, self._picture.boxes, starts
        return ProofAttempt(
            self.method, None, reason, steps if steps >= 0 else None, self._share, self.size, False, *drawn
        )

    def choose(self) -> Splits | None:
        if not self.frontier or self._hopeless or self.examined > self.most_cells:
            return None
        splits = self.frontier.take_oldest(_ROUND * _BATCH // 2)
        known = [self._stretch_by_node.pop(node) for node in splits.nodes.tolist() if node in self._stretch_by_node]
        self._safe_steps, self._stretch = np.repeat(-splits.priority, 2), None
        if len(known) == len(splits):
            self._stretch = np.repeat(np.array(known) / (1 + np.eye(len(self._ranges))[splits.columns]), 2, axis=0)
        return splits

    def examine(self, nodes: Ints, cells: Cells) -> Splits:
        """Follow the pieces, and halve each that fails along the factor whose edge is stretched most.

        The whole box is tried first. After that, while there are only a few pieces they are halved without being
        followed, since a small batch is no quicker.
        """
        pieces, failed, stretch = InitialPieces(cells.lo, cells.hi), np.ones(len(nodes), bool), self._stretch
        halvable = (pieces.half > _FINEST) & (self._ranges > 0)
        if stretch is None or 2 * len(nodes) > _FEWEST_PIECES or not halvable.any(axis=1).all():
            failed, stretch = self._follow(pieces)
        for node in nodes[~failed].tolist():
            self.tree.close(node, PIECE)
        self._hopeless |= not halvable[failed].any(axis=1).all()
        if 4 * failed.sum() <= _FEWEST_PIECES:
            self._stretch_by_node |= dict(zip(nodes[failed].tolist(), stretch[failed], strict=True))
        return Splits.halves(nodes, cells, np.where(halvable, stretch, -1).argmax(axis=1), -self._safe_steps)[failed]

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
