"""The flow proof: each piece of the initial box is followed to the end, and halved if that fails."""

from collections.abc import Generator, Iterator

import numpy as np

from stache_verify.engines.closed_loop.plant.attempt import Attempt
from stache_verify.engines.closed_loop.plant.batches import Batch, Followed, Follower
from stache_verify.engines.closed_loop.plant.flow import Fault, boxes_of
from stache_verify.engines.closed_loop.plant.pieces import FINEST, WHOLE, Pieces
from stache_verify.engines.closed_loop.plant.search import Search, Setback, corners
from stache_verify.space.arrays import Floats, Mask

_FEWEST_PIECES = 128  # in a level: fewer would take as long
_MOST_PIECES = 1 << 21
_BATCH = 512
_ROUND = 8  # batches


class Splitting(Search):
    method = "flow"

    def __init__(self, follower: Follower, within: int | None, steps: int) -> None:
        super().__init__(follower, within, steps)
        self._ranges = np.diff(np.array(self.loop.initial, float))[:, 0]
        self._splits: list[int] = []
        self._share, self._last_step = 0.0, 0  # of the pieces that are proved
        self._open, self._safe_steps = Pieces.whole(self.loop.width), -1  # the others

    def rounds(self) -> Iterator[None]:
        pieces, failed, stretch = self._open, np.ones(1, bool), self._ranges[None] / self.follower.settings.units
        if self._ranges.any():
            pieces = self._refined(pieces, failed, stretch)
        while True:
            found = yield from self._followed(pieces)
            if not (failed := found.fault != Fault.NONE).any():
                break
            safe_steps = found.last_step - (found.fault != Fault.LATE) - self.loop.uses_action
            self._open, self._safe_steps = pieces[failed], max(self._safe_steps, int(safe_steps[failed].min()))
            if not self.loop.eventually and not self.size and (found.fault == Fault.LATE).all():
                return  # it has shown these steps, and no run ends in them
            self.setback = Setback.first_in(found, 0, self.size)
            if 2 * failed.sum() > _MOST_PIECES or not self._halvable(self._open).any(axis=1).all():
                return
            pieces = self._refined(pieces, failed, found.stretch + 1e-30 * pieces.half)
            yield
        proof = self.follower.describe(self.method, self._splits + [WHOLE] * len(pieces))
        self._succeed(proof | {"steps": self._last_step if self.must_finish else self.steps})

    def unknown(self, reason: str) -> Attempt:
        """How far it has come."""
        steps = self._safe_steps if self._safe_steps >= 0 else None
        drawn = self._picture.tube, self._picture.boxes, corners(boxes_of(self._open.sets(self.loop.initial)))
        return Attempt(self.method, None, reason, steps, self._share, self.size, False, *drawn)

    def _followed(self, pieces: Pieces) -> Generator[None, None, Followed]:
        """Returns what became of each piece."""
        parts = [pieces[start : start + _BATCH] for start in range(0, len(pieces), _BATCH)]
        level: list[Followed] = []
        for start in range(0, len(parts), _ROUND):
            self.follower.budget.stage(f"following {len(pieces):,} pieces; {self._share:.1%} of the starts are proved")
            batches = [Batch(part, self.steps, last=self.must_finish) for part in parts[start : start + _ROUND]]
            for found in self._results(batches):
                closed = found.fault == Fault.NONE
                self._share += float(parts[len(level)].shares[closed].sum())
                self._last_step = int(found.last_step[closed].max(initial=self._last_step))
                self.size += int(closed.sum())
                level.append(found._replace(tube=found.tube[:0].copy(), boxes=found.boxes[:0].copy()))
                if len(level) < len(parts):
                    yield
        of_pieces = ("fault", "last_step", "where", "stretch")
        return level[0]._replace(**{name: np.concatenate([getattr(f, name) for f in level]) for name in of_pieces})

    def _refined(self, pieces: Pieces, failed: Mask, stretch: Floats) -> Pieces:
        """Each piece that failed is halved along the factor that stretches most, and again while they are few."""
        while True:
            factors = np.where(failed, np.where(self._halvable(pieces), stretch, -1).argmax(axis=1), WHOLE)
            self._splits += factors.tolist()
            stretch = np.repeat((stretch / (1 + np.eye(self.loop.width)[factors]))[failed], 2, axis=0)
            pieces, failed = pieces.halved(factors), np.ones(len(stretch), bool)
            if 2 * len(pieces) > _FEWEST_PIECES or not self._halvable(pieces).any(axis=1).all():
                return pieces

    def _halvable(self, pieces: Pieces) -> Mask:
        return (pieces.half > FINEST) & (self._ranges > 0)
