"""The flow proof: each piece of the initial box is followed to the end, and halved if that fails."""

from collections.abc import Iterator

import numpy as np

from stache_verify.engines.closed_loop.plant.attempt import Attempt
from stache_verify.engines.closed_loop.plant.batches import Batch, Followed
from stache_verify.engines.closed_loop.plant.flow import Fault, boxes_of
from stache_verify.engines.closed_loop.plant.pieces import FINEST, WHOLE, Pieces, even_pieces
from stache_verify.engines.closed_loop.plant.search import Search, Setback, corners

_FIRST_PIECES = 128  # fewer would take as long
_BATCH = 512
_ROUND = 8  # batches
_MOST_PIECES = 1 << 21  # in one level


class Splitting(Search):
    method = "flow"

    def _begin(self) -> None:
        super()._begin()
        self._share, self._safe = 0.0, -1
        self._open = Pieces.whole(self.loop.width)

    def rounds(self) -> Iterator[None]:
        ranges = np.diff(np.array(self.loop.initial, float))[:, 0]
        pieces, splits = even_pieces(ranges / self.follower.settings.units, 0, _FIRST_PIECES)
        steps = 0
        while len(pieces):
            level: list[Followed] = []
            batches = [
                Batch(pieces[i : i + _BATCH], self.steps, last=self.must_finish) for i in range(0, len(pieces), _BATCH)
            ]
            for start in range(0, len(batches), _ROUND):
                self.follower.budget.stage(
                    f"following {len(pieces):,} pieces; {self._share:.1%} of the starts are proved"
                )
                for batch, found in zip(batches[start:], self._results(batches[start : start + _ROUND]), strict=False):
                    closed = found.fault == Fault.NONE
                    self._share += batch.owners.shares[closed].sum()  # type: ignore[union-attr]
                    self.size, steps = self.size + int(closed.sum()), found.last_step[closed].max(initial=steps)
                    level.append(found)
                    if len(level) < len(batches):
                        yield
            fault, last_step, where, stretch = (np.concatenate([found[i] for found in level]) for i in range(4))
            failed, halvable = fault != Fault.NONE, (pieces.half > FINEST) & (ranges > 0)
            factors = np.where(failed, np.where(halvable, stretch + pieces.half * 1e-30, -1).argmax(axis=1), WHOLE)
            if failed.any():
                self.setback = Setback.first_in(
                    level[0]._replace(fault=fault, last_step=last_step, where=where), 0, self.size
                )
                safe = last_step - (fault != Fault.LATE) - self.loop.uses_action
                self._safe, self._open = max(self._safe, int(safe[failed].min())), pieces[failed]
            if 2 * failed.sum() > _MOST_PIECES or not halvable[failed].any(axis=1).all():
                return
            pieces, splits = pieces.halved(factors), splits + factors.tolist()
            if len(pieces):
                yield
        self._succeed(
            self.follower.describe(self.method, splits) | {"steps": int(steps) if self.must_finish else self.steps}
        )

    def unknown(self, reason: str) -> Attempt:
        """How far it has come."""
        safe, starts = self._safe if self._safe >= 0 else None, boxes_of(self._open.sets(self.loop.initial))
        tube, boxes = self._picture.tube, self._picture.boxes
        return Attempt(
            self.method, None, reason, safe, float(self._share), self.size, False, tube, boxes, corners(starts)
        )
