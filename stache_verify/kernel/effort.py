"""Limits on the work of listing states, since a tiny certificate can ask for a listing that takes years.

Reaching a limit does not reject the certificate: a long search can write a true certificate that needs as much work.
"""

import math

import numpy as np

from .arrays import Tick
from .cells import SpaceCells
from .distances import added_distances, cell_sizes

_FRUITLESS_BATCHES = 512  # the most batches in a row that may find no state of the scope
_MOST_STATES = 10**9  # the most states that may be listed in one box
_COUNTED_DISTANCES = 1 << 16  # a cell's size is estimated from only its nearest this many distances, to be quick


class TooCostly(Exception):
    """Checking would take too long, so the certificate is neither confirmed nor rejected. The message says why."""


class ListingEffort:
    """Raises TooCostly if one listing takes too long, unless it is `patient`.

    `fruitless` counts the batches since the listing last found a state. `more` is added to the limit on that count.
    """

    def __init__(self, tick: Tick, patient: bool, more: int) -> None:
        self._tick, self._patient, self._more, self.fruitless = tick, patient, more, 0

    def tick(self) -> None:
        self._tick()
        self.fruitless += 1
        if not self._patient and self.fruitless > _FRUITLESS_BATCHES + self._more:
            raise TooCostly("to split millions of boxes, where intervals cannot decide a condition")

    def require_listable(self, boxes: SpaceCells) -> None:
        if self._patient:
            return
        sizes = np.log(boxes.hi - boxes.lo + 1.0).sum(axis=1)
        if sizes.max() > math.log(_MOST_STATES):
            box = boxes[[sizes.argmax()]]
            box = box.within(added_distances(box)[0].sum() + _COUNTED_DISTANCES).tightened()
            if len(box) and cell_sizes(box, object)[0] > _MOST_STATES:
                raise TooCostly(f"to query the policy in more than {_MOST_STATES:,} states")
