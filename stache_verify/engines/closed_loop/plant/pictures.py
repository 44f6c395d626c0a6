"""Boxes around what a search has proved, to draw. A box is a row: its low corner, then its high one."""

import numpy as np

from stache_verify.kernel.arrays import Floats
from stache_verify.results.plant import Boxes

_SKETCH_BINS = 4096


class Picture:
    """What is proved so far, to draw."""

    def __init__(self, units: Floats) -> None:
        self._units = units
        self._tube: Floats = np.zeros((0, 2 * len(units)))
        self._boxes: Floats = self._tube

    def add(self, tube: Floats, boxes: Floats, first_step: int = 0) -> None:
        width, stop = len(self._units), first_step + len(tube)
        nothing = np.tile(np.repeat([np.inf, -np.inf], width), (max(0, stop - len(self._tube)), 1))
        self._tube = np.vstack([self._tube, nothing])
        steps = self._tube[first_step:stop]
        steps[:, :width] = np.minimum(steps[:, :width], tube[:, :width])
        steps[:, width:] = np.maximum(steps[:, width:], tube[:, width:])
        self._boxes = np.vstack([self._boxes, boxes])
        if len(self._boxes) > 1 << 17:
            self._boxes = sketch(self._boxes, self._units)

    @property
    def tube(self) -> Boxes | None:
        return corners(self._tube[np.isfinite(self._tube).all(axis=1)])

    @property
    def boxes(self) -> Boxes | None:
        return corners(sketch(self._boxes, self._units))


def corners(boxes: Floats) -> Boxes | None:
    low, high = np.split(boxes, 2, axis=1)
    return (low, high) if len(boxes) else None


def hull(boxes: Floats) -> Floats:
    low, high = np.split(boxes, 2, axis=-1)
    return np.concatenate([low.min(axis=0, initial=np.inf), high.max(axis=0, initial=-np.inf)], axis=-1)


def sketch(boxes: Floats, units: Floats) -> Floats:
    """A few thousand boxes that hold all of these: those with nearby corners are merged."""
    if len(boxes) <= _SKETCH_BINS:
        return boxes
    low, high = np.split(boxes, 2, axis=1)
    side = max(2, round(_SKETCH_BINS ** (1 / len(units))))
    bins = (low - low.min(axis=0)) / np.maximum(np.ptp(low, axis=0), units) * (side - 1e-6)
    keys = np.floor(bins) @ float(side) ** np.arange(len(units))
    order = np.argsort(keys)
    firsts = np.flatnonzero(np.diff(keys[order], prepend=-1))
    return np.hstack([np.minimum.reduceat(low[order], firsts), np.maximum.reduceat(high[order], firsts)])
