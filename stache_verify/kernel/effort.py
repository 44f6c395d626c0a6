"""Listings that a few bytes can ask for, and that may take years: the kernel can be told to stop.

Stopping is no rejection, since a long search can write a true certificate that needs as much.
"""

import math

import numpy as np

from .arrays import Tick
from .cells import SpaceCells

_FRUITLESS_BATCHES = 512  # in a row, without a state of the scope
_MOST_STATES = 10**9  # of one box
_COUNTED_DISTANCES = 1 << 16


class TooCostly(Exception):
    """Neither confirmed nor rejected. The message says what the certificate asks for."""


class ListingEffort:
    """Watches one listing, which gets `more` batches. A `patient` one only passes the ticks on."""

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
            box = box.within(box.spans()[0].sum() + _COUNTED_DISTANCES).tightened()
            if len(box) and box.sizes(object)[0] > _MOST_STATES:
                raise TooCostly(f"to query the policy in more than {_MOST_STATES:,} states")
